"""A chain of pre-aggregators and a rule, applied to every receiver of some inboxes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from monna import logbook
from monna.channel.link import State
from monna.config.bounds import check_defence, count_after
from monna.config.choice import Choice
from monna.config.specs import AggregatorSpec, RuleSpec
from monna.context.context import Context
from monna.context.memory import Memory
from monna.defence.as_updates import AsUpdates
from monna.defence.batched_inbox import TABLE_ELEMENTS, BatchedInbox, Mixture
from monna.defence.inbox import Inbox, Rule
from monna.defence.pool import Pool
from monna.ops import on_device

Step = Choice[RuleSpec]


@dataclass(frozen=True)
class Aggregates:
    """(r, d) as `values`, or as `coefficients` (r, m) of the pool. With both, the latter only say who had weight."""

    pool: Pool
    values: Tensor | None
    coefficients: Tensor | None
    by_slot: Tensor | None = None
    """(r, k): the same for one inbox's slots, where the rule has weighed the messages themselves."""

    def written_out(self, out: Tensor | None = None) -> Tensor:
        if self.values is not None:
            return self.values if out is None else out.copy_(self.values)
        assert self.coefficients is not None
        return self.pool.combine(self.coefficients, out)

    @classmethod
    def of(cls, inboxes: Sequence[BatchedInbox], parts: Sequence["Aggregates"]) -> "Aggregates":
        """The parts of inboxes that share a pool, in the order of their receivers."""
        order = np.concatenate([inbox.receivers for inbox in inboxes]).argsort() if len(inboxes) > 1 else None
        return cls.joined(parts, order)

    @classmethod
    def joined(cls, parts: Sequence["Aggregates"], order: np.ndarray | None = None) -> "Aggregates":
        """Their rows one after another, or in that `order`."""
        if len(parts) == 1:
            return parts[0]

        def rows(tensors: list[Tensor]) -> Tensor:
            return torch.cat(tensors) if order is None else torch.cat(tensors)[on_device(order, tensors[0])]

        weights = [part.coefficients for part in parts if part.coefficients is not None]
        is_mixture = all(part.values is None for part in parts)
        values = None if is_mixture else rows([part.written_out() for part in parts])
        slots = [part.by_slot for part in parts if part.by_slot is not None]
        has_slots = len(slots) == len(parts) and len({each.shape[1] for each in slots}) == 1
        coefficients = rows(weights) if len(weights) == len(parts) else None
        return cls(parts[0].pool, values, coefficients, rows(slots) if has_slots else None)


