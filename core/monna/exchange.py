"""The one way to communicate, for a server and for peers. It owns the buffer that messages travel in."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from torch import Tensor

from monna import backends
from monna.channel.transit import Transit
from monna.config import registry
from monna.config.choice import Choice, choose, unregistered
from monna.config.registry import Default
from monna.context.context import Carries, TrialContext
from monna.defence.defence import Defence
from monna.errors import BoundError, nearest
from monna.graph.delivery import Delivery, Group
from monna.route import Route

Aggregator = str | Mapping[str, Any] | Callable[..., Any]

# Checkpoints know SCAFFOLD's second lane, and its pivot, by these names.
_STORED_LANES, _STORED_PIVOTS = {"control_change": ".control"}, {"control_change": "control_change"}


class Exchange:
    """Takes one kind of message through the uplink, the attack, the pre-aggregators and the rule."""

    def __init__(
        self, trial: TrialContext, carries: Carries, name: str, aggregator: Aggregator | None, side_floats: int
    ) -> None:
        if carries not in get_args(Carries):
            raise ValueError(f"An exchange cannot carry {carries!r}.{nearest(carries, get_args(Carries))}")
        settings, lane = trial.settings, _STORED_LANES.get(name, name and f".{name}")
        self._trial, self._carries = trial, carries
        self._name = name or ("aggregate" if trial.has_server else "mixing")
        self._pivot_name = _STORED_PIVOTS.get(name, f"aggregate{lane}")
        self.holds_models = False
        self._link = trial.link("uplink", lane, side_floats)
        if callable(aggregator):
            rule: Choice[Any] = unregistered(registry.aggregator, aggregator)
        else:
            rule = choose(Default(registry.aggregator, ""), aggregator or settings.aggregator, "aggregator")
        receivers = 1 if trial.has_server else settings.honest
        self._route = Route(trial, Defence(rule, settings.pre_aggregators), receivers, lane, carries)
        self._checked: set[tuple[int, int]] = set()

        self._rows, self._lasting = self._allocated(0), self._allocated(0)
        if trial.has_server:
            trial.state[self._pivot_name] = self._allocated(1).zero_()
        else:
            # Where others get something else, a peer keeps its own vector as it is, beside the one that travels.
            is_changed = settings.uplink or (self._route.attackers.poisons and self._route.attackers.forges)
            self._unsent = settings.trainers if is_changed else 0
            # On a graph, attacks often forge for each receiver.
            spare = settings.honest if settings.topology and settings.attackers else 0
            self._rows = self._allocated(self._unsent + settings.senders + spare)

    @property
    def pivot(self) -> Tensor:
        """(1, d): a server's latest aggregate. As `out`, it keeps what is done to the result, such as added noise."""
        return self._trial.state[self._pivot_name]

    def outbox(self, delivery: Delivery | None = None) -> Tensor:
        """A row for each trainer, from which messages leave without a copy. A server's needs the delivery.

        After an exchange, a server's holds the messages as they were decoded.
        """
        if not self._trial.has_server:
            return self._rows[: self._trial.settings.trainers]
        if delivery is None:
            raise ValueError("A server's outbox needs the delivery, which says who trains.")
        # The pivot, the messages, and room for stand-ins.
        if len(self._rows) < (needed := 1 + (1 if len(delivery.honest) else 2) * len(delivery.clients)):
            self._rows = self._allocated(needed)
        return self._rows[1 : 1 + len(delivery.trainers)]

    def lasting(self, delivery: Delivery) -> Tensor:
        """For a server, a row for each trainer that sending leaves as it is, such as a momentum. Ask for it once.

        Where nothing on the way would change them, they leave without a copy.
        """
        if not (self._trial.has_server and self._leaves_as_sent(delivery)):
            return self._allocated(len(delivery.trainers))
        self._lasting = self._allocated(1 + len(delivery.clients))
        return self._lasting[1 : 1 + len(delivery.trainers)]

    def _leaves_as_sent(self, delivery: Delivery) -> bool:
        """Codecs and forgers write over the trainers' rows, and a plug-in might."""
        attackers = self._route.attackers
        is_forged_over = attackers.forges and len(delivery.trainers) > len(delivery.honest)
        is_built_in = all(step.entry.built_in for step in self._route.defence.steps)
        return is_built_in and not (self._link.codecs or is_forged_over)

    def _is_lasting(self, messages: Tensor, delivery: Delivery) -> bool:
        rows = self._lasting[1:]
        is_there = messages.data_ptr() == rows.data_ptr() and messages.is_contiguous()
        return is_there and len(rows) == len(delivery.clients) and self._leaves_as_sent(delivery)

    def __call__(
        self, messages: Tensor, delivery: Delivery, *, out: Tensor | None = None, rate: float | None = None
    ) -> Tensor:
        """Send `messages`, a row for each of `delivery.trainers`, and return what the receivers make of them.

        That is (1, d) at a server. Peers get their rows back, each honest one replaced by its aggregate. `out` may be
        `messages`. `rate` is the step that gradients lead to, if that is not the round's lr.
        """
        self._check(messages, delivery)
        if len(self._lasting) and self._is_lasting(messages, delivery):
            return self._to_server(self._lasting, delivery, out, rate)
        outbox = self.outbox(delivery)
        if self.holds_models and messages.data_ptr() != outbox.data_ptr():
            raise ValueError(
                "This exchange holds the models, and can send nothing else. Call keep_models() without it."
            )
        outbox.copy_(messages.detach())  # torch skips a copy onto itself
        if self._trial.has_server:
            return self._to_server(self._rows, delivery, out, rate)
        honest = len(delivery.honest)
        out = self._allocated(len(outbox)) if out is None else out
        if len(outbox) > honest:
            out[honest:] = outbox[honest:]
        if self._unsent:
            self._rows[self._unsent : 2 * self._unsent] = outbox
        groups = [self._among_rows(group, self._unsent) for group in delivery.groups]
        transit = self._transit(self._rows, delivery, self._unsent, groups, delivery.honest, rate)
        self._route(transit, self._link, out[:honest], None)
        return out

    def _to_server(self, rows: Tensor, delivery: Delivery, out: Tensor | None, rate: float | None) -> Tensor:
        """The pivot is the server's model if the messages are models, and otherwise its previous aggregate."""
        state, attackers = self._trial.state, self._route.attackers
        reference = state["models"][:1] if self._carries == "models" else None
        rows[:1] = self.pivot if reference is None else reference
        stand_ins = len(delivery.attackers) if attackers.forges and not len(delivery.honest) else 0
        if stand_ins and attackers.poisons:
            rows[1 + stand_ins : 1 + 2 * stand_ins] = rows[1 : 1 + stand_ins]
        groups = [self._among_rows(group, 1 + stand_ins) for group in delivery.groups]
        transit = self._transit(rows, delivery, 1 + stand_ins, groups, np.zeros(1, dtype=int), rate, stand_ins)
        aggregate = self._route(transit, self._link, self.pivot, reference)
        return aggregate.clone() if out is None else out.copy_(aggregate)

    def _among_rows(self, group: Group, unsent: int) -> Group:
        held = group.held + unsent
        if not self._trial.has_server:
            held[:, 0] = group.receivers
        return replace(group, held=held)

    def _transit(
        self,
        rows: Tensor,
        delivery: Delivery,
        unsent: int,
        groups: list[Group],
        pivots: np.ndarray,
        rate: float | None,
        stand_ins: int = 0,
    ) -> Transit:
        trial = self._trial
        call = trial.calls[self._name]
        trial.calls[self._name] += 1
        labels = (self._name,) if trial.has_server and not call else (self._name, call)
        return Transit(
            rows=rows[: unsent + len(delivery.honest) + len(delivery.attackers)],
            unsent=unsent,
            honest=delivery.honest,
            attackers=delivery.attackers,
            groups=groups,
            pivots=pivots,
            sender_ids=trial.sender_ids,
            context=trial.for_exchange(self._carries, rate),
            key=trial.key(trial.round, *labels),
            shuffles=self._route.shuffles,
            stand_ins=stand_ins,
            graph=delivery.graph,
            room=rows if delivery.graph else None,
        )

    def _check(self, messages: Tensor, delivery: Delivery) -> None:
        if delivery.has_server != self._trial.has_server:
            raise ValueError(f"For this delivery the protocol must say `has_server = {delivery.has_server}`.")
        if messages.shape != (expected := (len(delivery.trainers), self._trial.layers.size)):
            raise ValueError(
                f"expected messages of shape {expected}, one for each trainer, not {tuple(messages.shape)}."
            )
        for group in delivery.groups:
            if (sizes := (group.held.shape[1], group.f)) not in self._checked:
                try:
                    self._route.defence.check(*sizes)
                except BoundError as error:
                    if not delivery.graph:
                        where = "the server" if delivery.has_server else f"node {group.receivers[0]}"
                        raise BoundError(error.key, f"at {where}, {error.problem}") from None
                    self._route.defence.too_few.add(sizes)
                self._checked.add(sizes)

    def _allocated(self, rows: int) -> Tensor:
        like = self._trial.initial_model
        return backends.of(like).empty(rows, like)


class Broadcast:
    """Takes one kind of message from the server to clients, through the downlink."""

    def __init__(self, trial: TrialContext, name: str, side_floats: int) -> None:
        self._trial, self._labels = trial, (name,) if name else ()
        self._link = trial.link("downlink", name and f".{name}", side_floats)

    def __call__(self, vector: Tensor, copies: int, references: Tensor | None = None) -> Tensor:
        """`vector` (1, d) as that many clients decode it: one row for all, or one for each of their own models."""
        return self._link.broadcast(vector, copies, self._trial.key(self._trial.round, *self._labels), references)

    def count(self, copies: int) -> None:
        """Count further deliveries of a message."""
        self._link.count(copies)
