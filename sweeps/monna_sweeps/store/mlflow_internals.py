"""All that this package uses of MLflow beyond its public API. tests/sweeps/test_mlflow_internals.py checks each.

Here and in all of `store`, MLflow is imported where it is called, so that reading an embedded store never waits for it.
"""

from __future__ import annotations

import re
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import url2pathname

from monna_sweeps.store.variables import own_variables

if TYPE_CHECKING:
    from mlflow.entities import Metric, Run
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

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


def load(with_database: bool) -> None:
    with own_variables():
        import_module("mlflow.store.tracking.sqlalchemy_store" if with_database else "mlflow")


def latest_metrics(run: Run) -> list[Metric]:
    """`run.data.metrics` has their values, but not their steps."""
    return run.data._metric_objs


def is_about_deleted_run(error: Exception) -> bool:
    """Its code is that of any bad parameter, so only the words tell."""
    return "run" in str(error).lower() and "must be in the 'active' state" in str(error)


def local_path(artifact_uri: str) -> Path:
    return Path(url2pathname(urlsplit(artifact_uri).path) if artifact_uri.startswith("file:") else artifact_uri)


def artifact_repository(artifact_uri: str, tracking_uri: str) -> ArtifactRepository:
    """The client cannot delete an artifact."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(artifact_uri, tracking_uri=tracking_uri)


def bulk_history(server: str, metric: str, run_ids: list[str]) -> list[Row]:
    """One metric of up to `MOST_RUNS` runs. The server stops at `MOST_POINTS` without saying so."""
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request_safe

    query = {"run_id": run_ids, "metric_key": metric}
    points = http_request_safe(get_default_host_creds(server), _BULK, "GET", params=query).json()["metrics"]
    return [(point["run_id"], point["step"], metric, point["value"]) for point in points]


def database_uri(database: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(database)).render_as_string()


def create_database(uri: str, artifact_uri: str, tag: tuple[str, str]) -> None:
    """Build the tables, tag the experiment that MLflow makes by itself, and leave the file closed.

    It does not wait for the disk after each of the migrations' hundreds of statements: the caller must, at the end.
    """
    from mlflow.entities import ExperimentTag
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
    from sqlalchemy import event

    engine = SqlAlchemyStore._get_or_create_engine(uri)
    engine.dispose()
    unsynced = "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY"
    event.listen(engine, "connect", lambda database, _: database.executescript(unsynced))
    store = SqlAlchemyStore(uri, artifact_uri)
    store.set_experiment_tag("0", ExperimentTag(*tag))
    store.engine.dispose()


@cache
def schemas() -> list[str]:
    """The revisions of the database that this MLflow knows, its own first."""
    from alembic.script import ScriptDirectory
    from mlflow.store.db.utils import _get_alembic_config

    return [script.revision for script in ScriptDirectory.from_config(_get_alembic_config("")).walk_revisions()]


@cache
def current_schema() -> str | None:
    """The first of `schemas`, read off the migrations' text. None if that does not tell."""
    spec = find_spec("mlflow")
    files = Path(spec.origin).parent.glob("store/db_migrations/versions/*.py") if spec and spec.origin else []
    text = "".join(file.read_text("utf-8") for file in files)
    made, followed = (
        set(re.findall(rf'^{name} = "(\w+)"', text, re.MULTILINE)) for name in ("revision", "down_revision")
    )
    return heads.pop() if len(heads := made - followed) == 1 else None


def schema_of(uri: str) -> str | None:
    """None if the database is empty. MLflow's own way in would migrate it, or wait 100 s for one that is down."""
    from mlflow.store.db.utils import _get_schema_version
    from sqlalchemy import NullPool, create_engine

    return _get_schema_version(create_engine(uri, poolclass=NullPool))


def migrate(uri: str) -> None:
    from mlflow.store.db.utils import _initialize_tables
    from sqlalchemy import NullPool, create_engine

    _initialize_tables(create_engine(uri, poolclass=NullPool))


def close_connections(database: Path) -> None:
    store = sys.modules.get("mlflow.store.tracking.sqlalchemy_store")
    if store and (engine := store.SqlAlchemyStore._engine_map.get(database_uri(database))):
        engine.dispose()
