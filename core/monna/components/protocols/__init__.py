"""One file a paper. Importing a module registers its protocol."""

from monna.components.protocols import (
    adaptive_fedavg,
    dsgd,
    fedavg,
    fedbuff,
    gossip,
    learn,
    monna,
    quafl,
    scaffold,
    solo,
)

__all__ = ["adaptive_fedavg", "dsgd", "fedavg", "fedbuff", "gossip", "learn", "monna", "quafl", "scaffold", "solo"]
