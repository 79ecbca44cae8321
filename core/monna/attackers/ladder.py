"""The sizes of z that a search tries: a ladder, and two refinements around the best rung.

A *line* is a direction with a sign, and a *place* is a position on the ladder, in rungs. The tensors here are
(1 or receivers, lines, places tried).
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monna.attackers.rehearsal import Rehearsal
from monna.ops import on_device

# In units of the honest spread. Rules that compare distances have their threshold near 1. Those that compare norms or
# clip to a radius have it at any scale, and those that trim saturate far out.
RUNGS = np.log([0.25, 0.5, 0.75, 1.1, 1.6, 2.4, 3.6, 6, 15, 60, 240, 1e3, 4e3, 2e4, 1e5])
# On a graph the unit is the way to a neighbour, and a rule may accept nothing that far away.
GRAPH_RUNGS = np.concatenate([np.log([1e-3, 4e-3, 0.016, 0.06]), RUNGS])
# Of the second and the third pass, in rungs.
COARSE_STEP, FINE_STEP = 1 / 4, 1 / 16
# For a single honest message, which has no spread.
_UNIT_WITHOUT_SPREAD = 1e-3
# A score that grows by more than this factor over the last rung has not levelled off.
_STILL_RISING = 1.5


class Peaks(NamedTuple):
    """Each line keeps its own best, since a coarse pass may rank two similar peaks wrongly."""

    place: Tensor
    score: Tensor
    is_rising: Tensor
    """Whether the score still grows at the ladder's end."""


class Found(NamedTuple):
    """For all receivers together, or for each: the best direction's number and its z."""

    line: Tensor
    z: Tensor
    is_at_limit: Tensor
    """Whether that is the ladder's end, with the score still growing."""


class Ladder:
    """`spreads` (1 or receivers, directions) are the units of the `rungs`."""

    def __init__(self, rungs: np.ndarray, spreads: Tensor, signs: np.ndarray) -> None:
        self._rungs, self._spreads, self._signs, self.top = rungs, spreads, signs, len(rungs) - 1
        units = torch.where(spreads > 0, spreads, _UNIT_WITHOUT_SPREAD)
        self._units = (on_device(signs, units)[:, None] * units[:, None]).view(len(units), -1, 1)
        self._directions = np.tile(np.arange(spreads.shape[1]), len(signs))

    def of_receivers(self, places: np.ndarray) -> "Ladder":
        spreads = self._spreads
        return self if len(spreads) == 1 else Ladder(self._rungs, spreads[on_device(places, spreads)], self._signs)

    def peaks(self, rehearsal: Rehearsal, draws: range) -> Peaks:
        places = self.on_each_line(np.arange(self.top + 1.0), rehearsal)
        at_rungs = rehearsal.scores(*self.candidates(places), draws).reshape(places.shape)
        place, score = best_of(places, at_rungs)
        for step in (COARSE_STEP, FINE_STEP):
            places = around(place, step)
            scores = rehearsal.scores(*self.candidates(places), draws).reshape(places.shape)
            place, score = best_of(torch.cat([place, places], 2), torch.cat([score, scores], 2))
        return Peaks(place, score, at_rungs[..., -1:] > _STILL_RISING * at_rungs[..., -2:-1].abs())

    def found(self, peaks: Peaks) -> Found:
        """The highest of the lines' peaks."""
        best, is_at_limit = peaks.score.argmax(1, keepdim=True), (peaks.place > self.top - 1) & peaks.is_rising
        z, is_at_limit = (each.take_along_dim(best, 1)[:, 0, 0] for each in (self._z_at(peaks.place), is_at_limit))
        return Found(best[:, 0, 0] % self._spreads.shape[1], z, is_at_limit)

    def on_each_line(self, places: np.ndarray, rehearsal: Rehearsal) -> Tensor:
        rows = len(rehearsal.scene.receivers) if rehearsal.scene.is_apart else 1
        return on_device(places, self._units).expand(rows, len(self._directions), -1)

    def candidates(self, places: Tensor) -> tuple[Tensor, np.ndarray]:
        """As a `Rehearsal` takes them."""
        return self._z_at(places).flatten(1), self._directions.repeat(places.shape[2])

    def _z_at(self, places: Tensor) -> Tensor:
        """Geometric between the rungs, and below the first."""
        rungs, places = on_device(self._rungs, places), places.clamp(max=self.top)
        below = places.floor().clamp(0, self.top - 1).long()
        return self._units * rungs.take(below).lerp(rungs.take(below + 1), places - below).exp()


def around(place: Tensor, step: float) -> Tensor:
    return place + on_device(step * np.array([-3, -2, -1, 1, 2, 3]), place)


def best_of(places: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    score, index = scores.max(-1, keepdim=True)
    return places.gather(-1, index), score
