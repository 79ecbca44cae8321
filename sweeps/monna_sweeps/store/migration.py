"""Stores of another MLflow. It would migrate an older one on sight, after which the older MLflow cannot open it."""

from __future__ import annotations

import sqlite3
from contextlib import ExitStack, closing
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from monna_sweeps.console import say
from monna_sweeps.errors import ServiceError
from monna_sweeps.store import embedded, mlflow_internals, mlflow_tables
from monna_sweeps.store.location import DATABASE, Location


def readable(folder: Path) -> Path:
    """The store's database or, if that is older, a migrated copy."""
    database = folder / DATABASE
    if not _older_schema_of(database):
        return database
    return Path(_migrated_copy(database, database.stat().st_mtime_ns).name, DATABASE)


def bring_up_to_date(folder: Path) -> None:
    """A copy is migrated and then renamed, so a kill leaves the store as it was."""
    database = folder / DATABASE
    if not _older_schema_of(database):
        return
    with ExitStack() as locks:
        locks.enter_context(FileLock(folder / embedded.CREATION_LOCK))
        if not (schema := _older_schema_of(database)):
            return
        try:
            for lease in folder.glob(".[0-9]*.lock"):
                locks.enter_context(FileLock(lease, timeout=1))
        except Timeout:
            raise ServiceError(
                f"The store at {folder} needs migrating to MLflow {version('mlflow')}, but a sweep is running in it. "
                "Wait for it, or stop it."
            ) from None
        backup, draft = folder / f"mlflow-{schema}.backup.db", embedded.new_draft(folder)
        say(f"Migrating the store to MLflow {version('mlflow')}. For an older MLflow it is kept as {backup}.")
        copy_database(database, backup)
        copy_database(database, draft)
        mlflow_internals.migrate(embedded.uri(draft))
        draft.replace(database)
    embedded.forget_connections(folder)


def require_current(location: Location) -> None:
    """Of a database server, which others use too and only its owner can back up."""
    if _older(mlflow_internals.schema_of(location.uri), location):
        raise ServiceError(
            f"The database at {location} is of an MLflow older than {version('mlflow')}. Install that MLflow, or back "
            "the database up and run `mlflow db upgrade` on it."
        )


def _older_schema_of(database: Path) -> str | None:
    return _older(mlflow_tables.schema_of(database), database.parent)


def _older(schema: str | None, place: object) -> str | None:
    if schema in (None, mlflow_internals.current_schema()):
        return None
    current, *older = mlflow_internals.schemas()
    if schema not in (current, *older):
        raise ServiceError(f"The store at {place} is of an MLflow newer than {version('mlflow')}. Upgrade MLflow.")
    return None if schema == current else schema


@lru_cache(maxsize=4)
def _migrated_copy(database: Path, modified_at: int) -> TemporaryDirectory[str]:
    scratch = TemporaryDirectory(prefix="monna-")
    copy_database(database, copy := Path(scratch.name, DATABASE))
    mlflow_internals.migrate(embedded.uri(copy))
    return scratch


def copy_database(database: Path, target: Path) -> None:
    """Whole, even while it is being written."""
    target.unlink(missing_ok=True)
    with closing(sqlite3.connect(database, timeout=20)) as source, closing(sqlite3.connect(target)) as copy:
        source.backup(copy)
