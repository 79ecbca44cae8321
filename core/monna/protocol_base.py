"""The base class of protocols."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from monna.channel.privacy import Exposure
from monna.config.options import Configurable
from monna.config.settings import Settings
from monna.graph.graph import Graph
from monna.nodes import Nodes


class Protocol(Configurable):
    """Base of the protocols. `start` fills `nodes.state`, and `step` changes it by one round.

    The state's `models` (r, d) and `statistics` are the honest ones, which evaluation scores.
    """

    # Settings that it does not read, which are an error to give, and those whose default it changes.
    ignores: ClassVar[tuple[str, ...]] = ("uplink", "downlink", "privacy")
    defaults: ClassVar[Mapping[str, str]] = {}
    # The directions in which the receiver has a model of its own to decode against.
    references: ClassVar[tuple[str, ...]] = ()
    has_server: ClassVar[bool] = True
    logs_classes: ClassVar[bool] = False
    # In words, any kind of message that is no result of training, and so has no counterpart on trusted data.
    also_sends: ClassVar[str] = ""

    def start(self, nodes: Nodes) -> None:
        raise NotImplementedError

    def step(self, nodes: Nodes, round: int, lr: float) -> Tensor:
        """Run the round with this index, counted from 0, and return its training loss."""
        raise NotImplementedError

    def observe(self, nodes: Nodes, loss: Tensor) -> None:
        """Show the schedule the round's training loss."""
        nodes.lr.observe(loss)

    def check(self, settings: Settings) -> None:
        """Raise `SettingError` or `BoundError` for settings that it cannot run."""

    def inbox(self, settings: Settings) -> tuple[int, int]:
        """How many vectors a receiver holds, and how many of them it assumes bad."""
        return settings.senders, settings.f_declared

    def graph(self, settings: Settings) -> Graph | None:
        """The one that it runs on. The rule's bound is then checked at each node, and `inbox` is not asked."""
        return None

    def largest_batch(self, settings: Settings) -> int:
        return settings.batch_size

    def rows(self, settings: Settings) -> tuple[int, int]:
        """About how many model-sized rows its state has, and how many more a round needs."""
        return 2 * settings.n, 2 * settings.n

    def exposure(self, settings: Settings) -> Exposure:
        return Exposure(leak=f"the protocol {settings.protocol.name} does not say what it releases")

    def caveats(self, settings: Settings) -> list[str]:
        """What `plan`, `run` and the report should say of these settings."""
        return []

    def metrics(self, nodes: Nodes) -> dict[str, float]:
        return {}

    def artifacts(self, nodes: Nodes, rounds: int) -> dict[str, Any]:
        return {}

    def is_over(self, nodes: Nodes) -> bool:
        """Whether the trial ends before its last round."""
        return False
