"""Distributed SGD with worker momentum."""

from typing import ClassVar

from torch import Tensor

from monna import Delivery, Exposure, Nodes, Protocol, Settings, protocol


@protocol(pure=True)
class Dsgd(Protocol):
    """Each client sends its momentum, and the server steps by lr times the aggregate.

    From Karimireddy et al. (2021). The momentum is m = β m + (1 - β) g, with the setting `momentum` as β.
    """

    ignores: ClassVar[tuple[str, ...]] = ()

    def rows(self, settings: Settings) -> tuple[int, int]:
        return settings.trainers + 2, 2 * settings.senders

    def exposure(self, settings: Settings) -> Exposure:
        return Exposure()

    def start(self, nodes: Nodes) -> None:
        self.exchange, self.broadcast = nodes.open_exchange("gradients"), nodes.open_broadcast()
        self.model = nodes.keep_models()
        self.everyone = Delivery.to_server(nodes.settings)
        self.momentum = nodes.keep("momentum", self.exchange.lasting(self.everyone).zero_())

    def step(self, nodes: Nodes, round: int, lr: float) -> Tensor:
        settings, key, outbox = nodes.settings, nodes.key(round), self.exchange.outbox(self.everyone)
        trainers = settings.trainers
        models = self.broadcast(self.model, settings.senders).expand(trainers, -1)
        running_stats = nodes.state["statistics"].repeat(trainers, 1)
        losses = nodes.descend(models, running_stats, nodes.batch(trainers, round), 0, outbox, self.momentum)
        for name, tensor in (("gradients", outbox), ("momentum", self.momentum), ("losses", losses)):
            nodes.record(name, settings.roster.honest_rows(tensor))

        messages = self.momentum
        if settings.privacy:
            messages = outbox.copy_(messages)
            nodes.privacy.at_client(messages, key)
        aggregate = self.exchange(messages, self.everyone, out=self.exchange.pivot)
        nodes.privacy.at_server(aggregate, settings.senders, key)
        self.model.sub_(aggregate, alpha=lr)
        nodes.state["statistics"][0] = nodes.bounded(running_stats).mean(0)
        return self.everyone.honest_mean(losses)
