"""A script's global random generators. Their positions count in ids, so monna puts them back there."""

import copy
import random
from typing import Any

import numpy as np
import torch

GENERATORS = (np.random.BitGenerator, np.random.RandomState, random.Random, torch.Generator)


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
            case torch.Generator():
                self._generator.set_state(self._copy.get_state())
