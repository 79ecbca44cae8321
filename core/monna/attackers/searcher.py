"""On which receivers a search is rehearsed: a sample of them for one z, or all of them for a z each."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from monna.attackers.rehearsal import MOST_RECEIVERS, Harm, Opponent, Rehearsal
from monna.attackers.search import Found, Search
from monna.channel.transit import Transit
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.neighbourhoods import Neighbourhoods
from monna.defence.pool import Pool
from monna.logbook import log
from monna.ops import on_device


class Searcher:
    def __init__(self, transit: Transit, mean: Tensor, opponent: Opponent) -> None:
        # One row stands for whatever the attackers send.
        self._transit = replace(transit, rows=transit.rows[: transit.first_attacker + 1], strides=(0, 0))
        self._mean, self._opponent = mean, opponent
        self._neighbourhoods = Neighbourhoods(self._transit) if transit.graph else None

    @torch.no_grad()
    def for_all(self, directions: Tensor, harm: Harm | None, either_sign: bool) -> Found:
        receivers = None
        if self._neighbourhoods:
            exposed = self._exposed(self._neighbourhoods)
            receivers = np.sort(self._transit.key("rehearsed").rng().permutation(exposed)[:MOST_RECEIVERS])
        rehearsal, honest = self._rehearsal(receivers, directions, harm)
        found = Search(rehearsal).best(honest, either_sign)
        if harm:
            log("search_at_limit", found.is_at_limit)
        return found

    @torch.no_grad()
    def for_each(self, directions: Tensor, harm: Harm, either_sign: bool) -> Found:
        """A row for each receiver."""
        count = len(self._transit.pivots)
        if self._neighbourhoods:
            runs = self._neighbourhoods.runs(self._exposed(self._neighbourhoods))
        else:
            runs = [np.arange(count)]
        turns = [turn for run in runs for turn in np.array_split(run, -(-len(run) // MOST_RECEIVERS))]
        parts, rehearsed = [], []
        for turn in turns:
            rehearsal, honest = self._rehearsal(turn, directions, harm)
            parts.append(Search(rehearsal, each=True).best(honest, either_sign))
            rehearsed.append(rehearsal.receivers)
        found = Found(*map(torch.cat, zip(*parts, strict=True)))
        log("search_at_limit", found.is_at_limit)
        # A receiver that hears no attacker gets the first row, which never reaches it.
        rows = np.zeros(count, dtype=int)
        rows[np.concatenate(rehearsed)] = np.arange(len(found.z))
        return Found(*(column[on_device(rows, column)] for column in found))

    def _rehearsal(
        self, receivers: np.ndarray | None, directions: Tensor, harm: Harm | None
    ) -> tuple[Rehearsal, slice]:
        """And the rows of its pool whose spread sets the scale."""
        if self._neighbourhoods and receivers is not None:
            near = self._neighbourhoods.around(receivers, with_forged_row=True)
            inboxes, honest = near.inboxes, slice(near.honest)
        else:
            inboxes, honest = self._transit.inboxes(Pool(self._transit.rows)), self._transit.visible
            if receivers is not None:
                inboxes = _only(inboxes, receivers)
        return Rehearsal(self._opponent, inboxes, self._mean, directions, harm), honest

    @staticmethod
    def _exposed(neighbourhoods: Neighbourhoods) -> np.ndarray:
        """If all the attackers' links have failed, any receiver will do."""
        return np.flatnonzero(neighbourhoods.is_exposed) if neighbourhoods.is_exposed.any() else np.zeros(1, dtype=int)


def _only(inboxes: list[BatchedInbox], receivers: np.ndarray) -> list[BatchedInbox]:
    places = [np.flatnonzero(np.isin(inbox.receivers, receivers)) for inbox in inboxes]
    return [inbox.of_receivers(some) for inbox, some in zip(inboxes, places, strict=True) if len(some)]
