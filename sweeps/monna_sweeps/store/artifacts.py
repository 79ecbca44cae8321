"""The files of one run."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from monna_sweeps.store import mlflow_internals
from monna_sweeps.store.connection import Connection, Forbidden
from monna_sweeps.store.embedded import write_durably


def is_local(artifact_uri: str) -> bool:
    return artifact_uri.startswith(("file:", "/"))


class LocalArtifacts:
    """Written directly, since MLflow would copy each file once more and not sync it."""

    def __init__(self, connection: Connection, uri: str) -> None:
        self._call = connection.call
        self._root = mlflow_internals.local_path(uri)

    def names(self, folder: str) -> list[str]:
        return self._call(lambda: [f"{folder}/{file.name}" for file in (self._root / folder).glob("[!.]*")])

    def all_names(self) -> list[str]:
        files = self._call(lambda: [file for file in self._root.rglob("[!.]*") if file.is_file()])
        return sorted(file.relative_to(self._root).as_posix() for file in files)

    def has(self, name: str) -> bool:
        return self._call((self._root / name).is_file)

    def read(self, name: str) -> bytes:
        return self._call((self._root / name).read_bytes)

    def write(self, name: str, content: bytes) -> None:
        self._call(lambda: write_durably(self._root / name, content))

    def delete(self, name: str) -> None:
        self._call(lambda: (self._root / name).unlink(missing_ok=True))

    discard = delete


class RemoteArtifacts:
    def __init__(self, connection: Connection, uri: str) -> None:
        self._connection, self._call = connection, connection.call
        self._uri, self._tracking_uri = uri, connection.location.uri

    @cached_property
    def _repository(self) -> Any:
        return mlflow_internals.artifact_repository(self._uri, self._tracking_uri)

    def names(self, folder: str) -> list[str]:
        return [file.path for file in self._call(lambda: self._repository.list_artifacts(folder))]

    def all_names(self, folder: str | None = None) -> list[str]:
        files = self._call(lambda: self._repository.list_artifacts(folder))
        return [name for file in files for name in (self.all_names(file.path) if file.is_dir else [file.path])]

    def has(self, name: str) -> bool:
        return name in self.names(name.rpartition("/")[0])

    def read(self, name: str) -> bytes:
        with TemporaryDirectory() as folder:
            return self._call(lambda: Path(self._repository.download_artifacts(name, folder)).read_bytes())

    def write(self, name: str, content: bytes) -> None:
        folder, _, base = name.rpartition("/")
        with TemporaryDirectory() as scratch:
            file = Path(scratch, base)
            file.write_bytes(content)
            self._call(lambda: self._repository.log_artifact(str(file), folder or None))

    def delete(self, name: str) -> None:
        self._call(lambda: self._repository.delete_artifacts(name))

    def discard(self, name: str) -> None:
        """Delete a file that is merely of no more use, if this user may."""
        try:
            self.delete(name)
        except Forbidden:
            self._connection.may_delete = False


Artifacts = LocalArtifacts | RemoteArtifacts


def artifacts_at(connection: Connection, uri: str) -> Artifacts:
    return (LocalArtifacts if is_local(uri) else RemoteArtifacts)(connection, uri)
