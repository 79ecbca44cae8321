"""MLflow's SQLite tables, without MLflow, which takes seconds to import. test_mlflow_internals.py checks each query."""

from __future__ import annotations

import math
import sqlite3
import sys
import time
import uuid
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
    return points_of_each(file, [run_id])[run_id]


def points_of_each(file: Path, run_ids: list[str]) -> dict[str, list[Measurement]]:
    """To open the database takes longer than to read a run. MLflow's API takes a query for each run and metric."""
    query = f"SELECT {_MEASUREMENT} FROM metrics WHERE run_uuid = ?"
    with _transaction(file) as database:
        return {run_id: _measurements(database.execute(query, [run_id])) for run_id in run_ids}


def create_run(file: Path, experiment_id: str, name: str, tag: tuple[str, str]) -> None:
    """With the rows that MLflow's client would write."""
    run_id = uuid.uuid4().hex
    with _transaction(file) as database:
        database.execute(
            "INSERT INTO runs (run_uuid, name, start_time, experiment_id, artifact_uri, status, lifecycle_stage, "
            "user_id, source_type, source_name, source_version, entry_point_name) "
            "SELECT :run, :name, :now, experiment_id, artifact_location || '/' || :run || '/artifacts', 'RUNNING', "
            "'active', 'unknown', 'UNKNOWN', '', '', '' FROM experiments WHERE experiment_id = :experiment",
            {"run": run_id, "name": name, "now": _now_in_ms(), "experiment": experiment_id},
        )
        tags = [(run_id, *tag), (run_id, "mlflow.runName", name)]
        database.executemany("INSERT INTO tags (run_uuid, key, value) VALUES (?, ?, ?)", tags)


def finish_run(file: Path, run_id: str) -> None:
    with _transaction(file) as database:
        database.execute("UPDATE runs SET status = 'FINISHED', end_time = ? WHERE run_uuid = ?", [_now_in_ms(), run_id])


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


def _now_in_ms() -> int:
    return int(time.time() * 1000)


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
