"""Which sweep files use a run. Files that share a `name` share an experiment, and none may forget another's runs."""

from __future__ import annotations

import hashlib
import os
import socket
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from monna import corrections
from monna_sweeps.store.location import Location
from monna_sweeps.store.record import SCRIPTED, SWEEP_FILES, Record

_UNKNOWN = "unknown"


@dataclass(frozen=True)
class Signature:
    file: str
    """A hash of where the file lies."""
    release: str
    """Under another release's defaults, the same file names other trials."""

    @classmethod
    def of(cls, file: Path, location: Location) -> Signature:
        if location.folder:
            # A project that is moved whole keeps its signatures.
            place = os.path.relpath(file.resolve(), location.folder)
        else:
            place = f"{socket.gethostname()}:{file.resolve()}"
        digest = hashlib.sha256(os.fsencode(place)).hexdigest()[:12]
        return cls(digest, f"{version('monna-sweeps')}/{corrections.REVISION}")

    @property
    def as_maker(self) -> dict[str, str]:
        """The tag of a run that this file makes."""
        return {SWEEP_FILES: f"{self.file}@{self.release}"}

    def added_to(self, stored: Record) -> dict[str, str]:
        """The tag of a run that this file uses. A run that no file has signed may be any file's."""
        releases = (_signed(stored) or {_UNKNOWN: _UNKNOWN}) | {self.file: self.release}
        return {SWEEP_FILES: " ".join(f"{file}@{release}" for file, release in releases.items())}

    def owns(self, stored: Record) -> bool:
        """Whether only an edit of this file, or of those that it names, can have put the run out of use."""
        return _signed(stored) == {self.file: self.release} and SCRIPTED not in stored.tags

    def shares(self, stored: Record) -> bool:
        """Whether another file is known to use the run."""
        return bool(_signed(stored).keys() - {self.file, _UNKNOWN})


def _signed(stored: Record) -> dict[str, str]:
    entries = (entry.partition("@") for entry in stored.tags.get(SWEEP_FILES, "").split())
    return {file: release for file, _, release in entries}
