"""The `world` that plug-in protocols of release 0.1 were given, and the row buffers that they could exchange."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from monna.config.settings import Settings
from monna.config.specs import AggregatorSpec
from monna.errors import SettingError
from monna.exchange.attackers import Attack
from monna.exchange.batched_inbox import BatchedInbox
from monna.exchange.context import Event, TrialContext
from monna.exchange.defence import Defence
from monna.exchange.delivery import Delivery, Group
from monna.exchange.inbox import Rule
from monna.exchange.link import Link
from monna.exchange.route import Route
from monna.exchange.transit import Transit
from monna.keys import Key
from monna.training.flat_model import FlatModel
from monna.training.gradients import Looped
from monna.training.nodes import Nodes


@dataclass(frozen=True)
class Mail:
    """Rows as in a `Transit`. `received` (r, k) and `pivot` (r,) index them."""

    rows: Tensor
    unsent: int
    honest: np.ndarray
    attackers: np.ndarray
    received: np.ndarray
    pivot: np.ndarray
    f: int
    weights: np.ndarray | None = None
    scales: np.ndarray | None = None
    stand_ins: int = 0

    @property
    def first_attacker(self) -> int:
        return self.unsent + len(self.honest)

    @property
    def visible(self) -> slice:
        return slice(self.unsent - self.stand_ins, self.first_attacker)


class Exchange:
    """The protocol keeps the buffer, so nobody can tell what its messages mean, or what else it does with them."""

    def __init__(self, trial: TrialContext) -> None:
        settings = trial.settings
        for choice in settings.components():
            on_updates = isinstance(choice.spec, AggregatorSpec) and choice.spec.on_updates
            if on_updates or choice.entry.is_a(Rule) or choice.entry.is_a(Attack):
                problem = f"{choice.name} needs to know what messages mean, so it needs nodes.open_exchange."
                raise SettingError("protocol", f"{settings.protocol.name} builds its own Mail, but {problem}")
        self._trial, self.record, self.attack = trial, trial.record, settings.attack
        self.defence = Defence(settings.aggregator, settings.pre_aggregators)
        self._route = Route(trial, self.defence, receivers=0, lane="", carries="models")

    @property
    def won(self) -> Tensor | None:
        return self._trial.attackers_share

    def __call__(
        self, mail: Mail, link: Link, key: Key, out: Tensor | None = None, reference: Tensor | None = None
    ) -> Tensor:
        if not isinstance(mail, Mail):
            raise TypeError("Open an exchange in `start`, with nodes.open_exchange, and call that.")
        aggregates = self._route(self._transit(mail, key), link, out, reference)
        self._note_search()
        return aggregates

    def forge(self, mail: Mail, mean: Tensor | None, key: Key, apart: bool) -> int:
        transit = self._route.attackers.forge(self._transit(mail, key), mean, self.defence, apart)
        if len(mail.attackers):
            self._trial.events.add(Event.ATTACKED)
        self._note_search()
        return len(transit.rows) - mail.first_attacker

    def defend(self, mail: Mail, inbox: BatchedInbox, out: Tensor | None) -> Tensor:
        return self.defence(inbox, advance=True).written_out(out)

    def _note_search(self) -> None:
        if self._route.attackers.has_searched:
            self._trial.events.add(Event.BLIND_SEARCH)

    def _transit(self, mail: Mail, key: Key) -> Transit:
        trial = self._trial
        group = Group(np.arange(len(mail.received)), mail.received, mail.f, mail.weights, mail.scales)
        return Transit(
            mail.rows[: mail.first_attacker + len(mail.attackers)],
            *(mail.unsent, mail.honest, mail.attackers, [group], mail.pivot, trial.sender_ids),
            context=replace(trial.for_exchange("updates", None), previous=None),
            key=key,
            shuffles=self._route.shuffles,
            stand_ins=mail.stand_ins,
        )


class World(Nodes):
    @property
    def network(self) -> FlatModel:
        return self._flat

    @property
    def backend(self) -> Looped:
        return self._differentiator

    @property
    def links(self) -> list[Link]:
        return self._trial.links

    @property
    def is_regularised(self) -> bool:
        return self._is_regularised

    @cached_property
    def exchange(self) -> Exchange:
        return Exchange(self._trial)

    def link(self, direction: str, lane: str = "", statistics: bool = False) -> Link:
        return self._trial.link(direction, lane, self._flat.running_stats.size if statistics else 0)


class BuiltInMailbox:
    """What a subclass of a built-in protocol found as `self.mailbox`."""

    def __init__(self, protocol: Any) -> None:
        self._exchange, self.messages = protocol.exchange, protocol.exchange.outbox

    def aggregate(
        self,
        cohort: Delivery,
        key: Key,
        weights: np.ndarray | None = None,
        scales: np.ndarray | None = None,
        around: Tensor | None = None,
    ) -> Tensor:
        weights, scales = (None if values is None else values[None] for values in (weights, scales))
        delivery = replace(cohort, groups=[replace(cohort.groups[0], weights=weights, scales=scales)])
        return self._exchange(self.messages(cohort), delivery, out=self._exchange.pivot)


class Cohort(Delivery):
    @classmethod
    def of(cls, clients: np.ndarray, settings: Settings) -> Delivery:
        return cls.to_server(settings, clients)


class Mailbox:
    """A server's end of one kind of message, for `seats` senders at a time of which `f` are assumed bad."""

    def __init__(self, world: World, link: Link, seats: int, f: int, name: str = "aggregate") -> None:
        self.world, self.link, self.f, self.name = world, link, f, name
        self.rows = world.empty(1 + 2 * seats)
        world.state[name] = world.zeros(1)

    def messages(self, cohort: Delivery) -> Tensor:
        return self.rows[1 : 1 + len(cohort.trainers)]

    def aggregate(
        self,
        cohort: Delivery,
        key: Key,
        weights: np.ndarray | None = None,
        scales: np.ndarray | None = None,
        around: Tensor | None = None,
    ) -> Tensor:
        previous, stand_ins = self.world.state[self.name], 0 if cohort.has_trained_senders else len(cohort.attackers)
        self.rows[:1] = previous if around is None else around
        received, pivot = 1 + stand_ins + np.arange(len(cohort.clients))[None], np.zeros(1, dtype=int)
        weights, scales = (None if values is None else values[None] for values in (weights, scales))
        senders = 1 + stand_ins, cohort.honest, cohort.attackers
        mail = Mail(self.rows, *senders, received, pivot, self.f, weights, scales, stand_ins)
        return self.world.exchange(mail, self.link, key(self.name), out=previous, reference=around)
