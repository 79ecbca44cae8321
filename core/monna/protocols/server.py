"""What all protocols with a server share: one receiver, whose pivot is its previous aggregate."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from monna.engine.exchange import Mail
from monna.engine.keys import Key
from monna.engine.link import Link
from monna.engine.settings import Settings
from monna.engine.world import World


@dataclass(frozen=True)
class Cohort:
    """The clients whose messages one server step takes, honest ones first."""

    honest: np.ndarray
    attackers: np.ndarray
    # Those that train: the honest ones, and attackers that poison or that have no honest message to work from.
    trainers: np.ndarray
    stand_ins: int

    @classmethod
    def of(cls, clients: np.ndarray, settings: Settings) -> "Cohort":
        honest, attackers = clients[clients < settings.honest], clients[clients >= settings.honest]
        if settings.trainers > settings.honest:
            return cls(honest, attackers, np.r_[honest, attackers], 0)
        return cls(honest, attackers, honest, 0) if len(honest) else cls(honest, attackers, attackers, len(attackers))

    @property
    def clients(self) -> np.ndarray:
        return np.r_[self.honest, self.attackers]

    def honest_mean(self, values: Tensor) -> Tensor:
        """The mean of the trainers' `values`, over just the honest ones if there are any."""
        return values[: len(self.honest) or None].mean()


class Mailbox:
    """The server's end of one kind of message, for `seats` senders at a time of which `f` are assumed bad."""

    def __init__(self, world: World, link: Link, seats: int, f: int, name: str = "aggregate") -> None:
        self.world, self.link, self.f, self.name = world, link, f, name
        self.rows = world.empty(1 + (2 if world.settings.attackers else 1) * seats)  # with room for stand-ins
        world.state[name] = world.zeros(1)

    def messages(self, cohort: Cohort) -> Tensor:
        """The rows that the trainers' messages go in."""
        return self.rows[1 : 1 + len(cohort.trainers)]

    def aggregate(
        self,
        cohort: Cohort,
        key: Key,
        weights: np.ndarray | None = None,
        scales: np.ndarray | None = None,
        around: Tensor | None = None,
    ) -> Tensor:
        """The aggregate (1, d). If the messages are models, the server's own is what they lie `around`."""
        previous, unsent = self.world.state[self.name], 1 + cohort.stand_ins
        self.rows[:1] = previous if around is None else around
        received, pivot = unsent + np.arange(len(cohort.clients))[None], np.zeros(1, dtype=int)
        weights, scales = (None if values is None else values[None] for values in (weights, scales))
        mail = Mail(
            self.rows,
            unsent,
            cohort.honest,
            cohort.attackers,
            received,
            pivot,
            self.f,
            weights,
            scales,
            cohort.stand_ins,
        )
        return self.world.exchange(mail, self.link, key(self.name), out=previous, reference=around)
