"""Noticing a component that remembers in its attributes, which no checkpoint holds."""

import random
from collections import deque
from collections.abc import Collection, Mapping

import numpy as np
import torch
from torch import Tensor

from monna.torch_internals import edits_of


class Attributes:
    """Those of a component and of its classes, as they are now.

    The `exempt` ones may change, and tensors whose ids are `kept` may do so in place.
    """

    def __init__(self, component: object, exempt: Collection[str] = (), kept: Collection[int] = ()) -> None:
        self._component, self._exempt, self._kept = component, exempt, kept
        self._classes = type(component).__mro__[:-1]
        self._fingerprints = self._current()

    def changed(self) -> list[str]:
        now, then = self._current(), self._fingerprints
        return sorted(name for name in now.keys() | then.keys() if now.get(name) != then.get(name))

    def _current(self) -> dict[str, object]:
        values = {name: value for each in (*self._classes[::-1], self._component) for name, value in vars(each).items()}
        return {name: self._fingerprint(value) for name, value in values.items() if self._is_watched(name)}

    def _is_watched(self, name: str) -> bool:
        return not (name.startswith(("__", "scratch")) or name in self._exempt)

    def _fingerprint(self, value: object) -> object:
        """Changes when the value is replaced, grows, is written to in place, or is drawn from."""
        match value:
            case Tensor():
                return id(value), id(value) in self._kept or edits_of(value)
            case torch.nn.Module():
                return self._fingerprint(value.state_dict(keep_vars=True))
            case np.ndarray():
                return value.tobytes()
            case Mapping():
                return [(key, self._fingerprint(item)) for key, item in value.items()]
            case list() | tuple() | set() | deque():
                return [self._fingerprint(item) for item in value]
            case np.random.Generator():
                return self._fingerprint(value.bit_generator.state)
            case np.random.RandomState():
                return self._fingerprint(value.get_state())
            case torch.Generator():
                return value.get_state().numpy().tobytes()
            case random.Random():
                return value.getstate()
            case bool() | int() | float() | str():
                return repr(value)
        return id(value)