@dataclass(frozen=True)
class Defence:
    rule: Step
    pre_aggregators: Sequence[Step] = ()
    memories: dict[int, Memory] = field(default_factory=dict)
    """By their place in the chain, the steps that are classes."""
    too_few: set[tuple[int, int]] = field(default_factory=set)
    """The (k, f) that failed links have left, and that it cannot serve. Such a receiver keeps its own vector."""

    @property
    def steps(self) -> tuple[Step, ...]:
        return *self.pre_aggregators, self.rule

    @property
    def converts(self) -> bool:
        """Whether the rule is a function that asks for updates."""
        spec = self.rule.spec
        return isinstance(spec, AggregatorSpec) and spec.on_updates and not self.rule.entry.is_a(Rule)

    @property
    def sketchable(self) -> bool:
        """Whether every step gives a fair estimate from exact distances and a sample of the coordinates."""
        return not (self.memories or self.converts) and all(step.spec.sketchable for step in self.steps)

    def started(self, context: Context, receivers: int, state: State, lane: str = "") -> "Defence":
        """With a first state for each of that many receivers, kept in `state`."""
        names = [*(f"pre_aggregator{place}" for place in range(len(self.pre_aggregators))), "aggregator"]
        memories = {
            place: Memory(step, replace(context, key=context.key(name)), receivers, state, name + lane)
            for place, (step, name) in enumerate(zip(self.steps, names, strict=True))
            if step.entry.is_a(Rule)
        }
        return replace(self, memories=memories)

    def check(self, k: int, f: int) -> None:
        check_defence(self.pre_aggregators, self.rule, k, f)

    def serve(self, inboxes: Sequence[BatchedInbox], advance: bool) -> Aggregates:
        return Aggregates.of(inboxes, [self(inbox, advance) for inbox in inboxes])

    def __call__(self, inbox: BatchedInbox, advance: bool = False) -> Aggregates:
        """Unless it is to `advance`, this is a trial run: no state is kept and nothing is logged."""
        if (inbox.k, inbox.f) in self.too_few:
            return Aggregates(inbox.pool, None, inbox.mix(0 * inbox.ones(), inbox.ones()[:, 0]).coefficients)
        with ExitStack() as stack:
            # Built-ins draw from keys alone, and are spared the cost.
            if not all(step.entry.built_in for step in self.steps):
                stack.enter_context(inbox.key.for_users(inbox.pool.vectors.device))
            if not advance:
                stack.enter_context(logbook.writing_to(None))
            parts, order = [inbox], None
            if self.converts and inbox.r > 1:
                rows = [np.flatnonzero(inbox.receivers == receiver) for receiver in np.unique(inbox.receivers)]
                parts, order = [inbox.of_receivers(each) for each in rows], np.concatenate(rows).argsort()
            results = [self._apply(group, advance) for part in parts for group in self._groups(part)]
            return Aggregates.joined(results, order)

    def _groups(self, inbox: BatchedInbox) -> Iterator[BatchedInbox]:
        if self.memories or not all(map(_is_batched, self.pre_aggregators)):
            size = 1
        elif self.pre_aggregators or self.rule.spec.tables:
            size = max(1, TABLE_ELEMENTS // (inbox.k * len(inbox.pool.vectors)))
        else:
            size = inbox.r
        for start in range(0, inbox.r, size):
            yield inbox if size >= inbox.r else inbox.of_receivers(slice(start, start + size))

    def _apply(self, inbox: BatchedInbox, advance: bool) -> Aggregates:
        pool = inbox.pool
        for place, step in enumerate(self.pre_aggregators):
            inbox = self._prepared(place, replace(inbox, key=inbox.key(step.name)), advance)
        result = self._aggregated(inbox, advance)
        if result.pool is not pool:
            return Aggregates(pool, result.written_out(), None)
        return replace(result, by_slot=None) if self.pre_aggregators else result

    def _prepared(self, place: int, inbox: BatchedInbox, advance: bool) -> BatchedInbox:
        step = self.pre_aggregators[place]
        if _is_batched(step):
            return step(inbox)
        rows = (count_after(step, inbox.k),)
        if place in self.memories:
            return inbox.replaced(self._remembering(place, inbox, rows, advance)[0])
        ((vectors, pivot),) = inbox.each()
        return inbox.replaced(_checked(step, step(vectors, f=inbox.f, pivot=pivot), inbox.pool, rows))

    def _aggregated(self, inbox: BatchedInbox, advance: bool) -> Aggregates:
        if (place := len(self.pre_aggregators)) in self.memories:
            message, mix = self._remembering(place, inbox, (), advance)
            if mix is None:
                return Aggregates(inbox.pool, message[None], None)
            return Aggregates(inbox.pool, message[None], mix.coefficients, mix.by_slot(inbox.received))
        if not self.converts:
            return self._called(inbox)
        assert inbox.context is not None
        updates = AsUpdates.of(inbox)
        result = self._called(replace(updates.inbox, key=inbox.key("receiver", inbox.receivers[0])))
        has_weights = result.coefficients is not None and result.pool is updates.inbox.pool
        weights = updates.of_messages(cast(Tensor, result.coefficients)) if has_weights else None
        return Aggregates(
            inbox.pool, inbox.context.to_message(result.written_out(), inbox.previous), weights, result.by_slot
        )

    def _called(self, inbox: BatchedInbox) -> Aggregates:
        rule, pool = self.rule, inbox.pool
        if not _is_batched(rule):
            values = pool.vectors.new_empty(inbox.r, pool.vectors.shape[1])
            for receiver, (vectors, pivot) in enumerate(inbox.each()):
                values[receiver] = _checked(rule, rule(vectors, f=inbox.f, pivot=pivot), pool, ())
            return Aggregates(pool, values, None)
        result = rule(inbox)
        if isinstance(result, Mixture):
            with_offset = None if result.offset is None else result.written_out().detach()
            return Aggregates(result.pool, with_offset, result.coefficients.detach(), result.by_slot(inbox.received))
        values = _checked(rule, result, pool, (inbox.r,))
        # A plug-in may return a view of the pool, whose rows the result may overwrite.
        return Aggregates(pool, values if rule.entry.built_in else values.clone(), None)

    def _remembering(
        self, place: int, batched: BatchedInbox, rows: tuple[int, ...], advance: bool
    ) -> tuple[Tensor, Mixture | None]:
        """A class's result for the one receiver, as messages again, and its latest mix."""
        assert batched.context is not None
        inbox = Inbox(batched)
        result = self.memories[place].apply(int(batched.receivers[0]), inbox, advance)
        updates = _checked(self.steps[place], result, batched.pool, rows)
        return batched.context.to_message(updates, inbox.previous), inbox.latest_mix


def _is_batched(step: Step) -> bool:
    return not step.entry.is_a(Rule) and step.entry.parameters[0] == "inbox"


def as_result(title: str, returned: Any) -> Tensor:
    try:
        return torch.as_tensor(returned).detach()
    except (RuntimeError, TypeError, ValueError):
        raise ValueError(f"{title} returned {type(returned).__qualname__}, not a tensor.") from None


def _checked(step: Step, result: Any, pool: Pool, rows: tuple[int, ...]) -> Tensor:
    tensor = as_result(f"{step.entry.kind} {step.name}", result).to(pool.vectors)
    expected = (*rows, pool.vectors.shape[1])
    if tensor.shape != expected:
        raise ValueError(f"{step.entry.kind} {step.name} returned shape {tuple(tensor.shape)}, not {expected}.")
    return tensor
