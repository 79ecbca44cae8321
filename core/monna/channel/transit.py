"""The messages of one exchange as rows of one buffer, and the inboxes that they make."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from monna import backends
from monna.context.context import RoundContext
from monna.defence.batched_inbox import BatchedInbox, Stepping
from monna.defence.pool import Pool
from monna.graph.delivery import Group
from monna.graph.graph import Graph
from monna.keys import Key
from monna.ops import on_device


@dataclass(frozen=True)
class Transit:
    """`rows` holds, in order: `unsent` rows, one for each of the `honest` senders, and the attackers' messages.

    Unsent rows are a server's pivot, or peers' own vectors as they kept them. When no honest node takes part, the
    last `stand_ins` of them are what the attackers would honestly have sent. The groups and `pivots` index the rows,
    as if each attacker had one; `strides` say where its message to a receiver really lies.
    """

    rows: Tensor
    unsent: int
    honest: np.ndarray
    attackers: np.ndarray
    groups: list[Group]
    pivots: np.ndarray
    sender_ids: np.ndarray
    context: RoundContext
    key: Key
    shuffles: bool
    stand_ins: int = 0
    graph: Graph | None = None
    room: Tensor | None = None
    """The buffer that `rows` is the start of."""
    strides: tuple[int, int] = (0, 1)
    """In rows, from receiver to receiver and from attacker to attacker. Zero where they share one."""
    orders: dict[int, np.ndarray] = field(default_factory=dict)
    """Each group's shuffle, drawn once for the search and the real exchange."""

    @property
    def first_attacker(self) -> int:
        return self.unsent + len(self.honest)

    @property
    def visible(self) -> slice:
        """What attackers go by."""
        return slice(self.unsent - self.stand_ins, self.first_attacker)

    @cached_property
    def nodes(self) -> np.ndarray:
        """Whose each row is, as the groups count them."""
        return np.concatenate([np.arange(self.unsent) % len(self.sender_ids), self.honest, self.attackers])

    def empty(self, rows: int) -> Tensor:
        return backends.of(self.rows).empty(rows, self.rows[0])

    def deliveries(self) -> int:
        return sum(int((group.held != self.pivots[group.receivers, None]).sum()) for group in self.groups)

    def reaches_attackers(self) -> bool:
        return any((group.held >= self.first_attacker).any() for group in self.groups)

    def mean(self) -> Tensor | None:
        return self.rows[self.visible].mean(0) if self.first_attacker > self.visible.start else None

    def with_forged(self, forged: Tensor, in_place: bool) -> "Transit":
        """With `forged` (1 or r, 1 or f, d) as the attackers' messages."""
        (receivers, attackers, _), first = forged.shape, self.first_attacker
        end = first + receivers * attackers
        room = self.rows if self.room is None else self.room
        if in_place and end <= len(room):
            rows = room[:end]
        else:
            rows = self.empty(end)
            rows[:first] = self.rows[:first]
        rows[first:].view(forged.shape).copy_(forged)
        return replace(self, rows=rows, strides=(attackers if receivers > 1 else 0, int(attackers > 1)))

    def rows_of(self, receivers: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Where the vectors `held` (r, k) by these receivers really lie."""
        if self.strides == (0, 1):
            return held
        first, (per_receiver, per_attacker) = self.first_attacker, self.strides
        forged = first + receivers[:, None] * per_receiver + (held - first) * per_attacker
        return np.where(held < first, held, forged)

    def pool(self, mean: Tensor | None) -> Pool:
        return Pool(self.rows, mean, voters=None if mean is None else self.visible)

    def inboxes(self, pool: Pool) -> list[BatchedInbox]:
        return [self.inbox(place, pool) for place in range(len(self.groups))]

    def inbox(
        self, place: int, pool: Pool, members: np.ndarray | slice = slice(None), rows: np.ndarray | None = None
    ) -> BatchedInbox:
        """Of those `members` of the group at that place. The pool may hold just some `rows`, in ascending order."""
        group, key = self.groups[place], self.key("defence", place) if place else self.key("defence")
        if self.shuffles and place not in self.orders:
            self.orders[place] = _shuffled(group.held, self.pivots[group.receivers], self.key("slots", place))
        receivers, order = group.receivers[members], self.orders[place][members] if self.shuffles else None

        def slotted(values: np.ndarray) -> np.ndarray:
            return values[members] if order is None else values[members][np.arange(len(order))[:, None], order]

        def in_float64(values: np.ndarray) -> Tensor:
            return on_device(slotted(values), self.rows, torch.float64)

        def in_pool(located: np.ndarray) -> Tensor:
            return on_device(located if rows is None else rows.searchsorted(located), self.rows)

        held, pivots = slotted(group.held), self.pivots[receivers]
        inbox = BatchedInbox(
            pool,
            received=in_pool(self.rows_of(receivers, held)),
            pivot=in_pool(pivots),
            f=group.f,
            key=key,
            receivers=receivers,
            weights=None if group.weights is None else in_float64(group.weights),
            ids=on_device(self.sender_ids[self.nodes[held]], self.rows),
            order=order,
            context=self.context,
            has_own=bool((held[:, 0] == pivots).all()),
            stepping=Stepping(self.graph.step, self.graph.b) if self.graph else None,
        )
        return inbox if group.scales is None else inbox.scaled(in_float64(group.scales))


def _shuffled(held: np.ndarray, pivots: np.ndarray, key: Key) -> np.ndarray:
    """A fresh order of each receiver's slots, with its own vector first.

    Attackers are the last nodes and ties go to the first slot, so without it any rule would win by doing nothing.
    """
    draws = key.rng().random(held.shape)
    draws[held == pivots[:, None]] = -1
    return draws.argsort(1)
