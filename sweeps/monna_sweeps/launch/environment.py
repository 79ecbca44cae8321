"""The launcher's variables that a worker needs, to reach the store and to compute as asked."""

from __future__ import annotations

import os
from pathlib import Path
from tempfile import TemporaryFile

from monna_sweeps.launch.messages import LOGICAL_GPUS, Shared

_FOR_MLFLOW = ("MLFLOW_TRACKING_", "MLFLOW_S3_", "MLFLOW_BOTO_", "MLFLOW_WORKSPACE", "REQUESTS_CA_BUNDLE")
_FOR_S3 = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL")
_CERTIFICATES = (
    "MLFLOW_TRACKING_SERVER_CERT_PATH",
    "MLFLOW_TRACKING_CLIENT_CERT_PATH",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
)


def variables(artifact_uri: str | None) -> dict[str, str]:
    """AWS's keys travel only if the workers write to S3 themselves."""
    for_s3 = (*_FOR_S3, "AWS_CA_BUNDLE") if str(artifact_uri).startswith("s3:") else ()
    return {
        name: str(Path(value).absolute()) if name in _CERTIFICATES and value else value
        for name, value in os.environ.items()
        if name.startswith((*_FOR_MLFLOW, *for_s3, "MONNA_GPU", LOGICAL_GPUS)) and name != "MLFLOW_TRACKING_URI"
    }


def certificates(variables: dict[str, str]) -> dict[str, bytes]:
    files = {name: Path(variables[name]) for name in _CERTIFICATES if name in variables}
    return {name: file.read_bytes() for name, file in files.items() if file.is_file()}


def restore_home() -> None:
    """A local Ray is started with another."""
    if home := os.environ.pop("MONNA_REAL_HOME", None):
        os.environ["HOME"] = home


def adopt(shared: Shared) -> None:
    os.environ.update(shared.environment)
    restore_home()
    for name, content in shared.certificates.items():
        if not os.access(os.environ[name], os.R_OK):
            # A file with no name, so that no kill leaves a private key behind.
            with TemporaryFile() as file:
                file.write(content)
                os.environ[name] = f"/dev/fd/{os.dup(file.fileno())}"
