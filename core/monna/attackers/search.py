"""The search for the best z along some directions: a ladder of sizes, and two refinements around the best rung."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monna.attackers.rehearsal import MOST_RECEIVERS, Harm, Opponent, Rehearsal
from monna.channel.buffer import Buffer
from monna.channel.turn import Turn
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.inboxes import Inboxes
from monna.logbook import log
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
    """Chooses the receivers and the sizes to try. A `Rehearsal` scores them."""

    def __init__(
        self, sent: Buffer, turn: Turn, opponent: Opponent, directions: Tensor, harm: Harm | None, either_sign: bool
    ) -> None:
        assert sent.mean is not None
        self._turn, self._inboxes, self._mean = turn, Inboxes(sent.with_one_forged_row(), turn), sent.mean
        self._opponent, self._directions, self._harm = opponent, directions, harm
        self._signs = np.array([1.0, -1.0] if either_sign else [1.0])
        self._ladder = _GRAPH_LADDER if turn.delivery.graph else _LADDER

    def for_all(self) -> Found:
        """One z, rehearsed on a sample of the receivers."""
        receivers = None
        if self._turn.delivery.graph:
            receivers = np.sort(self._turn.key("rehearsed").rng().permutation(self._exposed())[:MOST_RECEIVERS])
        with torch.no_grad():
            rehearsal = self._rehearsal(receivers)
            found = self._best(rehearsal, rehearsal.draws_needed(), for_each=False)
        if self._harm:
            log("search_at_limit", found.is_at_limit)
        return found

    def for_each(self) -> Found:
        """A z for each receiver."""
        count = self._turn.delivery.receivers
        runs = self._inboxes.runs(self._exposed()) if self._turn.delivery.graph else [np.arange(count)]
        parts, rehearsed = [], []
        with torch.no_grad():
            for run in runs:
                for receivers in np.array_split(run, -(-len(run) // MOST_RECEIVERS)):
                    rehearsal = self._rehearsal(receivers)
                    parts.append(self._best(rehearsal, rehearsal.draws_needed(), for_each=True))
                    rehearsed.append(rehearsal.receivers)
        found = Found(*map(torch.cat, zip(*parts, strict=True)))
        log("search_at_limit", found.is_at_limit)
        # A receiver that hears no attacker gets the first row, which never reaches it.
        rows = np.zeros(count, dtype=int)
        rows[np.concatenate(rehearsed)] = np.arange(len(found.z))
        return Found(*(column[on_device(rows, column)] for column in found))

    def _exposed(self) -> np.ndarray:
        """If all the attackers' links have failed, any receiver will do."""
        exposed = self._turn.delivery.exposed_receivers()
        return exposed if len(exposed) else np.zeros(1, dtype=int)

    def _rehearsal(self, receivers: np.ndarray | None) -> Rehearsal:
        if self._turn.delivery.graph and receivers is not None:
            near = self._inboxes.around(receivers, with_forged_row=True)
            inboxes = near.inboxes
        else:
            near = self._inboxes.together()
            inboxes = near.inboxes if receivers is None else _only(near.inboxes, receivers)
        return Rehearsal(self._opponent, inboxes, near.honest, self._mean, self._directions, self._harm)

    def _best(self, rehearsal: Rehearsal, draws: range, for_each: bool) -> Found:
        """The tensors here are (1 or receivers, lines, sizes tried). A line is a direction with a sign."""
        spreads = rehearsal.spreads()
        units = torch.where(spreads > 0, spreads, _UNIT_WITHOUT_SPREAD)
        units = (on_device(self._signs, units)[:, None] * units[:, None]).view(len(units), -1, 1)
        # Each line keeps its own best, since a coarse pass may rank two similar peaks wrongly.
        lines = np.tile(np.arange(spreads.shape[1]), len(self._signs))

        def by_line(scores: Tensor, z: Tensor) -> Tensor:
            return (scores if for_each else scores.mean(0)).reshape(z.shape)

        rungs = on_device(np.arange(len(self._ladder), dtype=float), units)
        places = rungs.expand(len(rehearsal.receivers) if for_each else 1, len(lines), -1)
        z = units * self._size_at(places)
        ladder = by_line(rehearsal.scores(z.flatten(1), lines.repeat(z.shape[2]), draws), z)
        place, score = _best_of(places, ladder)
        for steps in _REFINEMENTS:
            places = place + on_device(steps, place)
            z = units * self._size_at(places)
            scores = by_line(rehearsal.scores(z.flatten(1), lines.repeat(z.shape[2]), draws), z)
            place, score = _best_of(torch.cat([place, places], 2), torch.cat([score, scores], 2))

        z, best = units * self._size_at(place), score.argmax(1, keepdim=True)
        z, place, before, last = torch.cat([z, place, ladder[..., -2:]], 2).take_along_dim(best, 1)[:, 0].unbind(1)
        is_at_limit = (place > len(self._ladder) - 2) & (last > _STILL_RISING * before.abs())
        return Found(best[:, 0, 0] % spreads.shape[1], z, is_at_limit)

    def _size_at(self, places: Tensor) -> Tensor:
        """Geometric between the ladder's rungs, and below the first."""
        ladder, places = on_device(self._ladder, places), places.clamp(max=len(self._ladder) - 1)
        rung = places.floor().clamp(0, len(ladder) - 2).long()
        return ladder.take(rung).lerp(ladder.take(rung + 1), places - rung).exp()


def _best_of(candidates: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    score, index = scores.max(-1, keepdim=True)
    return candidates.gather(-1, index), score


def _only(inboxes: list[BatchedInbox], receivers: np.ndarray) -> list[BatchedInbox]:
    places = [np.flatnonzero(np.isin(inbox.receivers, receivers)) for inbox in inboxes]
    return [inbox.of_receivers(some) for inbox, some in zip(inboxes, places, strict=True) if len(some)]
