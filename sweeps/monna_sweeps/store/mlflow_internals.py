"""All that this package uses of MLflow beyond its public API. tests/sweeps/test_mlflow_internals.py checks each."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from mlflow.entities import ExperimentTag, Metric, Run
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.rest_utils import http_request_safe
from sqlalchemy import NullPool, create_engine

# The endpoint of MLflow's own charts, and its limits. It takes 100 runs, but gunicorn no request line that long.
_BULK = "/ajax-api/2.0/mlflow/metrics/get-history-bulk"
MOST_RUNS = 64
MOST_POINTS = 25_000

# What the UI reads from an experiment's tags and from a link.
KIND_TAG, MACHINE_LEARNING_KIND = "mlflow.experimentKind", "custom_model_development"
MACHINE_LEARNING_QUERY = "workflowType=machine_learning"
VIEW_TAG_PREFIX, VIEW_PARAMETER = "mlflow.sharedViewState.", "viewStateShareKey"
CREATED_COLUMN = "runDateAndNestInfo"

Row = tuple[str, int, str, float]
"""A run's id, a step, a metric and its value."""


def latest_metrics(run: Run) -> list[Metric]:
    """`run.data.metrics` has their values, but not their steps."""
    return run.data._metric_objs


def is_about_deleted_run(error: Exception) -> bool:
    """Its code is that of any bad parameter, so only the words tell."""
    return "run" in str(error).lower() and "must be in the 'active' state" in str(error)


def local_path(artifact_uri: str) -> Path:
    return Path(local_file_uri_to_path(artifact_uri))


def artifact_repository(artifact_uri: str, tracking_uri: str) -> ArtifactRepository:
    """The client cannot delete an artifact."""
    return get_artifact_repository(artifact_uri, tracking_uri=tracking_uri)


def bulk_history(server: str, metric: str, run_ids: list[str]) -> list[Row]:
    """One metric of up to `MOST_RUNS` runs. The server stops at `MOST_POINTS` without saying so."""
    query = {"run_id": run_ids, "metric_key": metric}
    points = http_request_safe(get_default_host_creds(server), _BULK, "GET", params=query).json()["metrics"]
    return [(point["run_id"], point["step"], metric, point["value"]) for point in points]


def create_database(database_uri: str, artifact_uri: str, tag: ExperimentTag) -> None:
    """Build the tables, tag the experiment that MLflow makes by itself, and leave the file closed."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    store = SqlAlchemyStore(database_uri, artifact_uri)
    store.set_experiment_tag("0", tag)
    store.engine.dispose()


@cache
def schemas() -> list[str]:
    """The revisions of the database that this MLflow knows, its own first."""
    from alembic.script import ScriptDirectory
    from mlflow.store.db.utils import _get_alembic_config

    return [script.revision for script in ScriptDirectory.from_config(_get_alembic_config("")).walk_revisions()]


def schema_of(database_uri: str) -> str | None:
    """None if the database is empty. MLflow's own way in would migrate it, or wait 100 s for one that is down."""
    from mlflow.store.db.utils import _get_schema_version

    return _get_schema_version(create_engine(database_uri, poolclass=NullPool))


def migrate(database_uri: str) -> None:
    from mlflow.store.db.utils import _initialize_tables

    _initialize_tables(create_engine(database_uri, poolclass=NullPool))


def close_connections(database_uri: str) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    if engine := SqlAlchemyStore._engine_map.get(database_uri):
        engine.dispose()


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


def all_points(file: Path, experiment_id: str) -> list[Row]:
    with _transaction(file) as database:
        rows = database.execute(
            "SELECT run_uuid, step, key, value, is_nan FROM metrics JOIN runs USING (run_uuid) WHERE experiment_id = ?",
            [experiment_id],
        )
        return [(run, step, key, float("nan") if is_nan else value) for run, step, key, value, is_nan in rows]


@contextmanager
def _transaction(file: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(file, timeout=20)) as database, database:
        yield database
