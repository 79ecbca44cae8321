"""Who attacks. Everything that has to tell honest nodes from Byzantine ones asks the trial's roster."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any


@dataclass(frozen=True)
class Roster:
    """The part that each node plays in a trial. It is `settings.roster`.

    Nodes are numbered by their part, in the order of the four fields. So the honest nodes, the trainers and the
    senders each start at node 0, and in a matrix with a row for each of them, a node's number is its row.
    No rule sees these numbers.
    """

    honest: range
    """The nodes that follow the protocol, and whose models are scored."""
    poisoners: range
    """The Byzantine nodes that train, on data that they have changed."""
    forgers: range
    """The Byzantine nodes that make up their messages without training."""
    silent: range
    """The Byzantine nodes that send nothing."""

    @cached_property
    def byzantine(self) -> range:
        """All nodes that are not honest."""
        return range(self.poisoners.start, self.silent.stop)

    @cached_property
    def attackers(self) -> range:
        """The Byzantine nodes that send something."""
        return range(self.poisoners.start, self.forgers.stop)

    @cached_property
    def trainers(self) -> range:
        """The nodes that train: the honest ones and the poisoners."""
        return range(self.poisoners.stop)

    @cached_property
    def senders(self) -> range:
        """All nodes that are not silent."""
        return range(self.forgers.stop)

    def is_honest(self, nodes: Any) -> Any:
        """Whether a node is honest, or that for each node of an array."""
        return nodes < self.honest.stop

    def honest_rows(self, table: Any) -> Any:
        """A view of the honest nodes' part of a tensor or array that has a row for each node, sender or trainer."""
        return table[: self.honest.stop]

    def byzantine_rows(self, table: Any) -> Any:
        """A view of the Byzantine nodes' part of such a tensor or array."""
        return table[self.honest.stop :]


@lru_cache(maxsize=256)
def roster_of(n: int, f: int, *, are_silent: bool, poison: bool) -> Roster:
    """The last f of the n nodes are Byzantine, and all play the same part."""
    first_poisoner = n - f
    first_forger = n if poison else first_poisoner
    first_silent = first_forger if are_silent else n
    return Roster(
        honest=range(first_poisoner),
        poisoners=range(first_poisoner, first_forger),
        forgers=range(first_forger, first_silent),
        silent=range(first_silent, n),
    )
