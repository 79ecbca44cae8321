"""The store in a folder: MLflow's SQLite database, with the artifacts beside it."""

from __future__ import annotations

import os
import shutil
import uuid
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from monna_sweeps.store import mlflow_internals, mlflow_tables
from monna_sweeps.store.location import DATABASE

CREATION_LOCK = ".creating.lock"
FOLDER_TAG = "monna.folder"
"""Names an experiment's folder under `artifacts/`, so that it can be found again after a move."""


def uri(database: Path) -> str:
    return mlflow_internals.database_uri(database)


def artifact_uri(folder: Path, name: str) -> str:
    return (folder / "artifacts" / name).as_uri()


def create(folder: Path) -> None:
    """Build the database under another name first: one that is half migrated can never be opened again."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / CREATION_LOCK):
        if (folder / DATABASE).exists():
            return
        draft = new_draft(folder)
        _write_empty(draft)
        relocate(folder, draft)
        _flush(draft)
        draft.rename(folder / DATABASE)


def _write_empty(draft: Path) -> None:
    """MLflow's migrations take over a second, so their result is kept for the next new store."""
    kept = Path(f"~/.cache/monna/empty-mlflow-{version('mlflow')}.db").expanduser()
    if os.access(kept, os.R_OK):
        shutil.copyfile(kept, draft)
        return
    # A sweep named `Default` lands in the experiment that MLflow makes by itself.
    mlflow_internals.create_database(uri(draft), "mlflow-artifacts:/", (FOLDER_TAG, "0"))
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        copy = shutil.copyfile(draft, kept.with_name(draft.name))
        _flush(copy)
        copy.rename(kept)


def _flush(file: Path) -> None:
    with file.open("rb+") as stream:
        os.fsync(stream.fileno())


def new_draft(folder: Path) -> Path:
    """Only the holder of the `CREATION_LOCK` may call this."""
    for leftover in folder.glob(".draft-*"):
        leftover.unlink()
    return folder / f".draft-{uuid.uuid4().hex}.db"


def forget_connections(folder: Path) -> None:
    """MLflow pools its connections for good, and they would follow a database that was moved or deleted since."""
    mlflow_internals.close_connections(folder / DATABASE)


def relocate(folder: Path, database: Path | None = None) -> None:
    """Point MLflow's absolute artifact paths at where the store lies now. Its API has no call for that."""
    mlflow_tables.move_artifacts(database or folder / DATABASE, FOLDER_TAG, partial(artifact_uri, folder))


def histories(folder: Path, experiment_id: str) -> list[mlflow_internals.Row]:
    """Every (run, step, metric, value) at once. The commands read run by run, which takes less memory."""
    database = folder / DATABASE
    runs = mlflow_tables.runs(database, [experiment_id], None, None)
    return [(run.run_id, *point) for run in runs for point in mlflow_tables.points(database, run.run_id)]


def write_durably(file: Path, content: bytes) -> None:
    """Even after a power cut, `file` is whole or as it was."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(".partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    except OSError:
        partial.unlink(missing_ok=True)
        raise
