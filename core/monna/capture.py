"""Reading the code and the files of a sweep's trials once, so that an edit made meanwhile changes none of them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from monna import plugins
from monna.config import usage
from monna.config.choice import Choice, Pinned
from monna.config.registry import Entry, Source
from monna.usercode.files import Snapshot


class Capture:
    """Trials that are made with one capture keep their ids, and read the bytes that those ids were made from."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        """Where relative paths start."""
        self.code: dict[Entry, usage.Code] = {}
        self.sources: set[Source] = set()
        self._snapshots: dict[Path, Snapshot] = {}

    def pinned(self, value: Any) -> Any:
        """A setting, with each component in it pinned to what it reads now."""
        if isinstance(value, tuple):
            return tuple(map(self.pinned, value))
        if not isinstance(value, Choice):
            return value
        if value.entry.nested:
            nested = {key: self.pinned(value.values[key]) for key in value.entry.nested}
            value = replace(value, values={**value.values, **nested})
        if value.entry.built_in:
            plugins.check_is_meant(value.entry)
        paths = value.paths()
        if value.entry.built_in and not paths:
            return value
        snapshots = {path: self._snapshots.setdefault(path, Snapshot(path)) for path in paths}
        sources = self._sources_of(value.entry, value.values)
        fingerprint = None if value.entry.built_in else self.code[value.entry].fingerprint
        return replace(value, pinned=Pinned(sources, snapshots, fingerprint.positions if fingerprint else ()))

    def overlook_changes(self) -> None:
        """Whatever has happened to a script's globals since the capture was monna's doing, and is no edit."""
        plugins.accept_modules()
        for code in self.code.values():
            for position in code.fingerprint.positions if code.fingerprint else ():
                position.restore()
        for entry, code in self.code.items():
            if code.fingerprint:
                usage.overlook_changes(entry, code.fingerprint)

    def _sources_of(self, entry: Entry, options: Mapping[str, Any]) -> tuple[Source, ...]:
        sources = usage.sources_of(entry, options, self._code_of)
        if entry.source:
            for source in set(sources) - self.sources:
                plugins.serve(source.siblings)  # an option may name a module
        self.sources.update(sources)
        return sources

    def _code_of(self, entry: Entry) -> usage.Code:
        if entry not in self.code:
            self.code[entry] = usage.code_of(entry)
        return self.code[entry]
