"""How monna needs MLflow to behave. MLflow takes that from the environment, which belongs to the user's program."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # MLflow's own retries block for minutes and can create a run twice, so `Connection` retries instead.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    # MLflow would keep its connections for good, and they would follow a database that was moved or replaced.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
    # PostgreSQL's client would wait for minutes on a host that is gone.
    "PGCONNECT_TIMEOUT": "10",
}

_lock = threading.Lock()
_added: set[str] = set()
_holders = 0


@contextmanager
def own_variables() -> Iterator[None]:
    """Set those that the user has not, until the last thread has left this context."""
    global _holders
    with _lock:
        _holders += 1
        for name in VARIABLES.keys() - os.environ.keys():
            os.environ[name] = VARIABLES[name]
            _added.add(name)
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            while _added and not _holders:
                os.environ.pop(_added.pop(), None)


def set_for_good() -> None:
    """For a process that is monna's own. MLflow reads its logging level only when it is imported."""
    for name, value in (VARIABLES | {"MLFLOW_LOGGING_LEVEL": "CRITICAL"}).items():
        os.environ.setdefault(name, value)
