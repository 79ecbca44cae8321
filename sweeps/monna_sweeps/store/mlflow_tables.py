"""MLflow's SQLite tables, without MLflow, which takes seconds to import. test_mlflow_internals.py checks each query."""

from __future__ import annotations

import math
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

_MEASUREMENT = "step, key, value, is_nan"

Measurement = tuple[int, str, float]
"""A step, a metric and its value."""


class StoredExperiment(NamedTuple):
    """With the names that MLflow's own entity has."""

    experiment_id: str
    name: str
    artifact_location: str
    lifecycle_stage: str
    tags: dict[str, str]


class StoredRun(NamedTuple):
    experiment_id: str
    run_id: str
    artifact_uri: str
    status: str
    tags: dict[str, str]
    params: dict[str, str]
    latest: list[Measurement]


def schema_of(file: Path) -> str | None:
    """None if the database is empty."""
    with _transaction(file) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
            return None
        return next((version for (version,) in database.execute("SELECT version_num FROM alembic_version")), None)


def experiments(file: Path) -> list[StoredExperiment]:
    """The newest first, deleted ones too."""
    if schema_of(file) is None:
        return []
    with _transaction(file) as database:
        tags = _grouped(database.execute("SELECT experiment_id, key, value FROM experiment_tags"))
        rows = database.execute(
            "SELECT experiment_id, name, artifact_location, lifecycle_stage FROM experiments "
            "ORDER BY creation_time DESC, experiment_id"
        )
        return [StoredExperiment(str(key), name, uri, stage, dict(tags[key])) for key, name, uri, stage in rows]


def runs(file: Path, experiment_ids: list[str], status: str | None, tag: tuple[str, str] | None) -> list[StoredRun]:
    """Those that are not deleted, the oldest first, all as they were at one moment."""
    condition = f"lifecycle_stage = 'active' AND experiment_id IN ({', '.join('?' * len(experiment_ids))})"
    values = list(experiment_ids)
    if status:
        condition, values = f"{condition} AND status = ?", [*values, status]
    if tag:
        tagged = "SELECT run_uuid FROM tags WHERE key = ? AND value = ?"
        condition, values = f"{condition} AND run_uuid IN ({tagged})", [*values, *tag]
    chosen = f"run_uuid IN (SELECT run_uuid FROM runs WHERE {condition})"
    with _transaction(file) as database:
        database.execute("BEGIN")
        tags, params, latest = (
            _grouped(database.execute(f"SELECT run_uuid, {columns} WHERE {chosen}", values))
            for columns in ("key, value FROM tags", "key, value FROM params", f"{_MEASUREMENT} FROM latest_metrics")
        )
        rows = database.execute(
            f"SELECT experiment_id, run_uuid, artifact_uri, status FROM runs WHERE {condition} "
            "ORDER BY start_time, run_uuid",
            values,
        ).fetchall()
    return [
        StoredRun(str(home), run, uri, state, dict(tags[run]), dict(params[run]), _measurements(latest[run]))
        for home, run, uri, state in rows
    ]


def points(file: Path, run_id: str) -> list[Measurement]:
    """All of a run in one query, where MLflow's API takes one for each metric."""
    with _transaction(file) as database:
        return _measurements(database.execute(f"SELECT {_MEASUREMENT} FROM metrics WHERE run_uuid = ?", [run_id]))


def move_artifacts(file: Path, tag: str, new_uri: Callable[[str], str]) -> None:
    """Point each experiment that has the tag, and its runs, at the URI that the tag's value leads to."""
    with _transaction(file) as database:
        experiments = database.execute(
            "SELECT experiment_id, artifact_location, value FROM experiments "
            "JOIN experiment_tags USING (experiment_id) WHERE key = ?",
            [tag],
        )
        for experiment_id, old, value in experiments.fetchall():
            if old != (new := new_uri(value)):
                values = [new, experiment_id]
                database.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", values)
                database.execute(
                    "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' WHERE experiment_id = ?",
                    values,
                )


def _measurements(rows: Iterable[Any]) -> list[Measurement]:
    """A million points share the names of a few metrics."""
    return [(step, sys.intern(metric), math.nan if is_nan else value) for step, metric, value, is_nan in rows]


def _grouped(rows: Iterable[Any]) -> dict[Any, list[Any]]:
    """The rest of each row, by its first column."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[0]].append(row[1:])
    return groups


@contextmanager
def _transaction(file: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(file, timeout=20)) as database, database:
        yield database
