"""Quicker connections to SQLite, for the tests' own process. Those that it starts connect as they do for users.

monna opens a store's database anew for each query, and SQLite then parses all of MLflow's schema again. Here a closed
connection is used again, but only if nothing has happened to its file since, so it sees what a new one would see.
"""

import sqlite3
from contextlib import suppress
from pathlib import Path

_idle = {}


class _Reusable(sqlite3.Connection):
    def __init__(self, file, **options):
        super().__init__(file, **options)
        self._file, self._inode = Path(file), Path(file).stat().st_ino
        # Only a power cut could tell the difference.
        with suppress(sqlite3.Error):  # a damaged database is for monna to find
            self.execute("PRAGMA synchronous = OFF")

    def close(self):
        self.rollback()
        _idle.clear()
        if (version := _version(self._file)) and version[1] == self._inode:
            _idle[version] = self


def _version(file):
    with suppress(OSError):
        status = file.stat()
        return file, status.st_ino, status.st_size, status.st_ctime_ns
    return None


def connect(dialect, _record, arguments, options):
    """For SQLAlchemy's event `do_connect`. Where this returns None, SQLAlchemy connects as usual."""
    if dialect.name != "sqlite" or not (file := Path(arguments[0])).is_absolute():
        return None
    return _idle.pop(_version(file), None) or sqlite3.connect(file, factory=_Reusable, **options)
