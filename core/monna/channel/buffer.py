"""The matrix that messages travel in. Only this file knows which of its rows is what."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from monna import backends
from monna.config.roster import Roster
from monna.graph.delivery import Delivery, Group


@dataclass(frozen=True)
class Buffer:
    """The messages of an exchange, as the rows of one matrix that lasts from round to round.

    ```text
    a server's:  pivot | stand-ins | honest messages | attackers' messages | spare
    peers':        own vectors     | honest messages | attackers' messages | spare
                 <---- unsent ---->
    ```

    Stand-ins are what the attackers would honestly have sent, in a round that no honest node takes part in. Peers keep
    their own vectors apart only if others get something else from them. Either way, row i is receiver i's pivot.

    A buffer describes the matrix, and never changes. Each step of an exchange writes to the matrix, and returns the
    buffer that describes it then.
    """

    matrix: Tensor
    has_server: bool
    trainers: int = 0
    unsent: int = 0
    honest: int = 0
    attackers: int = 0
    forged_shape: tuple[int, int] | None = None
    """(1 or r, 1 or f), once attackers have forged. Receivers or attackers that share a message share its row."""
    mean: Tensor | None = None
    """The mean of the `visible` rows, once they have crossed the uplink, if there are any."""

    # Laying it out.

    @classmethod
    def for_peers(cls, roster: Roster, like: Tensor, keeps_own: bool, forges_for_each: bool) -> "Buffer":
        """`like` is a model. With `forges_for_each` there is room for a forged message to each receiver."""
        trainers, honest = len(roster.trainers), len(roster.honest)
        unsent = trainers if keeps_own else 0
        spare = honest if forges_for_each else 0
        matrix = backends.of(like).empty(unsent + len(roster.senders) + spare, like)
        return cls(matrix, False, trainers, unsent, honest, len(roster.attackers))

    @classmethod
    def for_server(cls, like: Tensor) -> "Buffer":
        """It has no room for messages until it is `fitted` to a delivery."""
        return cls(backends.of(like).empty(1, like), True, unsent=1)

    def fitted(self, delivery: Delivery, forges: bool) -> "Buffer":
        """A server's buffer for these clients. It keeps the matrix, if that is large enough."""
        honest, attackers = len(delivery.honest), len(delivery.attackers)
        stand_ins = attackers if forges and not honest else 0
        matrix = self._with_room(1 + stand_ins + honest + attackers)
        return Buffer(matrix, True, len(delivery.trainers), 1 + stand_ins, honest, attackers)

    def empty(self, rows: int) -> Tensor:
        """A new matrix as wide as this one."""
        return backends.of(self.matrix).empty(rows, self.matrix[0])

    def _with_room(self, rows: int) -> Tensor:
        return self.matrix if rows <= len(self.matrix) else self.empty(rows)

    # Its parts, as views.

    @property
    def outbox(self) -> Tensor:
        """Where the trainers put their messages."""
        return self.matrix[self._first_trainer : self._first_trainer + self.trainers]

    @property
    def pivots(self) -> Tensor:
        return self.matrix[: 1 if self.has_server else self.honest]

    @property
    def honest_messages(self) -> Tensor:
        return self.matrix[self.unsent : self.first_attacker]

    @property
    def attackers_messages(self) -> Tensor:
        return self.matrix[self.first_attacker : self._end]

    @property
    def rows(self) -> Tensor:
        """All but the spare rows."""
        return self.matrix[: self._end]

    @property
    def visible(self) -> slice:
        """The rows that attackers go by: the honest messages, or else the stand-ins."""
        return slice(self._first_trainer if self.has_server else self.unsent, self.first_attacker)

    @property
    def first_attacker(self) -> int:
        return self.unsent + self.honest

    @property
    def _first_trainer(self) -> int:
        return 1 if self.has_server else 0

    @property
    def _end(self) -> int:
        receivers, attackers = self.forged_shape or (1, self.attackers)
        return self.first_attacker + receivers * attackers

    # Writing to it.

    def filled(self, messages: Tensor, pivot: Tensor | None = None) -> "Buffer":
        """With the trainers' `messages`, and a server's `pivot`."""
        outbox = self.outbox.copy_(messages.detach())  # torch skips a copy onto itself
        if pivot is not None:
            self.matrix[:1] = pivot
        if self.unsent > self._first_trainer:
            self.matrix[self.unsent : self.unsent + self.trainers] = outbox
        return self

    def with_mean(self) -> "Buffer":
        visible = self.matrix[self.visible]
        return replace(self, mean=visible.mean(0)) if len(visible) else self

    def with_forged(self, forged: Tensor, *, as_copy: bool = False) -> "Buffer":
        """With `forged` (1 or r, 1 or f, d) as the attackers' messages. `as_copy` leaves this matrix as it is."""
        (receivers, attackers, _), first = forged.shape, self.first_attacker
        end = first + receivers * attackers
        matrix = self.empty(end) if as_copy else self._with_room(end)
        if matrix is not self.matrix:
            matrix[:first] = self.matrix[:first]
        matrix[first:end].view(forged.shape).copy_(forged)
        return replace(self, matrix=matrix, forged_shape=(receivers, attackers))

    def with_one_forged_row(self) -> "Buffer":
        """With a single row that stands for whatever the attackers will send. Nothing is written."""
        return replace(self, forged_shape=(1, 1))

    # Finding messages in it.

    @property
    def differs_by_receiver(self) -> bool:
        return self.forged_shape is not None and self.forged_shape[0] > 1

    def rows_held(self, receivers: np.ndarray, places: np.ndarray) -> np.ndarray:
        """(r, k): the rows that these receivers hold, given their senders' `places` (r, k) in the delivery."""
        rows = self._rows_sent(receivers[:, None], places)
        if not self.has_server:
            rows[:, 0] = receivers  # A peer's first slot is its own vector.
        return rows

    def rows_to_first_receiver(self) -> np.ndarray:
        """The row of each sender's message, as it would go to receiver 0."""
        return self._rows_sent(0, np.arange(self.honest + self.attackers))

    def delivered_forgeries(self, groups: Sequence[Group]) -> tuple[np.ndarray, np.ndarray]:
        """The forged rows that somebody holds, and which attacker each is from. They must not share rows."""
        held = np.unique(np.concatenate([self.rows_held(group.receivers, group.held).ravel() for group in groups]))
        rows = held[held >= self.first_attacker]
        return rows, (rows - self.first_attacker) % self.attackers

    def unforged(self) -> "Buffer":
        """As if each attacker had one row again."""
        return replace(self, forged_shape=None)

    def _rows_sent(self, receivers: np.ndarray | int, places: np.ndarray) -> np.ndarray:
        if self.forged_shape is None:
            return self.unsent + places
        of_receiver = receivers * self.forged_shape[1] if self.differs_by_receiver else 0
        of_attacker = places - self.honest if self.forged_shape[1] > 1 else 0
        return np.where(places < self.honest, self.unsent + places, self.first_attacker + of_receiver + of_attacker)
