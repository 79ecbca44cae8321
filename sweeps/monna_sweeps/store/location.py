"""Where a sweep is recorded: an embedded store in a folder, or an MLflow tracking URI."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from monna_sweeps.errors import InputError, ServiceError

DEFAULT_FOLDER = "monna-runs"
DATABASE = "mlflow.db"
SERVER_REMEDY = (
    "Start `mlflow server --host 0.0.0.0 --allowed-hosts HOST:5000 --artifacts-destination FOLDER` where every node "
    "reaches it, and pass --tracking-uri http://HOST:5000."
)

_SECRETS = re.compile(r"(?<=://)\S*@|(?<=[?&;])(?:password|pwd|token)=[^&;\s]*", re.IGNORECASE)


def without_secrets(text: str) -> str:
    """Drop the credentials from every URI in a text."""
    return _SECRETS.sub("", text)


@dataclass(frozen=True)
class Location:
    """Exactly one of `folder` and `uri` is set. `str()` is safe to print."""

    folder: Path | None = None
    uri: str = field(default="", repr=False)

    @classmethod
    def choose(cls, store: str | Path | None = None, tracking_uri: str | None = None) -> Location:
        """An option wins over MLFLOW_TRACKING_URI, which wins over the default folder."""
        if store and tracking_uri:
            raise InputError("Give either --store or --tracking-uri, not both.")
        uri = "" if store else (tracking_uri or os.environ.get("MLFLOW_TRACKING_URI", "")).strip()
        if not uri:
            if "://" in str(store):
                raise InputError("--store takes a folder. Give a server's address to --tracking-uri.")
            folder = Path(store or DEFAULT_FOLDER).expanduser().resolve()
            if folder.is_file():
                raise InputError(f"--store takes a folder, and {folder} is a file.")
            return cls(folder=folder)
        if uri.startswith("sqlite:///") and Path(uri).name == DATABASE:
            return cls(folder=Path(uri.removeprefix("sqlite:///")).resolve().parent)
        if uri.startswith(("file:", "sqlite:")) or ("://" not in uri and uri != "databricks"):
            raise InputError(
                "The tracking URI must name a server, as in http://host:5000. For a local store, use --store FOLDER."
            )
        # Otherwise a part of the password would be taken for the host, and appear in messages.
        if re.match(r"[^/]*://.*[/?#\s].*@", uri):
            raise InputError("The tracking URI's password has a character such as / or #. Percent-encode it.")
        return cls(uri=uri)

    @property
    def is_http(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def is_database(self) -> bool:
        """Whether MLflow's client talks to a database server itself."""
        return self.uri.startswith(("postgresql", "mysql", "mssql"))

    @property
    def has_secrets(self) -> bool:
        return without_secrets(self.uri) != self.uri

    @property
    def is_missing(self) -> bool:
        """Whether it is a folder with no database, or with an empty file in its place."""
        if self.folder is None:
            return False
        file = self.folder / DATABASE
        return not file.exists() or file.stat().st_size == 0

    def unshared(self, keeps_files_locally: bool) -> str:
        """Why other machines cannot write to it, or nothing."""
        if self.folder:
            return f"the store at {self} is a folder of this machine"
        if keeps_files_locally:
            return f"the MLflow server at {self} does not serve this experiment's artifacts"
        return ""

    def check_whole(self) -> None:
        """A store that has lost its database would pass for a new one, and its trials be trained again."""
        if self.folder and self.is_missing and any(self.folder.glob("artifacts/*/*/artifacts")):
            state = "empty" if (self.folder / DATABASE).exists() else "missing"
            raise ServiceError(
                f"The store at {self.folder} has the files of runs, but its {DATABASE} is {state}. "
                "Restore that file, or name another folder with --store."
            )

    def __str__(self) -> str:
        if self.folder:
            return str(self.folder)
        return without_secrets(self.uri).rstrip("/")
