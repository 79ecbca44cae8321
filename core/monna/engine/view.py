"""What attackers see."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from monna.engine import columns
from monna.engine.keys import Key


@dataclass(frozen=True)
class View:
    """The `honest` messages (h, d) of a round, which an attack must not change, and their `mean`.

    `f` attackers send this round. `strongest(direction, either_sign)` is the z at which mean + z x direction moves the
    receivers' mean aggregate furthest from the honest mean.
    """

    honest: Tensor
    mean: Tensor
    f: int
    key: Key
    strongest: Callable[[Tensor, bool], Tensor]

    @property
    def n(self) -> int:
        return len(self.honest) + self.f

    @cached_property
    def std(self) -> Tensor:
        """The sample standard deviation of each coordinate."""
        return columns.deviation(self.honest, self.mean)
