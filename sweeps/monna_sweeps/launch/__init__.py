"""Running trials on Ray Tune. No other package imports Ray, and `launcher` is the file to read first.

Three kinds of process take part. The launcher is the caller's own: it holds the sweep, and decides what is trained.
Ray's driver feeds the launcher's jobs to Tune. The workers train them, and write to the store themselves.
"""
