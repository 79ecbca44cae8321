"""Which coordinates a search shows to the defence, and which it scores the aggregates on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from monna import ops

_SKETCHED, _LARGEST = 512, 8


@dataclass(frozen=True)
class Coordinates:
    """The defence is shown those in `sample`, or else all. The first of these are scored, one for each weight."""

    weights: Tensor
    """How many real coordinates each stands for."""
    sample: Tensor | None = None

    @classmethod
    def all_of(cls, vector: Tensor) -> "Coordinates":
        return cls(vector.new_ones(1).expand(len(vector)))

    @classmethod
    def of_sketch(cls, directions: Tensor, rng: np.random.Generator) -> "Coordinates":
        """A direction's largest entries always count, since a sparse one would slip through a random sample."""
        if (d := directions.shape[1]) <= _SKETCHED:
            return cls.all_of(directions[0])
        largest = ops.largest(directions if len(directions) == 1 else directions.abs().amax(0)[None], _LARGEST)[0]
        drawn = ops.on_device(np.sort(rng.choice(d, _SKETCHED - _LARGEST, replace=False)), directions)
        weights = (drawn[:, None] != largest).all(1) * (d / len(drawn))
        return cls(pad(weights, (_LARGEST, 0), value=1), torch.cat([largest, drawn]))

    def shown(self, rows: Tensor) -> Tensor:
        return rows if self.sample is None else rows.index_select(-1, self.sample)

    def scored(self, shown: Tensor) -> Tensor:
        return shown[..., : len(self.weights)]
