"""MoNNA: local momentum and nearest-neighbour averaging, with no server."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np
from torch import Tensor

from monna import BoundError, Count, Delivery, Exposure, Key, Nodes, Protocol, Settings, protocol


@protocol(bound="n > 2f")
class Monna(Protocol):
    """Each node takes a momentum step, then aggregates n - f models around its own. Farhadkhani et al. (2023).

    With `reach: all` every forged model is delivered; with `fixed`, the honest ones come from the same nodes in each
    round too; with `sampled`, senders are drawn uniformly.
    """

    reach: Literal["all", "fixed", "sampled"] = "all"
    mixing_rounds: Count = 1

    ignores: ClassVar[tuple[str, ...]] = ("downlink",)
    defaults: ClassVar[Mapping[str, str]] = {"aggregator": "nna"}
    references: ClassVar[tuple[str, ...]] = ("uplink",)
    has_server: ClassVar[bool] = False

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

    def received(self, settings: Settings, key: Key) -> np.ndarray:
        """(honest, k): whose models reach each honest node first. Its own is always there."""
        key = Key(str(settings.seed)) if self.reach == "fixed" else key
        delays = key("delivery").rng().random((settings.honest, settings.senders))
        if self.reach != "sampled":
            delays[:, settings.honest :] = -1
        np.fill_diagonal(delays, -2)
        k, _ = self.inbox(settings)
        return delays.argsort(1)[:, :k]

    # Planning.

    def check(self, settings: Settings) -> None:
        for key, f in (("f", settings.f), ("f_declared", settings.f_declared)):
            if settings.n <= 2 * f:
                raise BoundError(key, f"monna needs n > 2f, but n = {settings.n} and {key} = {f}.")

    def caveats(self, settings: Settings) -> list[str]:
        k, _ = self.inbox(settings)
        if self.reach == "all" and settings.defence_remembers and settings.attackers and k < settings.senders:
            return [
                "Under monna's `reach: all`, attackers arrive in every round and honest peers do not, so a rule that "
                "remembers can tell them apart by counting. Check its result with `protocol.reach: fixed`."
            ]
        return []

    def inbox(self, settings: Settings) -> tuple[int, int]:
        return min(settings.n - settings.f_declared, settings.senders), settings.f_declared

    def rows(self, settings: Settings) -> tuple[int, int]:
        return settings.honest + settings.trainers, (4 if settings.uplink else 2) * settings.senders

    def exposure(self, settings: Settings) -> Exposure:
        return Exposure()
