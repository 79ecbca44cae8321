"""The public names, each an attribute of `monna`. The built-in components are written on them, as plug-ins are."""

from monna import ops, plugins
from monna.aggregation import aggregate
from monna.attackers.attackers import Attack, AttackerBatch, AttackerRound, DataAttack
from monna.attackers.view import AttackView
from monna.channel.link import FLOAT_BITS, Codec, Wire
from monna.channel.privacy import Exposure, Privacy
from monna.config.options import BelowOne, Configurable, Count, Index, NonNegative, Positive, PositiveShare, Share, Size
from monna.config.registry import (
    aggregator,
    attack,
    augmentation,
    codec,
    dataset,
    lr_schedule,
    model,
    nested,
    partition,
    pre_aggregator,
    privacy,
    protocol,
    selection,
    server_optimizer,
    task,
    topology,
)
from monna.config.roster import Roster
from monna.config.settings import Settings
from monna.config.suites import GRAPH_SUITES, SUITES
from monna.context.context import Context
from monna.data.data import Data
from monna.data.facts import DataFacts
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.inbox import Inbox, Rule
from monna.defence.mixture import Mixture
from monna.defence.tracing import NoGradientError
from monna.errors import BoundError, SettingError, nearest
from monna.exchange import Broadcast, Exchange
from monna.graph.delivery import Delivery
from monna.graph.graph import Graph
from monna.graph.wiring import graph_of
from monna.keys import Key
from monna.layers import Layers
from monna.logbook import log
from monna.nodes import Nodes
from monna.protocol_base import Protocol
from monna.records.snapshot import Snapshot
from monna.simulation import Simulation
from monna.state import State
from monna.training.examples import Examples
from monna.training.freezing import Frozen
from monna.training.local import LocalSGD
from monna.training.schedules import Rate, Schedule
from monna.training.tasks import Regression, Task
from monna.trial import Trial

__all__ = [
    "FLOAT_BITS",
    "GRAPH_SUITES",
    "SUITES",
    "Attack",
    "AttackView",
    "AttackerBatch",
    "AttackerRound",
    "BatchedInbox",
    "BelowOne",
    "BoundError",
    "Broadcast",
    "Codec",
    "Configurable",
    "Context",
    "Count",
    "Data",
    "DataAttack",
    "DataFacts",
    "Delivery",
    "Examples",
    "Exchange",
    "Exposure",
    "Frozen",
    "Graph",
    "Inbox",
    "Index",
    "Key",
    "Layers",
    "LocalSGD",
    "Mixture",
    "NoGradientError",
    "Nodes",
    "NonNegative",
    "Positive",
    "PositiveShare",
    "Privacy",
    "Protocol",
    "Rate",
    "Regression",
    "Roster",
    "Rule",
    "Schedule",
    "SettingError",
    "Settings",
    "Share",
    "Simulation",
    "Size",
    "Snapshot",
    "State",
    "Task",
    "Trial",
    "Wire",
    "aggregate",
    "aggregator",
    "attack",
    "augmentation",
    "codec",
    "dataset",
    "graph_of",
    "log",
    "lr_schedule",
    "model",
    "nearest",
    "nested",
    "ops",
    "partition",
    "plugins",
    "pre_aggregator",
    "privacy",
    "protocol",
    "selection",
    "server_optimizer",
    "task",
    "topology",
]
