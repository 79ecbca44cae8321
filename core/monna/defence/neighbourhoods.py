"""Serving a sparse graph a few receivers at a time, so that no distance is taken between nodes far apart."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from monna.channel.transit import Transit
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.pool import Pool
from monna.ops import on_device

# One pool of this many vectors costs less than gathering several smaller ones.
_ONE_POOL = 64
# A pool's cost for each receiver grows with its size, and the interpreter's shrinks.
_POOL = 16


@dataclass(frozen=True)
class Neighbourhood:
    """Some receivers' `inboxes`, whose pool has just the rows that they hold: first the `honest` ones."""

    inboxes: list[BatchedInbox]
    honest: int
    pivots: np.ndarray


def is_sparse(transit: Transit) -> bool:
    senders = len(transit.honest) + len(transit.attackers)
    return senders > _ONE_POOL and senders * len(transit.pivots) > 2 * sum(group.held.size for group in transit.groups)


class Neighbourhoods:
    """They share one buffer, which stays in the cache. So each is void once the next is made."""

    def __init__(self, transit: Transit) -> None:
        self._transit, self._gathered = transit, transit.empty(0)
        self._group, self._member = np.empty((2, len(transit.pivots)), dtype=int)
        self.is_exposed = np.empty(len(transit.pivots), dtype=bool)
        """Which receivers hear an attacker."""
        for place, group in enumerate(transit.groups):
            self._group[group.receivers], self._member[group.receivers] = place, np.arange(len(group.receivers))
            self.is_exposed[group.receivers] = (group.held >= transit.first_attacker).any(1)

    def __iter__(self) -> Iterator[tuple[slice, Neighbourhood]]:
        for receivers in self.runs(np.arange(len(self._group))):
            yield slice(receivers[0], receivers[-1] + 1), self.around(receivers)

    def runs(self, receivers: np.ndarray) -> list[np.ndarray]:
        """The receivers cut into runs that hold few vectors between them."""
        if not is_sparse(self._transit):
            return [receivers]
        starts, held = [], set[int]()
        for at, receiver in enumerate(receivers):
            more = self._transit.groups[self._group[receiver]].held[self._member[receiver]].tolist()
            held.update(more)
            if not at or len(held) > max(_POOL, 2 * len(more)):
                starts.append(at)
                held = set(more)
        return np.split(receivers, starts[1:])

    def around(self, receivers: np.ndarray, with_forged_row: bool = False) -> Neighbourhood:
        """`with_forged_row` ends the pool in the attackers' first row, whether or not anybody holds it."""
        transit, groups = self._transit, self._group[receivers]
        members = {place: self._member[receivers[groups == place]] for place in np.unique(groups).tolist()}
        needed = [transit.pivots[receivers], np.full(int(with_forged_row), transit.first_attacker)]
        for place, some in members.items():
            group = transit.groups[place]
            needed.append(transit.rows_of(group.receivers[some], group.held[some]).ravel())
        rows = np.unique(np.concatenate(needed))
        vectors, honest = self._gather(rows), int(rows.searchsorted(transit.first_attacker))
        pool = Pool(vectors, vectors[:honest].mean(0), voters=slice(honest))
        inboxes = [transit.inbox(place, pool, some, rows) for place, some in members.items()]
        return Neighbourhood(inboxes, honest, rows.searchsorted(transit.pivots[receivers]))

    def _gather(self, rows: np.ndarray) -> Tensor:
        source = self._transit.rows
        if rows[-1] == len(rows) - 1:
            return source[: len(rows)]
        if len(self._gathered) < len(rows):
            self._gathered = self._transit.empty(len(rows))
        return torch.index_select(source, 0, on_device(rows, source), out=self._gathered[: len(rows)])
