"""What surrounds a message: the trial that it belongs to, and the round that gives it its meaning."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from monna.channel.link import Link, State
from monna.config.settings import Settings
from monna.context.examples import Examples, LocalWork, Objective
from monna.context.inputs import Inputs
from monna.defence.weighing import Weighing, attackers_share
from monna.keys import Key
from monna.layers import Layers
from monna.records.records import Records

Carries = Literal["models", "updates", "gradients"]

# A gradient still stands for a direction when the rate has decayed to nothing.
_LEAST_RATE = 1e-12


class Event(StrEnum):
    """Things that happen in a trial, and that a reader of its results should know."""

    ATTACKED = "attacked"
    BLIND_SEARCH = "blind_search"
    TRUSTED_DATA = "trusted_data"


@dataclass(frozen=True)
class Context:
    """What `init` knows: there are `n` sender ids, of which the trial declares `f` bad."""

    n: int
    f: int
    layers: Layers
    device: torch.device
    key: Key
    _inputs: Inputs | None = None

    @property
    def d(self) -> int:
        return self.layers.size

    @property
    def inputs(self) -> Inputs:
        if self._inputs is None:
            raise ValueError("This rule needs data and a model, so it runs only in a simulation.")
        return self._inputs


@dataclass(frozen=True)
class RoundContext:
    """What the messages of one exchange mean. An update is always a model less the previous one."""

    round: int
    layers: Layers
    carries: Carries
    rate: float
    """Of the step that a gradient leads to."""
    previous: Tensor | None
    """The receivers' models at the round's start, or just their mean. None if no component can ask."""
    running_stats: Tensor
    objective: Objective | None
    has_server: bool = True
    work: LocalWork = field(default_factory=lambda: LocalWork(lr=1.0))
    clip_norm: float | None = None
    trusted_updates: dict[int, Tensor] = field(default_factory=dict)
    """Each receiver's, kept for the many calls of a search."""

    @property
    def scale(self) -> float:
        """What a difference of messages is as a difference of updates."""
        return -max(self.rate, _LEAST_RATE) if self.carries == "gradients" else 1.0

    def to_update(self, messages: Tensor, previous: Tensor, copies: Tensor | float = 1.0) -> Tensor:
        """`copies` is the sum of the weights, if `messages` is a weighted sum of them."""
        return messages - copies * previous if self.carries == "models" else messages * self.scale

    def to_message(self, updates: Tensor, previous: Tensor) -> Tensor:
        return updates + previous if self.carries == "models" else updates / self.scale

    def to_model(self, messages: Tensor, previous: Tensor) -> Tensor:
        return messages.clone() if self.carries == "models" else previous + messages * self.scale

    def previous_of(self, receiver: int | None) -> Tensor:
        """A copy. Of no receiver in particular, it is their mean."""
        if self.previous is None:
            raise ValueError("Models and updates are known only to exchanges from nodes.open_exchange.")
        return _row(self.previous, receiver)

    def trusted(self, receiver: int | None) -> Examples:
        return Examples(*self._objective.trusted(), self._objective, _row(self.running_stats, receiver))

    def trusted_update(self, receiver: int) -> Tensor:
        if receiver not in self.trusted_updates:
            self.trusted_updates[receiver] = self._update_from(self.trusted(receiver), receiver)
        return self.trusted_updates[receiver].clone()

    def leaked_update(self, receiver: int) -> Tensor:
        """The same for attackers, whose look at the trusted data does not mark the method as using it."""
        pair = self._objective.trusted(is_noted=False)
        return self._update_from(Examples(*pair, self._objective, _row(self.running_stats, receiver)), receiver)

    def _update_from(self, examples: Examples, receiver: int) -> Tensor:
        change, gradients = self.work.on(examples, self.previous_of(receiver), self.clip_norm)
        return gradients * self.scale if self.carries == "gradients" else change

    def sample(self, shards: np.ndarray | None, size: int, key: Key, receiver: int | None) -> Examples:
        return Examples(*self._objective.sample(shards, size, key), self._objective, _row(self.running_stats, receiver))

    @property
    def _objective(self) -> Objective:
        if self.objective is None:
            raise ValueError("This rule needs data and a model, so it runs only in a simulation.")
        return self.objective


def _row(rows: Tensor, receiver: int | None) -> Tensor:
    return rows.mean(0) if receiver is None else rows[receiver % len(rows)].clone()


class Recorder:
    """Copies tensors for a snapshot, and only while one is being taken."""

    tensors: dict[str, Tensor] | None = None

    @property
    def is_on(self) -> bool:
        return self.tensors is not None

    def __call__(self, name: str, tensor: Tensor) -> None:
        if self.tensors is not None:
            self.tensors[name] = tensor.clone(memory_format=torch.contiguous_format)


@dataclass
class TrialContext:
    """What all exchanges of one simulation share. `state` holds all that changes between rounds."""

    settings: Settings
    key: Key
    layers: Layers
    initial_model: Tensor
    objective: Objective
    has_server: bool
    state: State
    events: set[Event]
    sender_ids: np.ndarray
    inputs: Inputs
    records: Records
    record: Recorder = field(default_factory=Recorder)
    links: list[Link] = field(default_factory=list)

    has_begun: bool = False
    round: int = 0
    lr: float = 0.0
    work: LocalWork | None = None
    """If this round has run local SGD or kept a momentum. Otherwise a message stands for one plain step."""
    calls: Counter[str] = field(default_factory=Counter)
    """How often each exchange has been used in this round."""
    remembers: Literal["nothing", "mean", "models"] = "nothing"
    """Of the models that a round starts with. Copying them costs a pass, so it waits for a component that may ask."""
    previous: Tensor | None = None
    weighings: list[Weighing] = field(default_factory=list)
    """Of the last exchange, if its rule has weights."""

    @property
    def attackers_share(self) -> Tensor | None:
        return attackers_share(self.weighings) if self.weighings else None

    def begin(self, round: int, lr: float) -> None:
        self.round, self.lr, models = round, lr, self.state["models"]
        self.has_begun, self.work = True, None
        self.calls.clear()
        self.records.begin(round, models)
        if self.remembers != "nothing":
            is_whole = self.remembers == "models" or len(models) == 1
            self.previous = models.clone() if is_whole else models.mean(0, keepdim=True)

    def for_init(self, *labels: object) -> Context:
        settings, device = self.settings, self.initial_model.device
        return Context(settings.n, settings.f_declared, self.layers, device, self.key("init", *labels), self.inputs)

    def for_exchange(self, carries: Carries, rate: float | None) -> RoundContext:
        return RoundContext(
            self.round,
            self.layers,
            carries,
            self.lr if rate is None else rate,
            self.previous,
            self.state["statistics"],
            self.objective,
            self.has_server,
            self.work or LocalWork(self.lr),
            self.settings.clip_norm,
        )

    def link(self, direction: str, lane: str = "", side_floats: int = 0) -> Link:
        """The `uplink` or `downlink` of one kind of message. `side_floats` travel with each, past the codecs."""
        choices = getattr(self.settings, direction)
        senders = self.settings.senders if direction == "uplink" else 1
        codecs, device = [choice() for choice in choices], self.initial_model.device
        has_plugin = not all(choice.entry.built_in for choice in choices)
        link = Link(codecs, self.layers.sizes, senders, self.state, device, direction, lane, side_floats, has_plugin)
        self.links.append(link)
        return link
