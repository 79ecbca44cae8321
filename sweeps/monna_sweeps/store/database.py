"""Opening a store's database, which may have to be created or migrated first.

Left to itself, MLflow does both in place as soon as it opens one. A kill would then leave the database broken, and
the MLflow that made it could no longer open it.
"""

from __future__ import annotations

import hashlib
import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, chdir, closing, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from alembic.migration import MigrationContext
from filelock import FileLock, Timeout
from sqlalchemy import NullPool, create_engine

from monna_sweeps.console import say
from monna_sweeps.errors import ServiceError, gist
from monna_sweeps.store.connection import Connection, mlflow, new_client, sqlite_uri
from monna_sweeps.store.location import DATABASE, Location

_LOCK = ".creating.lock"
_DRAFT = ".draft.db"

# By a digest of the older database. Each folder is removed when the process ends.
_migrated_copies: dict[str, TemporaryDirectory[str]] = {}


class _Empty(NamedTuple):
    """A database as the installed MLflow makes it. Nothing else tells which revision that MLflow expects."""

    revision: str | None
    content: bytes


def open_for_reading(location: Location) -> Connection:
    """Nothing is created or changed. An older embedded store is read from a migrated copy."""
    connection = Connection(location)
    if location.folder:
        connection.file = connection.call(partial(_readable, location.folder))
    elif location.is_database:
        connection.call(partial(_require_current, location))
    return connection


def open_for_writing(location: Location) -> Connection:
    """An embedded store is created if it is missing, and migrated if it is older."""
    if not location.folder:
        return open_for_reading(location)
    connection = Connection(location)
    connection.call(partial(_create_or_migrate, location.folder))
    return connection


def create_anonymous(folder: Path) -> Connection:
    """A new store that names no folder of this machine. MLflow notes the working directory in a new database."""
    folder.mkdir()
    (folder / DATABASE).write_bytes(_empty(made_in=folder.anchor).content)
    return Connection(Location(folder))


def open_copy(original: Connection, file: Path) -> Connection:
    """Copy an embedded store's database to `file`. The runs' files stay where they are."""
    assert original.file
    original.call(partial(_copy, original.file, file))
    connection = Connection(original.location)
    connection.file = file
    return connection


def tune(file: Path) -> None:
    """Let SQLite count its rows. Until it has, it goes through the curves of all runs to find one run's."""
    # A store that is busy or full is only slower without it.
    with suppress(sqlite3.Error), closing(sqlite3.connect(file, timeout=1)) as database:
        database.executescript("PRAGMA analysis_limit = 100000; ANALYZE")


def _create_or_migrate(folder: Path) -> None:
    if not Location(folder).is_missing and _is_current(folder / DATABASE):
        return
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / _LOCK):
        if Location(folder).is_missing:
            (folder / _DRAFT).write_bytes(_empty().content)
            _adopt_draft(folder)
        elif not _is_current(folder / DATABASE):
            _migrate(folder)


def _readable(folder: Path) -> Path:
    """The store's database or, if an older MLflow made it, a migrated copy."""
    file = folder / DATABASE
    if _is_current(file):
        return file
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    if digest not in _migrated_copies:
        _migrated_copies[digest] = _migrated_copy(file)
    return Path(_migrated_copies[digest].name, DATABASE)


def _require_current(location: Location) -> None:
    """Refuse a database server of another MLflow. Others use it too, and only its owner can back it up."""
    if _revision(location.uri) not in (None, _empty().revision):
        raise ServiceError(
            f"The database at {location} is not of MLflow {mlflow.__version__}. Install the MLflow that made it. "
            "If that is an older one, you may instead back the database up and run `mlflow db upgrade` on it."
        )


def _copy(file: Path, target: Path) -> None:
    """Copy a database whole, even while it is being written."""
    target.unlink(missing_ok=True)
    with closing(sqlite3.connect(file, timeout=20)) as source, closing(sqlite3.connect(target)) as duplicate:
        source.backup(duplicate)


def _migrate(folder: Path) -> None:
    file = folder / DATABASE
    with ExitStack() as leases:
        try:
            for lease in folder.glob(".[0-9]*.lock"):
                leases.enter_context(FileLock(lease, timeout=1))
        except Timeout:
            raise ServiceError(
                f"The store at {folder} needs migrating to MLflow {mlflow.__version__}, but a sweep is running in it. "
                "Wait for it, or stop it."
            ) from None
        _copy(_readable(folder), folder / _DRAFT)
        backup = folder / f"mlflow-{_revision(sqlite_uri(file))}.backup.db"
        say(f"Migrating the store to MLflow {mlflow.__version__}. For an older MLflow it is kept as {backup}.")
        _copy(file, backup)
        _adopt_draft(folder)


def _migrated_copy(file: Path) -> TemporaryDirectory[str]:
    scratch = TemporaryDirectory(prefix="monna-")
    _copy(file, target := Path(scratch.name, DATABASE))
    command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", sqlite_uri(target)]
    upgrade = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if upgrade.returncode:
        scratch.cleanup()
        raise ServiceError(
            f"MLflow {mlflow.__version__} cannot migrate the store at {file.parent} ({gist(upgrade.stderr)}). "
            "Upgrade MLflow if a newer one made the store. It is left as it is."
        )
    tune(target)
    return scratch


def _adopt_draft(folder: Path) -> None:
    """The database is replaced in one step, so that a kill or a power cut leaves the old one or the new."""
    with (folder / _DRAFT).open("rb+") as stream:
        os.fsync(stream.fileno())
    (folder / _DRAFT).replace(folder / DATABASE)


def _is_current(file: Path) -> bool:
    return _revision(sqlite_uri(file)) == _empty().revision


def _revision(uri: str) -> str | None:
    """Of the database's schema, asked without MLflow, which might migrate it. An empty database has none."""
    with create_engine(uri, poolclass=NullPool).connect() as connection:
        return MigrationContext.configure(connection).get_current_revision()


@cache
def _empty(made_in: str | None = None) -> _Empty:
    with TemporaryDirectory(prefix="monna-") as scratch, chdir(made_in) if made_in else nullcontext():
        file = Path(scratch, DATABASE)
        # MLflow's own experiment keeps its files outside the store, so a sweep named `Default` must not land in it.
        new_client(sqlite_uri(file)).rename_experiment("0", "(MLflow's default)")
        return _Empty(_revision(sqlite_uri(file)), file.read_bytes())
