"""The figures of a report. No other package imports matplotlib."""
