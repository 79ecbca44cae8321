"""Giving each trial on a worker what the script had set in modules, and its generators as they stood."""

import pkgutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack

from monna.usercode.fingerprint import Fingerprint, ModuleValues
from monna.usercode.generators import Position


class ScriptState:
    def __init__(self, module_values: Mapping[str, ModuleValues], positions: Sequence[Position]) -> None:
        """`module_values` has what each of the script's components reads, under the digest of its source."""
        self._module_values = module_values
        self._positions = positions
        self._undo = ExitStack()

    def begin_trial(self, covered: Collection[str]) -> None:
        """Set just the values that the sources with the digests `covered` read. Nothing is left of an earlier trial."""
        self.undo()
        for position in self._positions:
            position.restore()
        wanted: ModuleValues = {}
        for digest in sorted(covered):
            wanted |= self._module_values.get(digest, {})
        # Code comes last, since its fingerprint includes the values that it reads.
        for (owner, name), value in sorted(wanted.items(), key=lambda item: callable(item[1])):
            self._set(pkgutil.resolve_name(owner), name, value)

    def undo(self) -> None:
        """Give the modules back the values that their texts made."""
        self._undo.close()

    def _set(self, owner: object, name: str, value: object) -> None:
        present = vars(owner)
        if name not in present:
            self._undo.callback(delattr, owner, name)
            setattr(owner, name, value)
        elif Fingerprint(present[name]).digest != Fingerprint(value).digest:
            self._undo.callback(setattr, owner, name, present[name])
            setattr(owner, name, value)
