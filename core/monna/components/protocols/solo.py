"""Training alone, which any way of collaborating has to beat."""

from typing import ClassVar

from torch import Tensor

from monna import Nodes, Protocol, Settings, protocol


@protocol(pure=True)
class Solo(Protocol):
    """Each node takes momentum steps on its own shard, and hears nobody.

    No attack can reach such a node. A defence that ends below this protocol is therefore worse than not collaborating.
    """

    has_server: ClassVar[bool] = False
    ignores: ClassVar[tuple[str, ...]] = ("aggregator", "pre_aggregators", "uplink", "downlink", "privacy")

    def start(self, nodes: Nodes) -> None:
        self.models = nodes.keep_models()
        self.momentum = nodes.keep("momentum", nodes.zeros(len(self.models)))

    def step(self, nodes: Nodes, round: int, lr: float) -> Tensor:
        return nodes.momentum_step(self.models, self.momentum, lr)

    def rows(self, settings: Settings) -> tuple[int, int]:
        return 2 * settings.trainers, settings.trainers
