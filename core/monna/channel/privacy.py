"""Where noise enters a round, and what a protocol says of its releases."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from monna.config.options import Configurable
from monna.config.settings import Settings
from monna.keys import Key


@dataclass(frozen=True)
class Exposure:
    """How a protocol releases its clients' updates, for the privacy accountant."""

    population: int = 1
    """How many clients a round's are drawn from, uniformly and without replacement."""
    sampled: int = 1
    """How many are drawn in each round."""
    leak: str = ""
    """Why no guarantee holds at all, or empty."""
    server_leak: str = ""
    """Why none holds for noise that is added at the server, or empty."""


class Privacy(Configurable):
    """The base class of `privacy`. It changes nothing, and is what a trial without that setting gets."""

    void = ""
    """Why no ε can be claimed for this trial, as `plan` and `run` then say. `resolve` may set it."""
    claims_epsilon = False
    """Whether it reports an ε. A buffer of the model that reaches a server without noise is then an error."""

    def resolve(self, settings: Settings, protocol: Any, has_statistics: bool) -> Self:
        """Settle what depends on the trial, before it starts, or raise `SettingError`. Returns itself.

        Args:
            settings: The trial's settings.
            protocol: Its `Protocol`, whose `exposure` says how updates are released.
            has_statistics: Whether training changes any of the model's running statistics.
        """
        return self

    def at_client(self, updates: Tensor, key: Key) -> None:
        """Clip the clients' updates `(clients, d)` and add noise to them, in place, before they are sent."""

    def at_server(self, aggregate: Tensor, clients: int, key: Key) -> None:
        """Add noise, in place, to the aggregate of that many clients' updates."""

    def metrics(self, rounds: int) -> dict[str, float]:
        """Its curves after that many rounds, such as `epsilon`."""
        return {}
