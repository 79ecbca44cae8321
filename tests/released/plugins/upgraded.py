"""Protocols that used the `Mail` and `Mailbox` of release 0.1, after the upgrade steps of CHANGELOG.md."""

import numpy as np

import monna
from monna.components.protocols.monna import Monna


@monna.protocol
class AllToAll(monna.Protocol):
    """Each honest node takes an SGD step, then aggregates every sender's model around its own."""

    ignores = ("momentum", "downlink", "privacy")
    has_server = False

    def start(self, nodes):
        self.exchange = nodes.open_exchange("models")
        self.models = nodes.keep_models()
        self.delivery = monna.Delivery.among_peers(nodes.settings, ~np.eye(nodes.settings.n, dtype=bool))

    def step(self, nodes, round, lr):
        gradients, loss = nodes.local_gradients(self.models)
        self.models = self.exchange(self.models - lr * gradients, self.delivery)
        return loss


@monna.protocol
class PlainServer(monna.Protocol):
    """A few clients send their gradients, and the server steps along the aggregate."""

    seats: int = 5
    ignores = ("momentum", "downlink", "privacy")

    def inbox(self, settings):
        return self.seats, settings.f_declared

    def start(self, nodes):
        self.exchange = nodes.open_exchange("gradients")
        self.model = nodes.keep_models()

    def step(self, nodes, round, lr):
        settings = nodes.settings
        clients = np.sort(nodes.key(round)("seats").rng().permutation(settings.senders)[: self.seats])
        delivery = monna.Delivery.to_server(settings, clients)
        models, statistics = (nodes.state[name].repeat(settings.trainers, 1) for name in ("models", "statistics"))
        gradients = nodes.empty(settings.trainers)
        losses = nodes.gradients(models, statistics, nodes.batch(settings.trainers, round), gradients)
        self.model -= lr * self.exchange(gradients[delivery.trainers], delivery)
        return delivery.honest_mean(losses[delivery.trainers])

    def metrics(self, nodes):
        return {"aggregate_norm": float(self.exchange.pivot.norm())}


@monna.protocol
class Ring(Monna):
    """MoNNA in which a node hears only the `hops` nodes on either side of it."""

    hops: int = 2

    def inbox(self, settings):
        return 2 * self.hops + 1, settings.f_declared

    def received(self, settings, key):
        offsets = np.r_[0, -self.hops : 0, 1 : self.hops + 1]
        return (np.arange(settings.honest)[:, None] + offsets) % settings.senders
