"""A script's global random generators. Their positions count in ids, so monna puts them back there."""

import copy
import random
from typing import Any

import numpy as np

from monna.usercode.values import is_torch_s


def is_generator(value: Any) -> bool:
    others = (np.random.BitGenerator, np.random.RandomState, random.Random)
    return isinstance(value, others) or is_torch_s(value, "Generator")


class Position:
    """Where a generator stands now."""

    def __init__(self, generator: Any) -> None:
        self._generator, self._copy = generator, copy.deepcopy(generator)

    def restore(self) -> None:
        match self._generator:
            case np.random.BitGenerator():
                self._generator.state = self._copy.state
            case np.random.RandomState():
                self._generator.set_state(self._copy.get_state(legacy=False))
            case random.Random():
                self._generator.setstate(self._copy.getstate())
            case _:  # torch's
                self._generator.set_state(self._copy.get_state())
