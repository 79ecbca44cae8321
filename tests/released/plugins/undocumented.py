"""Protocols that reach past the release's docs, as users' did. The text is part of the recorded ids."""

import numpy as np

import monna
from monna.engine.exchange import Mail
from monna.protocols.monna import Monna
from monna.protocols.server import Cohort, Mailbox


@monna.protocol
class AllToAll(monna.Protocol):
    """Each honest node takes an SGD step, then aggregates every sender's model around its own."""

    ignores = ("momentum", "downlink", "privacy")
    has_server = False

    def start(self, world):
        world.state.update(world.initial(world.settings.honest))
        self.uplink = world.link("uplink")

    def step(self, world, round, lr):
        settings, models = world.settings, world.state["models"]
        honest, trainers = settings.honest, settings.trainers
        rows, gradients = world.zeros(settings.senders), world.empty(trainers)
        rows[:honest], rows[honest:] = models, models.mean(0)
        statistics = world.initial(trainers)["statistics"]
        losses = world.gradients(rows[:trainers], statistics, world.batch(trainers, round), gradients)
        rows[:trainers] -= lr * gradients
        world.record("local", rows[:honest])

        nodes = np.arange(settings.senders)
        received = np.stack([np.roll(nodes, -node) for node in range(honest)])
        mail = Mail(rows, 0, nodes[:honest], nodes[honest:], received, pivot=nodes[:honest], f=settings.f_declared)
        models.copy_(world.exchange(mail, self.uplink, world.key(round, "gossip")))
        return losses[:honest].mean()


@monna.protocol
class PlainServer(monna.Protocol):
    """A few clients send their gradients, and the server steps along the aggregate."""

    seats: int = 5
    ignores = ("momentum", "downlink", "privacy")

    def inbox(self, settings):
        return self.seats, settings.f_declared

    def start(self, world):
        world.state.update(world.initial(1))
        self.mailbox = Mailbox(world, world.link("uplink"), *self.inbox(world.settings))

    def step(self, world, round, lr):
        settings, key = world.settings, world.key(round)
        cohort = Cohort.of(np.sort(key("seats").rng().permutation(settings.senders)[: self.seats]), settings)
        models, statistics = (world.state[name].repeat(settings.trainers, 1) for name in ("models", "statistics"))
        gradients = world.empty(settings.trainers)
        losses = world.gradients(models, statistics, world.batch(settings.trainers, round), gradients)
        self.mailbox.messages(cohort).copy_(gradients[cohort.trainers])
        world.state["models"] -= lr * self.mailbox.aggregate(cohort, key)
        return cohort.honest_mean(losses[cohort.trainers])

    def metrics(self, world):
        return {"aggregate_norm": float(world.state["aggregate"].norm())}


@monna.protocol
class Ring(Monna):
    """MoNNA in which a node hears only the `hops` nodes on either side of it."""

    hops: int = 2

    def inbox(self, settings):
        return 2 * self.hops + 1, settings.f_declared

    def received(self, settings, key):
        offsets = np.r_[0, -self.hops : 0, 1 : self.hops + 1]
        return (np.arange(settings.honest)[:, None] + offsets) % settings.senders
