"""MLflow's own UI, served on loopback from an embedded store."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.location import DATABASE
from monna_sweeps.store import embedded

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
# Each of these would otherwise contact an outside host.
_OFFLINE = {"MLFLOW_MODEL_CATALOG_URI": "", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


@contextmanager
def serve(folder: Path, port: int | None) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Yield the server's address, once it answers, and its process."""
    embedded.relocate(folder)
    port = _free_port(port)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", embedded.uri(folder / DATABASE), "--no-serve-artifacts"]
    command += ["--default-artifact-root", (folder / "artifacts").as_uri()]
    with TemporaryFile() as log:
        server = subprocess.Popen(command, env=_OFFLINE | os.environ, stdout=log, stderr=log)
        try:
            while not _answers(port):
                if server.poll() is not None:
                    log.seek(0)
                    raise ServiceError(f"MLflow's server did not start:\n{log.read()[-2000:].decode(errors='replace')}")
                time.sleep(0.2)
            yield f"http://{_HOST}:{port}", server
        finally:
            _end_with_children(server)


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [_USUAL_PORT, 0]:
        with suppress(OSError), socket.create_server((_HOST, port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"Port {wanted} is in use or not allowed. Choose another with --port.")


def _answers(port: int) -> bool:
    connection = HTTPConnection(_HOST, port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def _end_with_children(server: subprocess.Popen[bytes]) -> None:
    """The command only starts the real server, which would outlive it."""
    if server.poll() is None:
        for child in psutil.Process(server.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        server.kill()
        server.wait()
