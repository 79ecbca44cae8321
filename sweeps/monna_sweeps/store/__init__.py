"""The record of a sweep in MLflow. No other package imports MLflow.

Nothing is imported here, as `monna --help` and Ray's driver need `location` and must not load MLflow.
"""

import os

# MLflow reads some of these when it is imported.
for _name, _value in {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # MLflow's own retries block for minutes and can create a run twice, so `Connection` retries instead.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    # PostgreSQL's client would wait for minutes on a host that is gone.
    "PGCONNECT_TIMEOUT": "10",
}.items():
    os.environ.setdefault(_name, _value)
