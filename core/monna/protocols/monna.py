"""MoNNA: local momentum and nearest-neighbour averaging, with no server."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from monna.engine.exchange import Mail
from monna.engine.keys import Key
from monna.engine.settings import Settings
from monna.engine.world import Exposure, Protocol, World
from monna.errors import BoundError
from monna.options import Count
from monna.registry import protocol


@protocol(bound="n > 2f")
class Monna(Protocol):
    """Each node takes a momentum step, then aggregates n - f models around its own. Farhadkhani et al. (2023).

    With `reach: all` every forged model is delivered; with `sampled`, senders are drawn uniformly.
    """

    reach: Literal["all", "sampled"] = "all"
    mixing_rounds: Count = 1

    ignores: ClassVar[tuple[str, ...]] = ("downlink",)
    defaults: ClassVar[Mapping[str, str]] = {"aggregator": "nna"}
    references: ClassVar[tuple[str, ...]] = ("uplink",)
    has_server: ClassVar[bool] = False

    def check(self, settings: Settings) -> None:
        for key, f in (("f", settings.f), ("f_declared", settings.f_declared)):
            if settings.n <= 2 * f:
                raise BoundError(key, f"monna needs n > 2f, but n = {settings.n} and {key} = {f}.")

    def inbox(self, settings: Settings) -> tuple[int, int]:
        return min(settings.n - settings.f_declared, settings.senders), settings.f_declared

    def rows(self, settings: Settings) -> tuple[int, int]:
        return settings.honest + settings.trainers, (4 if settings.uplink else 2) * settings.senders

    def exposure(self, settings: Settings) -> Exposure:
        return Exposure()

    def start(self, world: World) -> None:
        settings = world.settings
        self.uplink = world.link("uplink")
        # A node keeps its own model as it is, beside the version that the others decode.
        self.unsent = settings.honest if settings.uplink else 0
        # The models are the first rows of the messages, and are mixed in place.
        self.messages, self.scratch = world.empty(self.unsent + settings.senders), world.empty(settings.trainers)
        self.messages[: settings.honest] = world.network.initial
        self.statistics = world.network.initial_statistics.repeat(settings.trainers, 1)
        world.state |= {
            "models": self.messages[: settings.honest],
            "statistics": self.statistics[: settings.honest],
            "momentum": world.zeros(settings.trainers),
            "poisoner_statistics": self.statistics[settings.honest :],
        }

    def step(self, world: World, round: int, lr: float) -> Tensor:
        settings, momentum = world.settings, world.state["momentum"]
        honest, trainers = settings.honest, settings.trainers
        models, gradients = self.messages[:trainers], self.scratch
        if trainers > honest:
            models[honest:] = models[:honest].mean(0)
        batch, unguarded_lr = world.batch(trainers, round), 0 if settings.privacy else lr
        losses = world.descend(models, self.statistics, batch, unguarded_lr, gradients, momentum)[:honest]
        world.record("gradients", gradients[:honest])
        if settings.privacy:
            updates = torch.mul(momentum, -lr, out=gradients)
            world.privacy.at_client(updates, world.key(round))
            models += updates
        for name, tensor in (("losses", losses), ("momentum", momentum), ("local", models)):
            world.record(name, tensor[:honest])

        poisoned = models[honest:].clone()
        for mixing in range(self.mixing_rounds):
            self.messages[self.unsent + honest : self.unsent + trainers] = poisoned
            self._mix(world, world.key(round, "mixing", mixing))
        return losses.mean()

    def received(self, settings: Settings, key: Key) -> np.ndarray:
        """(honest, k): whose models each honest node gets, its own first and the others by id."""
        order = key("delivery").rng().random((settings.honest, settings.senders))
        if self.reach == "all":
            order[:, settings.honest :] = -1
        np.fill_diagonal(order, -2)
        received = order.argsort(1)[:, : self.inbox(settings)[0]]
        received[:, 1:].sort()
        return received

    def _mix(self, world: World, key: Key) -> None:
        settings, honest = world.settings, world.settings.honest
        received = self.received(settings, key)
        if self.unsent:
            self.messages[honest : 2 * honest] = self.messages[:honest]
            received[:, 1:] += honest
        nodes = np.arange(settings.senders)
        mail = Mail(
            self.messages, self.unsent, nodes[:honest], nodes[honest:], received, nodes[:honest], settings.f_declared
        )
        world.exchange(mail, self.uplink, key, out=world.state["models"])
