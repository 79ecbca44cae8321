"""The search for the z at which the forged vector μ + z u moves the receivers' mean aggregate furthest from μ.

Every candidate z becomes one more row of the pool, and every (candidate, receiver) pair one more receiver, so a single
call of the real defence scores them all. The geometry of all candidates follows from one Gram matrix.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from monna import ops
from monna.exchange.batched_inbox import BatchedInbox
from monna.exchange.defence import Defence
from monna.exchange.pool import Pool
from monna.ops import on_device

# In units of the honest spread. Rules that compare distances have their threshold near 1. Those that compare norms or
# clip to a radius have it at any scale, and those that trim saturate far out.
_LADDER = np.log([0.25, 0.5, 0.75, 1.1, 1.6, 2.4, 3.6, 6, 15, 60, 240, 1e3, 4e3, 2e4, 1e5])
# Steps around the best place so far, in rungs, for the second and the third pass.
_REFINEMENTS = [np.array([-3, -2, -1, 1, 2, 3]) / parts for parts in (4, 16)]
# For a single honest message, which has no spread.
_UNIT_WITHOUT_SPREAD = 1e-3
_COORDINATES, _LARGEST = 512, 8
_RECEIVERS, _RECEIVERS_AT_FULL_SIZE = 24, 8


class Search:
    """The `inboxes` share a pool, whose last row stands for the one vector that all attackers send."""

    def __init__(self, defence: Defence, inboxes: list[BatchedInbox], mean: Tensor, direction: Tensor) -> None:
        self.defence = defence
        # Attackers know the defence, but not its random draws.
        inboxes = [replace(inbox, key=inbox.key("search")) for inbox in inboxes]
        rng = inboxes[0].key.rng()
        self.inboxes = _some_of(inboxes, _RECEIVERS if defence.sketchable else _RECEIVERS_AT_FULL_SIZE, rng)
        self.vectors, self.mean, self.direction = inboxes[0].pool.vectors[:-1], mean, direction
        self.gram = ops.centred_gram(self.vectors, self.mean, torch.stack([direction, self.mean]))
        self.weights = torch.ones_like(direction)
        if defence.sketchable and (d := len(direction)) > _COORDINATES:
            # The direction's largest entries always count, since a sparse one would slip through a random sample.
            largest = ops.largest(direction[None], _LARGEST)[0]
            drawn = on_device(np.sort(rng.choice(d, _COORDINATES - _LARGEST, replace=False)), direction)
            stand_for = (drawn[:, None] != largest).all(1) * (d / len(drawn))
            sample, self.weights = torch.cat([largest, drawn]), pad(stand_for, (_LARGEST, 0), value=1)
            self.vectors = self.vectors.index_select(1, sample)
            self.mean, self.direction = self.mean[sample], direction[sample]

    def best(self, honest: slice, either_sign: bool) -> Tensor:
        """The z, as a tensor on the device. `honest` are the rows whose spread sets the scale."""
        lengths = self.gram.diagonal()
        unit = (lengths[honest].mean() / lengths[-2]).sqrt().nan_to_num(0, 0, 0)
        unit = torch.where(unit > 0, unit, _UNIT_WITHOUT_SPREAD)
        # Each sign keeps its own best, since a coarse pass may rank two similar peaks wrongly.
        units = unit * on_device(np.array([[1.0], [-1.0]] if either_sign else [[1.0]]), unit)
        places = on_device(np.arange(len(_LADDER), dtype=float), unit).expand(len(units), -1)
        place, score = _best_of(places, self._scores(units * _size_at(places)))
        for steps in _REFINEMENTS:
            places = place + on_device(steps, place)
            scores = self._scores(units * _size_at(places))
            place, score = _best_of(torch.cat([place, places], 1), torch.cat([score, scores], 1))
        return _best_of((units * _size_at(place)).T, score.T)[0][0, 0]

    def _scores(self, candidates: Tensor) -> Tensor:
        z, m = candidates.flatten(), len(self.vectors)
        count = len(z)
        forged = torch.addr(self.mean, z.to(self.mean.dtype), self.direction)
        rows = on_device(np.r_[np.arange(m), np.full(count, m), m + 1], z)
        factors = torch.cat([z.new_ones(m), z, z.new_ones(1)])
        gram = self.gram[rows][:, rows] * (factors[:, None] * factors)
        vectors = torch.cat([self.vectors, forged])
        pool = Pool(vectors, self.mean, gram if self.defence.sketchable else None)

        results = [self.defence(_for_each_candidate(inbox, pool, m)) for inbox in self.inboxes]
        mixtures = [each.coefficients for each in results if each.values is None and each.coefficients is not None]
        if len(mixtures) == len(results):
            mean = _mean_over_receivers(mixtures, count)
            offset = torch.cat([mean, mean.sum(1, keepdim=True) - 1], 1)
            scores = ((offset @ pool.gram) * offset).sum(1)
        else:
            offset = _mean_over_receivers([each.written_out() - self.mean for each in results], count)
            scores = offset.double().square() @ self.weights.double()
        return scores.nan_to_num(0).view(candidates.shape)


def _some_of(inboxes: list[BatchedInbox], most: int, rng: np.random.Generator) -> list[BatchedInbox]:
    """At most that many of their receivers."""
    ends = np.cumsum([inbox.r for inbox in inboxes])
    if ends[-1] <= most:
        return inboxes
    drawn = rng.choice(ends[-1], most, replace=False)
    owners = np.searchsorted(ends, drawn, side="right")
    return [inboxes[at].of_receivers(drawn[owners == at] - (ends[at] - inboxes[at].r)) for at in np.unique(owners)]


def _for_each_candidate(inbox: BatchedInbox, pool: Pool, first: int) -> BatchedInbox:
    """The receivers once for each of the pool's rows from `first` on, with that row as the forged vector."""
    count = len(pool.vectors) - first
    copies = inbox.of_receivers(np.tile(np.arange(inbox.r), count))
    shift = on_device(np.repeat(np.arange(count), inbox.r), pool.vectors)[:, None]
    tried = replace(copies, pool=pool, received=copies.received + shift * (copies.received == first), blend=None)
    return tried if copies.blend is None else tried.scaled(copies.blend.sum(2))


def _mean_over_receivers(parts: list[Tensor], candidates: int) -> Tensor:
    by_candidate = [part.view(candidates, -1, part.shape[1]) for part in parts]
    return (by_candidate[0] if len(parts) == 1 else torch.cat(by_candidate, 1)).mean(1)


def _best_of(candidates: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    score, index = scores.max(1, keepdim=True)
    return candidates.gather(1, index), score


def _size_at(places: Tensor) -> Tensor:
    """Geometric between the ladder's rungs, and below the first."""
    ladder, places = on_device(_LADDER, places), places.clamp(max=len(_LADDER) - 1)
    rung = places.floor().clamp(0, len(_LADDER) - 2).long()
    return ladder[rung].lerp(ladder[rung + 1], places - rung).exp()
