"""Distributed SGD with worker momentum."""

from typing import ClassVar

import numpy as np
from torch import Tensor

from monna.engine.settings import Settings
from monna.engine.world import Exposure, Protocol, World
from monna.protocols.server import Cohort, Mailbox
from monna.registry import protocol


@protocol
class Dsgd(Protocol):
    """Each node sends its momentum, and the server steps by lr times the aggregate. Karimireddy et al. (2021)."""

    ignores: ClassVar[tuple[str, ...]] = ()

    def rows(self, settings: Settings) -> tuple[int, int]:
        return settings.trainers + 2, 2 * settings.senders

    def exposure(self, settings: Settings) -> Exposure:
        return Exposure()

    def start(self, world: World) -> None:
        settings = world.settings
        world.state |= world.initial(1) | {"momentum": world.zeros(settings.trainers)}
        self.cohort = Cohort.of(np.arange(settings.senders), settings)
        self.mailbox = Mailbox(world, world.link("uplink", statistics=True), *self.inbox(settings))
        self.downlink = world.link("downlink", statistics=True)

    def step(self, world: World, round: int, lr: float) -> Tensor:
        settings, state, key = world.settings, world.state, world.key(round)
        honest, trainers = settings.honest, settings.trainers
        model = self.downlink.broadcast(state["models"], settings.senders, key)
        statistics, messages = state["statistics"].repeat(trainers, 1), self.mailbox.messages(self.cohort)
        batch = world.batch(trainers, round)
        losses = world.descend(model.expand(trainers, -1), statistics, batch, 0, messages, state["momentum"])
        world.record("gradients", messages[:honest])
        messages.copy_(state["momentum"])
        world.record("momentum", messages[:honest])
        world.record("losses", losses[:honest])

        world.privacy.at_client(messages, key)
        aggregate = self.mailbox.aggregate(self.cohort, key)
        world.privacy.at_server(aggregate, settings.senders, key)
        state["models"].sub_(aggregate, alpha=lr)
        state["statistics"][0] = statistics.mean(0)
        return self.cohort.honest_mean(losses)
