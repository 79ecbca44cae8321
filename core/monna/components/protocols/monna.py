"""MoNNA: local momentum and nearest-neighbour averaging, with no server."""

from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor

from monna import Delivery, Exposure, Nodes, Settings, Size, protocol
from monna.components.protocols.all_to_all import AllToAll


@protocol(bound="n > 2f")
class Monna(AllToAll):
    """Each node takes a momentum step, then aggregates n - f models around its own. Farhadkhani et al. (2023).

    With `reach: all` every forged model is delivered; with `fixed`, the honest ones come from the same nodes in each
    round too; with `sampled`, senders are drawn uniformly. `auto` is `fixed` for a defence that remembers, else `all`.
    """

    mixing_rounds: Size = 1

    ignores: ClassVar[tuple[str, ...]] = ("downlink",)
    defaults: ClassVar[Mapping[str, str]] = {"aggregator": "nna"}
    references: ClassVar[tuple[str, ...]] = ("uplink",)

    def start(self, nodes: Nodes) -> None:
        self.exchange = nodes.open_exchange("models")
        self.models = nodes.keep_models(self.exchange)
        self.momentum = nodes.keep("momentum", nodes.zeros(len(self.models)))

    def step(self, nodes: Nodes, round: int, lr: float) -> Tensor:
        loss = nodes.momentum_step(self.models, self.momentum, lr)  # 1. a local step
        for mixing in range(self.mixing_rounds):
            heard = self.received(nodes.settings, nodes.key(round, "mixing", mixing))  # 2. receive
            self.exchange(self.models, Delivery.among_peers(nodes.settings, heard), out=self.models)  # 3. aggregate
        return loss

    def rows(self, settings: Settings) -> tuple[int, int]:
        return settings.honest + settings.trainers, (4 if settings.uplink else 2) * settings.senders

    def exposure(self, settings: Settings) -> Exposure:
        return Exposure()
