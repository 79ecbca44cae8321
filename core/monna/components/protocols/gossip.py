"""Robust gossip on a sparse graph."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from torch import Tensor

from monna import (
    BelowOne,
    Delivery,
    Exposure,
    Graph,
    Nodes,
    NonNegative,
    Protocol,
    Settings,
    Size,
    graph_of,
    protocol,
)

_READ_B = ("cs_plus", "gts", "clipped_gossip")


@protocol
class Gossip(Protocol):
    """Each node takes a momentum step, then moves towards its neighbours in the `topology`. Gaucher et al. (2025).

    The graph holds the honest nodes, each with all f attackers `attached`, or all n with the attackers `placed` by the
    seed. In each exchange a link fails with probability `dropout`. `b` is the Byzantine weight that a node assumes.
    """

    attackers: Literal["attached", "placed"] = "attached"
    weights: Literal["metropolis", "unit"] = "metropolis"
    dropout: BelowOne = 0.0
    b: NonNegative | None = None
    mixing_rounds: Size = 1

    ignores: ClassVar[tuple[str, ...]] = ("downlink",)
    defaults: ClassVar[Mapping[str, str]] = {"topology": "complete", "aggregator": "cs_plus"}
    references: ClassVar[tuple[str, ...]] = ("uplink",)
    has_server: ClassVar[bool] = False

    def start(self, nodes: Nodes) -> None:
        self.exchange = nodes.open_exchange("models")
        self.models = nodes.keep_models(self.exchange)
        self.momentum = nodes.keep("momentum", nodes.zeros(len(self.models)))
        self.network = self.graph(nodes.settings)

    def step(self, nodes: Nodes, round: int, lr: float) -> Tensor:
        loss = nodes.momentum_step(self.models, self.momentum, lr)
        for mixing in range(self.mixing_rounds):
            working = nodes.key(round, "links", mixing).rng().random(len(self.network.links)) >= self.dropout
            self.exchange(self.models, Delivery.on_graph(nodes.settings, self.network, working), out=self.models)
        return loss

    # Planning.

    def graph(self, settings: Settings) -> Graph:
        return graph_of(settings, self.attackers, self.weights, self.b)

    def caveats(self, settings: Settings) -> list[str]:
        graph, rule, found = self.graph(settings), settings.aggregator, []
        (outnumbered,) = (graph.byzantine_degrees > graph.honest_degrees).nonzero()
        if settings.attackers and settings.topology and len(outnumbered):
            seed = "" if graph.has_attached_attackers else f" and seed {settings.seed}"
            found.append(
                f"Outnumbered on {settings.topology.name} at f {settings.f}{seed}: {graph.named(outnumbered)}, with "
                "more Byzantine neighbours than honest ones. A rule protects such a node only by ignoring them all."
            )
        if self.b is not None and rule.entry.built_in and rule.name not in _READ_B:
            found.append(f"{rule.name} does not read `protocol.b`. It assumes `f_declared` bad neighbours.")
        has_telling_weights = graph.has_attached_attackers and graph.weights.min(initial=1) < graph.weights.max(
            initial=0
        )
        if settings.attackers and has_telling_weights and not rule.entry.built_in:
            found.append(
                "An attached attacker's link is always a node's heaviest, so a rule that reads the weights can tell "
                f"some honest neighbours by them. Check {rule.name} with `weights: unit` or `attackers: placed`."
            )
        return found

    def rows(self, settings: Settings) -> tuple[int, int]:
        # Under a codec, each attacker's message to each node is a row of its own.
        forged = settings.honest * (3 + (settings.attackers if settings.uplink else 0)) if settings.attackers else 0
        return settings.honest + settings.trainers, (4 if settings.uplink else 2) * settings.senders + forged

    def exposure(self, settings: Settings) -> Exposure:
        return Exposure()
