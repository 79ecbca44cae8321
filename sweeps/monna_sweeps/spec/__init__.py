"""From a sweep file to its validated trials. Nothing here touches the store or Ray."""

from monna_sweeps.spec.sweep import Cell, PlannedTrial, Sweep, load

__all__ = ["Cell", "PlannedTrial", "Sweep", "load"]
