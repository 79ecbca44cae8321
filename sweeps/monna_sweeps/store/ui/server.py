"""MLflow's own UI, served on loopback from an embedded store."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.store.connection import Connection, sqlite_uri

_HOST = "127.0.0.1"
_USUAL_PORT = 5000
_ENDING_SECONDS = 5
# Each of these would otherwise contact an outside host.
_OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
# An export's runs have addresses of the second kind.
_ENTRY_POINTS = """\
[mlflow.artifact_repository]
file = monna_sweeps.store.ui.plugin:ArtifactsInStore
mlflow-artifacts = monna_sweeps.store.ui.plugin:ArtifactsInStore
"""


@dataclass(frozen=True)
class Server:
    port: int
    process: subprocess.Popen[bytes]

    @property
    def address(self) -> str:
        return f"http://{_HOST}:{self.port}"

    def check(self) -> None:
        if self.process.poll() is not None:
            raise ServiceError("MLflow's server stopped.")


@contextmanager
def serve(connection: Connection, port: int | None) -> Iterator[Server]:
    """Serve the database that the connection uses, which may be a copy, and yield the server once it listens."""
    folder, file = connection.location.folder, connection.file
    assert folder and file
    while True:
        chosen = _free_port(port)
        with _attempt(folder, file, chosen) as process:
            if process:
                yield Server(chosen, process)
                return


@contextmanager
def _attempt(folder: Path, file: Path, port: int) -> Iterator[subprocess.Popen[bytes] | None]:
    """The server once it listens, or None if another program took the port in the seconds that starting takes."""
    with TemporaryDirectory(prefix="monna-") as scratch, Path(scratch, "log").open("w+b") as log:
        environment = _OFFLINE | os.environ | _with_plugin(Path(scratch), folder)
        server = subprocess.Popen(_command(folder, file, port), env=environment, stdout=log, stderr=log)
        try:
            while server.poll() is None and not _listens(server, port):
                time.sleep(0.2)
            if server.returncode is not None and _openable(port):
                log.seek(0)
                raise ServiceError(f"MLflow's server did not start:\n{log.read()[-2000:].decode(errors='replace')}")
            yield server if server.returncode is None else None
        finally:
            _end_with_children(server)


def _command(folder: Path, file: Path, port: int) -> list[str]:
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", sqlite_uri(file), "--no-serve-artifacts"]
    return [*command, "--default-artifact-root", (folder / "artifacts").as_uri()]


def _with_plugin(scratch: Path, folder: Path) -> dict[str, str]:
    """Install `plugin.py` in `scratch`, for this server alone, and return the variables that lead the server to it."""
    package = scratch / "monna_ui-1.dist-info"
    package.mkdir()
    (package / "entry_points.txt").write_text(_ENTRY_POINTS)
    path = os.pathsep.join(filter(None, [str(scratch), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "MONNA_UI_ARTIFACTS": str(folder / "artifacts")}


def _free_port(wanted: int | None) -> int:
    if port := _openable(wanted) if wanted else _openable(_USUAL_PORT) or _openable(0):
        return port
    raise InputError(f"Port {wanted} is in use or not allowed. Choose another with --port.")


def _openable(port: int) -> int | None:
    """The port, if it could be opened just now; 0 stands for any."""
    with suppress(OSError), socket.create_server((_HOST, port)) as probe:
        return int(probe.getsockname()[1])
    return None


def _listens(server: subprocess.Popen[bytes], port: int) -> bool:
    """An answer on the port would prove nothing, since it may come from the UI of another store."""
    with suppress(psutil.Error):
        return any(
            connection.status == psutil.CONN_LISTEN and connection.laddr == (_HOST, port)
            for child in psutil.Process(server.pid).children(recursive=True)
            for connection in child.net_connections()
        )
    return False


def _end_with_children(server: subprocess.Popen[bytes]) -> None:
    """The command only starts the real server, which would outlive it."""
    if server.poll() is None:
        children = psutil.Process(server.pid).children(recursive=True)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        server.kill()
        server.wait()
        # They hold the port until they have ended, and the next server may need it at once.
        psutil.wait_procs(children, timeout=_ENDING_SECONDS)
