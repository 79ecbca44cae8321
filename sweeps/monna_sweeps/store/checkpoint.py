"""A simulation's state as a safetensors file among its run's artifacts. Only this file of `store` needs torch."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable

import safetensors.torch
import torch
from safetensors import SafetensorError

from monna.records.records import PREFIX
from monna_sweeps.store.artifacts import Artifacts
from monna_sweeps.store.run import Run

FORMAT_VERSION = 1

_KEPT = 2
_NAME = re.compile(r"\w+/round-\d+-[0-9a-f]{8}\.safetensors")

State = dict[str, torch.Tensor]


class NewerFormat(Exception):
    """A checkpoint is of a newer monna. Training afresh would destroy what that one can still resume."""


class Checkpoints:
    """A trial's states and, in files beside them, what its records had gathered at each.

    A running trial keeps two, so that a damaged one costs one interval and not the whole trial.
    """

    def __init__(self, run: Run, *, is_new: bool) -> None:
        self._states = _Folder(run.files, "checkpoints", is_new=is_new)
        self._records = _Folder(run.files, "records", is_new=is_new)

    def load(self, say: Callable[[str], None]) -> State | None:
        """The latest state that is intact, to resume from. What is damaged or later than that is discarded."""
        names, state = self._states.names, None
        while names and (state := self._states.read(names[-1])) is None:
            damaged = self._states.discard_last()
            say(f"{damaged} is damaged; going back to {names[-1] if names else 'round 0'}.")
        round = int(state["round"]) if state else 0
        while self._records.names and _round(self._records.names[-1]) > round:
            self._records.discard_last()
        if state is None:
            return None
        return state | self._records.at(round)

    def save(self, round: int, state: State) -> None:
        records = {name: tensor for name, tensor in state.items() if name.startswith(PREFIX)}
        # Records are written first and dropped last, so that no checkpoint lacks its own.
        self._records.write(round, records)
        self._states.write(round, {name: tensor for name, tensor in state.items() if name not in records})
        self.prune(_KEPT)

    def prune(self, keep: int) -> None:
        self._states.prune(keep)
        self._records.prune(keep)


def latest_state(files: Artifacts, round: int | None = None) -> State | None:
    """The latest state that is intact, or that of `round`, with its records. Unlike a resume, this removes nothing."""
    states = _Folder(files, "checkpoints")
    for name in reversed(states.names):
        if round in (None, _round(name)) and (state := states.read(name)) is not None:
            return state | _Folder(files, "records").at(_round(name))
    return None


class _Folder:
    """A run's safetensors files in one folder, in the order of rounds. `is_new` saves asking for them."""

    def __init__(self, files: Artifacts, folder: str, *, is_new: bool = False) -> None:
        self._files, self._folder = files, folder
        self.names = [] if is_new else sorted(filter(_NAME.fullmatch, files.names(folder)), key=_round)

    def read(self, name: str) -> State | None:
        """None if the file is damaged."""
        return _decode(name, self._files.read(name))

    def at(self, round: int) -> State:
        """The tensors of that round. There are none if their file is missing or damaged."""
        names = [name for name in self.names if _round(name) == round]
        return (self.read(names[-1]) or {}) if names else {}

    def write(self, round: int, state: State) -> None:
        state = {key: tensor.cpu() for key, tensor in state.items()}
        # The checksum is in the name because safetensors writes several metadata keys in random order,
        # and equal states should be equal files.
        name = f"{self._folder}/round-{round:08d}-{_checksum(state)}.safetensors"
        if name not in self.names:
            self._files.write(name, safetensors.torch.save(state, {"format_version": str(FORMAT_VERSION)}))
            self.names.append(name)

    def discard_last(self) -> str:
        name = self.names.pop()
        self._files.discard(name)
        return name

    def prune(self, keep: int) -> None:
        while len(self.names) > keep:
            self._files.discard(self.names.pop(0))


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
