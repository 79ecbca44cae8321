"""The search for the best z along some directions: a ladder of sizes, and two refinements around the best rung."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monna.attackers.rehearsal import Rehearsal
from monna.ops import on_device

# In units of the honest spread. Rules that compare distances have their threshold near 1. Those that compare norms or
# clip to a radius have it at any scale, and those that trim saturate far out.
_LADDER = np.log([0.25, 0.5, 0.75, 1.1, 1.6, 2.4, 3.6, 6, 15, 60, 240, 1e3, 4e3, 2e4, 1e5])
# On a graph the unit is the way to a neighbour, and a rule may accept nothing that far away.
_GRAPH_LADDER = np.concatenate([np.log([1e-3, 4e-3, 0.016, 0.06]), _LADDER])
# Steps around the best place so far, in rungs, for the second and the third pass.
_REFINEMENTS = [np.array([-3, -2, -1, 1, 2, 3]) / parts for parts in (4, 16)]
# For a single honest message, which has no spread.
_UNIT_WITHOUT_SPREAD = 1e-3
# A score that grows by more than this factor over the last rung has not levelled off.
_STILL_RISING = 1.5


class Found(NamedTuple):
    """For all receivers together, or for each: the best direction's number and its z."""

    line: Tensor
    z: Tensor
    is_at_limit: Tensor
    """Whether that is the ladder's end, with the score still growing."""


class Search:
    """With `each`, every receiver of the rehearsal gets its own best."""

    def __init__(self, rehearsal: Rehearsal, each: bool = False) -> None:
        self._rehearsal, self._each = rehearsal, each
        self._ladder = _GRAPH_LADDER if rehearsal.is_on_graph else _LADDER

    def best(self, honest: slice, either_sign: bool) -> Found:
        """`honest` are the rows whose spread sets the scale."""
        rehearsal, spreads = self._rehearsal, self._rehearsal.spreads(honest)
        # Each direction and sign keeps its own best, since a coarse pass may rank two similar peaks wrongly.
        signs = [1.0, -1.0] if either_sign else [1.0]
        count = spreads.shape[1]
        lines = np.tile(np.arange(count), len(signs))
        units = torch.where(spreads > 0, spreads, _UNIT_WITHOUT_SPREAD)
        units = (on_device(np.array(signs), units)[:, None] * units[:, None]).view(len(units), -1, 1)

        rungs = on_device(np.arange(len(self._ladder), dtype=float), units)
        places = rungs.expand(len(rehearsal.receivers) if self._each else 1, len(lines), -1)
        ladder = self._scores(units * self._size_at(places), lines)
        place, score = _best_of(places, ladder)
        for steps in _REFINEMENTS:
            places = place + on_device(steps, place)
            scores = self._scores(units * self._size_at(places), lines)
            place, score = _best_of(torch.cat([place, places], 2), torch.cat([score, scores], 2))

        z = units * self._size_at(place)
        best = score.argmax(1, keepdim=True)
        z, place, before, last = torch.cat([z, place, ladder[..., -2:]], 2).take_along_dim(best, 1)[:, 0].unbind(1)
        return Found(best[:, 0, 0] % count, z, (place > len(self._ladder) - 2) & (last > _STILL_RISING * before.abs()))

    def _size_at(self, places: Tensor) -> Tensor:
        """Geometric between the ladder's rungs, and below the first."""
        ladder, places = on_device(self._ladder, places), places.clamp(max=len(self._ladder) - 1)
        rung = places.floor().clamp(0, len(ladder) - 2).long()
        return ladder.take(rung).lerp(ladder.take(rung + 1), places - rung).exp()

    def _scores(self, z: Tensor, lines: np.ndarray) -> Tensor:
        rehearsal, tried = self._rehearsal, z.flatten(1)
        tried = tried.expand(len(rehearsal.receivers), -1) if rehearsal.is_apart else tried
        scores = rehearsal.scores(tried, np.repeat(lines, z.shape[2]))
        return (scores if self._each else scores.mean(0)).reshape(z.shape)


def _best_of(candidates: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    score, index = scores.max(-1, keepdim=True)
    return candidates.gather(-1, index), score
