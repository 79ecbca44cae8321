"""Protocols whose clients train locally, on a virtual clock."""

import math
from typing import ClassVar, Literal

import numpy as np
import torch

from monna import Delivery, Index, Key, Nodes, NonNegative, Positive, Protocol, SettingError, Settings, Share

FAST_STEP, SLOW_STEP = 2.0, 8.0
_COUNTERS = ("simulated_time", "server_steps", "local_steps", "weighted_local_steps")


class Clocked(Protocol):
    """The base of protocols with a server whose clients train locally, on a virtual clock.

    A local step takes an exponential time, of mean 2 for a fast client and 8 for a slow one.

    Args:
        assumed_bad: The f that the rule assumes. The default is `f_declared`'s share of a round's messages, rounded up.
        slow_share: The share of the clients that are slow. A local step takes an exponential time with mean 2, or 8 for
            a slow client.
        interaction_time: How long a step of the server takes.
        time_limit: The trial ends with the first round that reaches this time, if `rounds` does not end it before.
    """

    assumed_bad: Index | None = None
    slow_share: Share = 0.0
    interaction_time: NonNegative = 1.0
    time_limit: Positive | None = None

    sends: ClassVar[Literal["models", "updates", "gradients"]] = "updates"
    logs_classes: ClassVar[bool] = True

    def seats(self, settings: Settings) -> int:
        """How many messages a server step takes."""
        raise NotImplementedError

    def inbox(self, settings: Settings) -> tuple[int, int]:
        seats = self.seats(settings)
        if self.assumed_bad is not None:
            return seats, self.assumed_bad
        if seats == settings.senders:
            return seats, settings.f_declared
        return seats, -(-settings.f_declared * seats // settings.n)

    def start(self, nodes: Nodes) -> None:
        n = nodes.settings.n
        _, self.f_of_rule = self.inbox(nodes.settings)
        self.step_means = np.full(n, FAST_STEP)
        self.step_means[nodes.key("slow").rng().permutation(n)[: round(self.slow_share * n)]] = SLOW_STEP
        nodes.keep_models()
        nodes.state |= {name: torch.zeros((), dtype=torch.float64) for name in _COUNTERS}
        self.exchange, self.broadcast = nodes.open_exchange(self.sends), nodes.open_broadcast()

    def delivery(
        self,
        settings: Settings,
        clients: np.ndarray,
        weights: np.ndarray | None = None,
        scales: np.ndarray | None = None,
    ) -> Delivery:
        return Delivery.to_server(settings, clients, self.f_of_rule, weights, scales)

    def step_times(self, client: int, steps: int, key: Key) -> np.ndarray:
        return key("duration", client).rng().exponential(self.step_means[client], steps)

    def tick(self, nodes: Nodes, waited: float, steps: np.ndarray, shares: np.ndarray | float) -> None:
        """Count a server step that came after `waited`, and took in `steps` local steps with these `shares`."""
        amounts = waited + self.interaction_time, 1, steps.sum(), (steps * shares).sum()
        for name, amount in zip(_COUNTERS, amounts, strict=True):
            nodes.state[name] += float(amount)

    def metrics(self, nodes: Nodes) -> dict[str, float]:
        return {name: float(nodes.state[name]) for name in _COUNTERS}

    def rounds_left(self, nodes: Nodes, round: int) -> int:
        left, now = super().rounds_left(nodes, round), float(nodes.state["simulated_time"])
        if self.time_limit is None or not now:
            return left
        return min(left, math.ceil((self.time_limit - now) * round / now))

    def is_over(self, nodes: Nodes) -> bool:
        return self.time_limit is not None and float(nodes.state["simulated_time"]) >= self.time_limit


def check_seats(seats: int, settings: Settings) -> None:
    if seats > settings.senders:
        silent = ", since silent nodes are never selected" if settings.roster.silent else ""
        problem = f"{seats} seats are more than the {settings.senders} eligible clients{silent}."
        raise SettingError("protocol.clients_per_round", problem)
