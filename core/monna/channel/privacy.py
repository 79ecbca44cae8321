"""Where noise enters a round, and what a protocol says of its releases."""

from dataclasses import dataclass

from torch import Tensor

from monna.config.options import Configurable
from monna.keys import Key


@dataclass(frozen=True)
class Exposure:
    """How a protocol releases clients' updates, for the privacy accountant.

    Each round `sampled` of `population` clients are drawn uniformly without replacement. `leak` says why no guarantee
    holds at all, and `server_leak` why none holds for noise added at the server.
    """

    population: int = 1
    sampled: int = 1
    leak: str = ""
    server_leak: str = ""


class Privacy(Configurable):
    """Base of `privacy`, and what a trial without it gets."""

    def at_client(self, updates: Tensor, key: Key) -> None:
        """Change the clients' updates (clients, d) in place, before they are sent."""

    def at_server(self, aggregate: Tensor, clients: int, key: Key) -> None:
        """Change the aggregate of `clients` updates in place."""

    def metrics(self, rounds: int) -> dict[str, float]:
        return {}
