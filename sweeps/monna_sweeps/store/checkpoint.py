"""A simulation's state as a safetensors file among its run's artifacts."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import safetensors.torch
import torch
from safetensors import SafetensorError

from monna.records.records import PREFIX

if TYPE_CHECKING:
    from monna_sweeps.store.artifacts import Artifacts
    from monna_sweeps.store.run import Run

FORMAT_VERSION = 1

_KEPT = 2
_NAME = re.compile(r"\w+/round-\d+-[0-9a-f]{8}\.safetensors")

State = dict[str, torch.Tensor]


class NewerFormat(Exception):
    """Training afresh would destroy what a newer version can still resume."""


class Checkpoints:
    """While a trial runs it keeps two, so that a damaged one costs one interval and not the whole trial."""

    def __init__(self, run: Run, *, is_new: bool, folder: str = "checkpoints") -> None:
        self._files, self._folder = run.files, folder
        self._names = sorted(filter(_NAME.fullmatch, [] if is_new else run.files.names(folder)), key=_round)

    def load(self, say: Callable[[str], None]) -> State | None:
        """The latest state that is intact."""
        while self._names:
            name = self._names[-1]
            if (state := _decode(name, self._files.read(name))) is not None:
                return state
            self._files.discard(self._names.pop())
            say(f"{name} is damaged; going back to {self._names[-1] if self._names else 'round 0'}.")
        return None

    def save(self, round: int, state: State, keep: int = _KEPT) -> None:
        state = {key: tensor.cpu() for key, tensor in state.items()}
        # The checksum is in the name because safetensors writes several metadata keys in random order,
        # and equal states should be equal files.
        name = f"{self._folder}/round-{round:08d}-{_checksum(state)}.safetensors"
        if name not in self._names:
            self._files.write(name, safetensors.torch.save(state, {"format_version": str(FORMAT_VERSION)}))
            self._names.append(name)
        self.prune(keep)

    def prune(self, keep: int) -> None:
        while len(self._names) > keep:
            self._files.discard(self._names.pop(0))

    def load_at(self, round: int) -> State | None:
        """The state of just that round, if it is intact. Later ones are of rounds that will be trained again."""
        while self._names and _round(self._names[-1]) > round:
            self._files.discard(self._names.pop())
        if not self._names or _round(name := self._names[-1]) != round:
            return None
        return _decode(name, self._files.read(name))


class SavedStates:
    """A trial's checkpoints and, in files beside them, what its records had gathered at each."""

    def __init__(self, run: Run, *, is_new: bool) -> None:
        self._states, self._records = Checkpoints(run, is_new=is_new), Checkpoints(run, is_new=is_new, folder="records")

    def load(self, say: Callable[[str], None]) -> State | None:
        state = self._states.load(say)
        records = self._records.load_at(int(state["round"]) if state else 0)
        return state and state | (records or {})

    def save(self, round: int, state: State) -> None:
        # Records are written first and dropped last, so that no checkpoint lacks its own.
        records = {name: tensor for name, tensor in state.items() if name.startswith(PREFIX)}
        self._records.save(round, records, keep=_KEPT + 1)
        self._states.save(round, {name: tensor for name, tensor in state.items() if name not in records})
        self._records.prune(_KEPT)

    def prune(self, keep: int) -> None:
        self._states.prune(keep)
        self._records.prune(keep)


def latest_state(files: Artifacts, round: int | None = None) -> State | None:
    """The latest that is intact, or that of `round`, with its records. Unlike a resume, this removes nothing."""
    names = [name for name in filter(_NAME.fullmatch, files.names("checkpoints")) if round in (None, _round(name))]
    for name in sorted(names, key=_round, reverse=True):
        if (state := _decode(name, files.read(name))) is not None:
            beside = [each for each in filter(_NAME.fullmatch, files.names("records")) if _round(each) == _round(name)]
            records = _decode(beside[0], files.read(beside[0])) if beside else None
            return state | (records or {})
    return None


def _round(name: str) -> int:
    return int(name.split("-")[1])


def _decode(name: str, content: bytes) -> State | None:
    try:
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        version = int(header["__metadata__"]["format_version"])
        if version > FORMAT_VERSION:
            raise NewerFormat(
                f"{name} has format version {version}, and this monna reads up to {FORMAT_VERSION}. "
                "Upgrade monna, or delete the run to train it afresh. The file is untouched."
            )
        state = safetensors.torch.load(content)
    except (ValueError, KeyError, TypeError, SafetensorError):
        return None
    return state if name.endswith(f"-{_checksum(state)}.safetensors") else None


def _checksum(state: State) -> str:
    checksum = 0
    for key, tensor in sorted(state.items()):
        checksum = zlib.crc32(f"{key} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
