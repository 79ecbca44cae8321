"""A simulator of Byzantine-robust learning that keeps all nodes in one matrix."""

from monna import plugins
from monna.aggregation import aggregate
from monna.engine.data import Data
from monna.engine.link import Codec
from monna.engine.world import Protocol
from monna.errors import BoundError, SettingError
from monna.registry import aggregator, attack, codec, dataset, model, partition, pre_aggregator, protocol
from monna.simulation import Simulation, Snapshot
from monna.trial import Trial

__all__ = [
    "BoundError",
    "Codec",
    "Data",
    "Protocol",
    "SettingError",
    "Simulation",
    "Snapshot",
    "Trial",
    "aggregate",
    "aggregator",
    "attack",
    "codec",
    "dataset",
    "model",
    "partition",
    "plugins",
    "pre_aggregator",
    "protocol",
]
