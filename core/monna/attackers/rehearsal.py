"""Scoring many forged vectors on the defence.

Every candidate becomes one more row of the pool, and every (candidate, receiver) pair one more receiver, so a single
call of the defence scores them all.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from monna.attackers.candidates import Candidates
from monna.attackers.coordinates import Coordinates
from monna.attackers.scene import Scene
from monna.defence.batched_inbox import BatchedInbox, about_centre
from monna.defence.mixture import Mixture
from monna.defence.pool import Pool
from monna.ops import is_free_to_read, on_device

# Candidates that must be written out whole are tried in portions of about this many numbers.
_WHOLE_ELEMENTS = 1 << 21
_ONE_DRAW, _DRAWS = range(1), range(4)


class Rehearsal:
    """Its methods take candidates as z (1 or receivers, count), whose column i lies along the direction `lines[i]`."""

    def __init__(self, scene: Scene, coordinates: Coordinates | None = None) -> None:
        self.scene, self._defence = scene, scene.opponent.defence
        self._coordinates = coordinates or Coordinates.all_of(scene.mean)
        self._candidates = Candidates(scene, self._coordinates)

    def of_receivers(self, places: np.ndarray) -> "Rehearsal":
        other = Rehearsal(self.scene.of_receivers(places), self._coordinates)
        other._defence = self._defence
        return other

    def vmapped(self) -> "Rehearsal":
        """The same, with a rule that serves one receiver run for many at once if it can be."""
        other = copy(self)
        other._defence = self._defence.vmapped()
        return other

    def spreads(self) -> Tensor:
        """(1 or receivers, directions): the z at which a step is as long as the honest messages' spread."""
        return self._candidates.spreads(self.scene.honest)

    def draws_needed(self) -> range:
        """Several, for a random defence. One that is not pure need not say so, where two tries can be compared."""
        defence = self._defence
        if not self.scene.opponent.averages_draws:
            return _ONE_DRAW
        if defence.says_random:
            return _DRAWS
        if defence.is_pure or not is_free_to_read(self.scene.mean):
            return _ONE_DRAW
        z, line = self._candidates.spreads(slice(len(self._candidates.vectors)))[:, :1], np.zeros(1, dtype=int)
        first = self.scores(z, line, [0])
        return _ONE_DRAW if defence.has_drawn_nothing() or torch.equal(first, self.scores(z, line, [1])) else _DRAWS

    def scores(self, z: Tensor, lines: np.ndarray, draws: Sequence[int]) -> Tensor:
        """(1 or receivers, count), averaged over these draws of the defence's random numbers."""
        parts = []
        for pool, slopes, count in self._portions(z, lines):
            total = z.new_zeros(())
            for draw in draws:
                results = list(map(self._defence, self._inboxes(pool, count, draw)))
                total = total + (
                    self._rises(results, slopes, count) if self.scene.harm else self._distances(results, count)
                )
            parts.append((total / len(draws)).nan_to_num(0))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def offsets(self, z: Tensor, lines: np.ndarray) -> Tensor:
        """(count, receivers, coordinates): the aggregates less the honest mean, in one draw."""
        parts = [
            _by_candidate([self._defence(inbox).written_out() for inbox in self._inboxes(pool, count, 0)], count)
            for pool, _, count in self._portions(z, lines)
        ]
        return torch.cat(parts).sub_(self._candidates.mean)

    def _portions(self, z: Tensor, lines: np.ndarray) -> Iterator[tuple[Pool, Tensor, int]]:
        """For some columns of z at a time, what `Candidates.pool` gives, and how many they are."""
        scene, size = self.scene, len(lines)
        if scene.is_apart:
            z = z.expand(len(scene.receivers), -1)
        if scene.opponent.preview or not self._defence.is_sketchable:
            size = max(1, _WHOLE_ELEMENTS // (len(scene.receivers) * len(scene.mean)))
        for start in range(0, len(lines), size):
            some = slice(start, start + size)
            yield *self._candidates.pool(z[:, some], lines[some]), len(lines[some])

    def _inboxes(self, pool: Pool, count: int, draw: int) -> Iterator[BatchedInbox]:
        """With each receiver once for each of the `count` candidates that end the pool."""
        scene, first = self.scene, 0
        for inbox in scene.inboxes:
            # Receivers that are attacked apart have candidates of their own.
            places = first + np.arange(inbox.r) if scene.is_apart else np.zeros(inbox.r, dtype=int)
            rows = len(self._candidates.vectors) + places[None] * count + np.arange(count)[:, None]
            drawn = replace(inbox, key=inbox.key(draw)) if draw else inbox
            yield _for_each_candidate(drawn, pool, len(scene.vectors), rows)
            first += inbox.r

    def _distances(self, results: list[Mixture], count: int) -> Tensor:
        """On a graph, a few receivers may lie far from the mean anyway, so it is their moves that are averaged."""
        pool, pivots, coordinates = results[0].pool, self.scene.pivots, self._coordinates
        mixtures = [each.coefficients for each in results if each.values is None and each.coefficients is not None]
        if len(mixtures) == len(results):
            offset = about_centre(_by_candidate(mixtures, count).mean(1))
            if self.scene.is_on_graph:
                offset[:, pivots] -= 1 / len(pivots)
            return ((offset @ pool.gram) * offset).sum(1)[None]
        origin = pool.vectors[pivots].mean(0) if self.scene.is_on_graph else self._candidates.mean
        offset = _by_candidate([each.written_out().sub_(origin) for each in results], count).mean(1)
        return (coordinates.scored(offset).double().square() @ coordinates.weights.double())[None]

    def _rises(self, results: list[Mixture], slopes: Tensor, count: int) -> Tensor:
        scene, coordinates, rises = self.scene, self._coordinates, []
        for each in results:
            if each.values is None and each.coefficients is not None:
                rises.append(about_centre(each.coefficients) @ slopes.nan_to_num(0, 0, 0))
            else:
                aims = coordinates.scored(coordinates.shown(self._candidates.aims)) * coordinates.weights
                rises.append((coordinates.scored(each.written_out().sub_(self._candidates.mean)) @ aims.T).double())
        along_each = _by_candidate(rises, count)
        by_receiver = (along_each.diagonal(dim1=1, dim2=2) if scene.has_own_lines else along_each[..., 0]).T
        return by_receiver if scene.is_apart else by_receiver.mean(0, keepdim=True)


def _for_each_candidate(inbox: BatchedInbox, pool: Pool, forged: int, rows: np.ndarray) -> BatchedInbox:
    """The receivers once for each candidate, holding its `rows` (candidates, r) in place of the row `forged`."""
    copies = inbox.of_receivers(np.arange(rows.size) % inbox.r)
    received = torch.where(copies.received == forged, on_device(rows.reshape(-1, 1), pool.vectors), copies.received)
    tried = replace(copies, pool=pool, received=received, blend=None)
    return tried if copies.blend is None else tried.scaled(copies.blend.sum(2))


def _by_candidate(parts: list[Tensor], count: int) -> Tensor:
    """(candidates, receivers, ...), from each inbox's rows."""
    shaped = [part.view(count, -1, part.shape[1]) for part in parts]
    return shaped[0] if len(parts) == 1 else torch.cat(shaped, 1)
