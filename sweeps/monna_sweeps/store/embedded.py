"""The store in a folder: MLflow's SQLite database, with the artifacts beside it."""

from __future__ import annotations

import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock
from mlflow.entities import ExperimentTag
from sqlalchemy import URL

from monna_sweeps.store.location import DATABASE

FOLDER_TAG = "monna.folder"
"""Names an experiment's folder under `artifacts/`, so that it can be found again after a move."""


def uri(database: Path) -> str:
    return URL.create("sqlite", database=str(database)).render_as_string()


def artifact_uri(folder: Path, name: str) -> str:
    return (folder / "artifacts" / name).as_uri()


def create(folder: Path) -> None:
    """Build the database under another name first: one that is half migrated can never be opened again."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".creating.lock"):
        if (folder / DATABASE).exists():
            return
        for leftover in folder.glob(".draft-*"):
            leftover.unlink()
        draft = folder / f".draft-{uuid.uuid4().hex}.db"
        store = SqlAlchemyStore(uri(draft), (folder / "artifacts").as_uri())
        # A sweep named `Default` lands in the experiment that MLflow makes by itself.
        store.set_experiment_tag("0", ExperimentTag(FOLDER_TAG, "0"))
        store.engine.dispose()
        draft.rename(folder / DATABASE)


def forget_connections(folder: Path) -> None:
    """MLflow pools its connections for good, and they would follow a database that was moved or deleted since."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    if engine := SqlAlchemyStore._engine_map.get(uri(folder / DATABASE)):
        engine.dispose()


@contextmanager
def _transaction(folder: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(folder / DATABASE, timeout=20)) as database, database:
        yield database


def relocate(folder: Path) -> None:
    """Point MLflow's absolute artifact paths at where the store lies now. Its API has no call for that."""
    with _transaction(folder) as database:
        experiments = database.execute(
            "SELECT experiment_id, artifact_location, value FROM experiments "
            "JOIN experiment_tags USING (experiment_id) WHERE key = ?",
            [FOLDER_TAG],
        )
        for experiment_id, old, name in experiments.fetchall():
            if old != (new := artifact_uri(folder, name)):
                values = [new, experiment_id]
                database.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", values)
                database.execute(
                    "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' WHERE experiment_id = ?",
                    values,
                )


def histories(folder: Path, experiment_id: str) -> list[tuple[str, int, str, float]]:
    """Every (run, step, metric, value) in one query, where MLflow's API takes one for each run and metric."""
    with _transaction(folder) as database:
        rows = database.execute(
            "SELECT run_uuid, step, key, value, is_nan FROM metrics JOIN runs USING (run_uuid) WHERE experiment_id = ?",
            [experiment_id],
        )
        return [(run, step, key, float("nan") if is_nan else value) for run, step, key, value, is_nan in rows]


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
