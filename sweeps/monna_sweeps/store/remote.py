"""What MLflow's client has no call for: deleting a file, and writing one that belongs to no run.

Both go to the server's REST endpoint for artifacts, or to S3, with the settings that MLflow documents for those.
"""

from __future__ import annotations

from configparser import ConfigParser
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests
from requests.auth import HTTPBasicAuth

from monna_sweeps.store.connection import Forbidden, mlflow

_variables = mlflow.environment_variables


def delete(artifact_uri: str, name: str, server: str) -> None:
    """A file that is gone already is no error."""
    if artifact_uri.startswith("s3:"):
        _s3_object(artifact_uri, name).delete()
    else:
        _request("DELETE", _url(artifact_uri, name, server))


def put(artifact_uri: str, name: str, server: str, content: bytes) -> None:
    if artifact_uri.startswith("s3:"):
        _s3_object(artifact_uri, name).put(Body=content)
    else:
        _request("PUT", _url(artifact_uri, name, server), content)


def _url(artifact_uri: str, name: str, server: str) -> str:
    address, base = urlsplit(artifact_uri), urlsplit(server.rstrip("/"))
    if address.scheme in ("http", "https"):
        return f"{artifact_uri}/{quote(name)}"
    if address.scheme != "mlflow-artifacts":
        raise Forbidden(f"monna cannot delete files at `{address.scheme}:`. Let MLflow's server serve them.")
    endpoint = f"{base.scheme}://{address.netloc or base.netloc}{base.path}/api/2.0/mlflow-artifacts/artifacts"
    return f"{endpoint}{address.path}/{quote(name)}"


def _request(method: str, url: str, content: bytes | None = None) -> None:
    login, headers = _login(), {}
    if not login and (token := _variables.MLFLOW_TRACKING_TOKEN.get()):
        headers["Authorization"] = f"Bearer {token}"
    if workspace := _variables.MLFLOW_WORKSPACE.get():
        headers["X-MLFLOW-WORKSPACE"] = workspace
    answer = requests.request(
        method,
        url,
        data=content,
        auth=login,
        headers=headers,
        verify=_variables.MLFLOW_TRACKING_SERVER_CERT_PATH.get() or not _variables.MLFLOW_TRACKING_INSECURE_TLS.get(),
        cert=_variables.MLFLOW_TRACKING_CLIENT_CERT_PATH.get(),
        timeout=_variables.MLFLOW_HTTP_REQUEST_TIMEOUT.get(),
    )
    answer.raise_for_status()


def _login() -> HTTPBasicAuth | None:
    saved = ConfigParser()
    saved.read(Path("~/.mlflow/credentials").expanduser())
    user, password = (
        variable.get() or saved.get("mlflow", variable.name, fallback=None)
        for variable in (_variables.MLFLOW_TRACKING_USERNAME, _variables.MLFLOW_TRACKING_PASSWORD)
    )
    return HTTPBasicAuth(user.encode(), password.encode()) if user and password else None


def _s3_object(artifact_uri: str, name: str) -> Any:
    # MLflow needs boto3 for such an address too. Nobody else has to install it.
    import boto3
    from botocore.config import Config

    s3 = boto3.resource(
        "s3",
        endpoint_url=_variables.MLFLOW_S3_ENDPOINT_URL.get(),
        verify=False if _variables.MLFLOW_S3_IGNORE_TLS.get() else None,
        config=Config(s3={"addressing_style": _variables.MLFLOW_BOTO_CLIENT_ADDRESSING_STYLE.get()}),
    )
    address = urlsplit(artifact_uri)
    return s3.Object(address.netloc, f"{address.path}/{name}".lstrip("/"))
