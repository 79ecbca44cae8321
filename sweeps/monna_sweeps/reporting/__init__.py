"""From the store to tables and figures for a paper. `report.write` is the way in."""
