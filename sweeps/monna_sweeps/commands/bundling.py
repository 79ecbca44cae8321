"""Copying a sweep file with all that it names, so that the copy needs nothing outside its folder."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from monna.config.choice import Choice
from monna.usercode.files import files_in
from monna_sweeps.commands.traces import Traces
from monna_sweeps.spec import Sweep
from monna_sweeps.spec.document import dumped

_FROM_OUTSIDE = "files"


class Bundle:
    """A file in the sweep's folder keeps its place, unless it has one of the `taken` names. Others go under files/."""

    def __init__(self, sweep: Sweep, overrides: Sequence[str], taken: Collection[str]) -> None:
        self._sweep, self._home = sweep, sweep.file.resolve().parent
        self._written, self._is_overridden = sweep.document.content, bool(overrides)
        # Of the cells, since two files of equal content make one trial.
        choices = sweep.components()
        self._read = list(dict.fromkeys(path for choice in choices for path in choice.paths()))
        paths = [*(source.file for source in sweep.sources), *(path.resolve() for path in self._read)]
        # Only a skipped cell has these, or every cell overrides them.
        self._unread = self._seeming_paths(choices) - set(paths)
        self._places: dict[Path, Path] = {}
        for number, path in enumerate(dict.fromkeys([*paths, *sorted(self._unread)])):
            inner = path.relative_to(self._home).parts if path.is_relative_to(self._home) else ()
            if inner and inner[0] not in {_FROM_OUTSIDE, *taken}:
                self._places[path] = Path(*inner)
            else:
                self._places[path] = Path(_FROM_OUTSIDE, str(number), path.name)
        self.traces = Traces([self._home, *(path.parent for path in self._places)])

    def write(self, folder: Path) -> None:
        for place, file in dict(self._files()).items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / place)
        moved, text = _with_each_text(self._written, self._moved), self._sweep.file.read_bytes()
        # Writing it anew drops its comments.
        if self._is_overridden or moved != self._written or self.traces.may_be_in(text):
            text = dumped(moved)
        (folder / self._sweep.file.name).write_bytes(text)

    def reworded(self, value: Any) -> Any:
        """A trial's name or setting, with the place of each file's copy for the whole path that it spells."""
        if isinstance(value, str) and "/" in value:
            for path in sorted(map(str, self._read), key=len, reverse=True):
                place = self._places[Path(path).resolve()].as_posix()
                # A list of paths is spelt with Python's escapes.
                value = value.replace(path, place).replace(repr(path)[1:-1], repr(place)[1:-1])
        return value

    def _files(self) -> Iterator[tuple[Path, Path]]:
        """Each copy's place, and its original."""
        for path, place in self._places.items():
            if path.is_file():
                yield place, path
            elif path not in self._unread:
                yield from ((place / file.relative_to(path), file) for file in files_in(path))
        for source in {*self._sweep.sources, *self._sweep.capture.sources}:
            if source.file not in self._places:  # a script's component
                continue
            folder = self._places[source.file].parent
            yield from ((folder / name, file) for name, file in source.files().items())

    def _seeming_paths(self, choices: list[Choice]) -> set[Path]:
        """An option that is a plain text is none, whatever it looks like: it counts in an id as it is spelt."""
        texts: list[str] = []
        plain: list[str] = []
        _with_each_text(self._written, texts.append)
        _with_each_text([dict(choice.options) for choice in choices], plain.append)
        return {
            self._resolved(text)
            for text in set(texts) - set(plain)
            if text.startswith(("/", "~/", "../")) or (Path(text).suffix and self._resolved(text).is_file())
        }

    def _moved(self, text: str) -> str:
        place = self._places.get(self._resolved(text))
        return text if place is None or place == Path(text) else place.as_posix()

    def _resolved(self, text: str) -> Path:
        # Path.expanduser raises on a text such as ~5.
        return (self._home / os.path.expanduser(text)).resolve()  # noqa: PTH111


def _with_each_text(value: Any, change: Callable[[str], Any], key: str = "") -> Any:
    """Names and labels are left as they are."""
    if isinstance(value, dict):
        return {inner: _with_each_text(each, change, inner) for inner, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) and key not in ("name", "label") else value
