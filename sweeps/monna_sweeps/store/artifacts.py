"""The files of a run or an experiment, on this machine or elsewhere."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests

from monna_sweeps.store import remote
from monna_sweeps.store.connection import Connection, Forbidden, mlflow

Call = Callable[[Callable[[], Any]], Any]

# The statuses with which a server, or a proxy before it, asks to be tried again.
_PASSING = (408, 429, 502, 503, 504)


def is_local(artifact_uri: str) -> bool:
    return artifact_uri.startswith(("file:", "/"))


def artifacts_at(connection: Connection, uri: str, run_id: str | None = None, call: Call | None = None) -> Artifacts:
    """`call` takes the place of `connection.call`, for a writer that has checks of its own."""
    kind = _Local if is_local(uri) else _Remote
    return kind(connection, uri, run_id, call or connection.call)


class Artifacts(ABC):
    """A file's name is its path within the run, such as `checkpoints/round-….safetensors`."""

    def __init__(self, connection: Connection, uri: str, run_id: str | None, call: Call) -> None:
        self._run_id, self._uri = run_id, uri
        self._connection, self._call = connection, call

    @abstractmethod
    def names(self, folder: str = "") -> list[str]:
        """Of all files in that folder and below it."""

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """A reader finds the whole file or the one before it."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    def discard(self, name: str) -> None:
        """Delete a file that is merely of no more use, if this user may."""
        try:
            self.delete(name)
        except Forbidden:
            self._connection.may_delete = False


class _Local(Artifacts):
    """MLflow's client would not sync a file, and would write to the old place of a store that has moved."""

    @property
    def _root(self) -> Path:
        return Path(url2pathname(urlsplit(self._uri).path) if self._uri.startswith("file:") else self._uri)

    def names(self, folder: str = "") -> list[str]:
        files = self._call(lambda: [file for file in (self._root / folder).rglob("[!.]*") if file.is_file()])
        return sorted(file.relative_to(self._root).as_posix() for file in files)

    def has(self, name: str) -> bool:
        return self._call((self._root / name).is_file)

    def read(self, name: str) -> bytes:
        return self._call((self._root / name).read_bytes)

    def write(self, name: str, content: bytes) -> None:
        self._call(lambda: _write_durably(self._root / name, content))

    def delete(self, name: str) -> None:
        self._call(lambda: (self._root / name).unlink(missing_ok=True))


class _Remote(Artifacts):
    """Files are read by their address. By their run's id, MLflow would report an outage as a missing file."""

    def names(self, folder: str = "") -> list[str]:
        names = []
        for name, is_folder in self._entries(folder).items():
            names += self.names(name) if is_folder else [name]
        return names

    def has(self, name: str) -> bool:
        return name in self._entries(name.rpartition("/")[0])

    def read(self, name: str) -> bytes:
        def download() -> bytes:
            with TemporaryDirectory() as scratch:
                address, server = f"{self._uri}/{name}", self._connection.location.uri
                file = mlflow.artifacts.download_artifacts(address, dst_path=scratch, tracking_uri=server)
                return Path(file).read_bytes()

        return self._call(download)

    def write(self, name: str, content: bytes) -> None:
        if self._run_id is None:
            self._call(lambda: remote.put(self._uri, name, self._connection.location.uri, content))
            return
        folder, _, base = name.rpartition("/")
        with TemporaryDirectory() as scratch:
            file = Path(scratch, base)
            file.write_bytes(content)
            self._call(lambda: self._connection.client.log_artifact(self._run_id, str(file), folder or None))

    def delete(self, name: str) -> None:
        self._call(lambda: self._delete(name))

    def _delete(self, name: str) -> None:
        """A server whose storage cannot delete answers as in an outage, but it can still list the file."""
        store = self._connection.location
        with suppress(requests.HTTPError):
            remote.delete(self._uri, name, store.uri)
            return
        try:
            if self.has(name):  # This waits out an outage.
                remote.delete(self._uri, name, store.uri)
        except requests.HTTPError as error:
            if error.response is None or (status := error.response.status_code) in _PASSING:
                raise
            raise Forbidden(f"The store at {store} does not let this user delete files (HTTP {status}).") from None

    def _entries(self, folder: str) -> dict[str, bool]:
        """What lies directly in the folder, and whether each is a folder too."""
        address, server = f"{self._uri}/{folder}".rstrip("/"), self._connection.location.uri
        entries = self._call(lambda: mlflow.artifacts.list_artifacts(address, tracking_uri=server))
        return {Path(folder, Path(entry.path).name).as_posix(): entry.is_dir for entry in entries}


def _write_durably(file: Path, content: bytes) -> None:
    """Even after a power cut, `file` is whole or as it was."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(".partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    except OSError:
        partial.unlink(missing_ok=True)
        raise
