"""A chain of pre-aggregators and a rule, applied to every receiver of an exchange."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from monna import backends, logbook
from monna.config.bounds import check_defence
from monna.config.choice import Choice
from monna.config.specs import AggregatorSpec, RuleSpec
from monna.context.context import Context
from monna.context.memory import Memory
from monna.defence.as_updates import AsUpdates
from monna.defence.batched_inbox import TABLE_ELEMENTS, BatchedInbox
from monna.defence.flags import Flags
from monna.defence.forms import BatchedClassForm, BatchedForm, ClassForm, Form, PlainForm, keep_freed_memory
from monna.defence.inbox import BatchedRule, Rule
from monna.defence.inboxes import Inboxes
from monna.defence.leaving_out import left_out
from monna.defence.mixture import Mixture, joined
from monna.defence.vmapped import Vmapped
from monna.errors import BoundError
from monna.graph.delivery import Delivery
from monna.records.records import Records
from monna.state import State


class Defence:
    """Steps that are classes get a state for each of the `receivers`, in `state` under names that end in `suffix`."""

    def __init__(
        self,
        rule: Choice[RuleSpec],
        pre_aggregators: Sequence[Choice[RuleSpec]],
        context: Context,
        receivers: int,
        state: State,
        suffix: str = "",
    ) -> None:
        def form_of(step: Choice[RuleSpec], name: str) -> Form:
            if step.entry.is_a(Rule):
                memory = Memory(step, context.labelled(name), receivers, state, name + suffix)
                return BatchedClassForm(step, memory) if step.entry.is_a(BatchedRule) else ClassForm(step, memory)
            return BatchedForm(step) if step.entry.parameters[0] == "inbox" else PlainForm(step)

        self._pre_aggregators = [form_of(step, f"pre_aggregator{at}") for at, step in enumerate(pre_aggregators)]
        self._rule = form_of(rule, "aggregator")
        self._steps = steps = (*pre_aggregators, rule)

        self.title = "+".join(step.name for step in steps)
        self.has_classes = any(step.entry.is_a(Rule) for step in steps)
        rules = [each.spec for step in steps for each in step.family() if isinstance(each.spec, RuleSpec)]
        self.is_pure = all(spec.pure for spec in rules)
        self.says_random = any(spec.random for spec in rules)
        asks_for_updates = isinstance(rule.spec, AggregatorSpec) and rule.spec.on_updates
        self._converts = rule.entry.is_a(BatchedRule) or (asks_for_updates and not rule.entry.is_a(Rule))
        self.sees_updates = self.has_classes or self._converts
        self.is_sketchable = not self.sees_updates and all(step.spec.sketchable for step in steps)
        """Whether every step gives a fair estimate from exact distances and a sample of the coordinates."""
        self.allows_shortcuts = not self.is_sketchable and all(spec.shortcuts for spec in rules)

        if not all(isinstance(form, BatchedForm) for form in (*self._pre_aggregators, self._rule)):
            keep_freed_memory()
        self._can_serve: dict[tuple[int, int], bool] = {}
        self._scratch: Tensor | None = None

    def check(self, delivery: Delivery) -> None:
        """Refuse receivers that hold too few vectors. Peers that have lost links or neighbours keep their own."""
        for group in delivery.groups:
            if (k_and_f := (group.held.shape[1], group.f)) in self._can_serve:
                continue
            try:
                check_defence(self._steps[:-1], self._steps[-1], *k_and_f)
                self._can_serve[k_and_f] = True
            except BoundError as error:
                if not (delivery.graph or delivery.misses_peers):
                    where = "the server" if delivery.has_server else f"node {group.receivers[0]}"
                    raise BoundError(error.key, f"at {where}, {error.problem}") from None
                self._can_serve[k_and_f] = False

    def count_skipped(self, delivery: Delivery) -> int:
        """How many receivers of a delivery that has passed `check` keep their own vector."""
        return sum(len(each.receivers) for each in delivery.groups if not self._can_serve[each.held.shape[1], each.f])

    def serve(self, inboxes: Inboxes, out: Tensor, records: Records) -> Tensor:
        """Write each receiver's aggregate to its row of `out`, and record whom it trusted and how long that took."""
        # `out` may be rows that later neighbourhoods still read.
        results = out if inboxes.are_together else self._scratch_like(out)
        records.trust.begin_exchange()
        for near in inboxes:
            held = [replace(each, flags=Flags()) for each in near.inboxes] if records.detection.is_on else near.inboxes
            with records.stopwatch.running():
                parts = [self(inbox, advance=True) for inbox in held]
                whole = joined(parts, [inbox.receivers for inbox in held])
            # Before the aggregates are written, perhaps over the messages.
            for inbox, part in zip(held, parts, strict=True):
                self._note(inbox, part, records)
            records.trust.note_pool(whole.coefficients, near.honest.stop, near.pivots)
            with records.stopwatch.running():
                whole.written_out(results[near.span])
        return out.copy_(results)

    def try_out(self, inboxes: Inboxes) -> Tensor:
        """The aggregates as attackers foresee them, who know the defence and its state but not its random draws."""
        results = []
        for near in inboxes:
            parts = [self(replace(inbox, key=inbox.key("search"))) for inbox in near.inboxes]
            results.append(joined(parts, [inbox.receivers for inbox in near.inboxes]).written_out())
        return results[0] if len(results) == 1 else torch.cat(results)

    def with_states(self, change: Callable[[Tensor], Tensor]) -> "Defence":
        """One for a search, with each tensor of the steps' states changed. A tensor has a row for each receiver."""
        other = copy(self)
        *other._pre_aggregators, other._rule = (
            form.with_states(change) for form in (*self._pre_aggregators, self._rule)
        )
        return other

    def vmapped(self) -> "Defence":
        """One for a search, whose rule serves many receivers at once if it can."""
        other = self.with_states(lambda rows: rows)
        if isinstance(other._rule, PlainForm | ClassForm):
            other._rule = Vmapped(other._rule)
        return other

    def has_drawn_nothing(self) -> bool:
        """Whether that is certain, since its rule has run under `vmap`, and the steps before it are pure."""
        has_run = isinstance(self._rule, Vmapped) and self._rule.works is True
        return has_run and all(form.choice.spec.pure for form in self._pre_aggregators)

    def __call__(self, inbox: BatchedInbox, advance: bool = False) -> Mixture:
        """One inbox's aggregates. Unless it is to `advance`, no state is kept, and nothing is logged or flagged."""
        if inbox.flags and not advance:
            inbox = replace(inbox, flags=None)
        if self._has_too_few(inbox):
            return Mixture(inbox.pool, inbox.mix(0 * inbox.ones(), inbox.ones()[:, 0]).coefficients)
        results, rows = [], []
        with self._running(inbox, advance):
            for some, held in self._portions(inbox):
                for form in self._pre_aggregators:
                    held = form.prepare(replace(held, key=held.key(form.choice.name)), advance)
                if self._converts:
                    updates = AsUpdates.of(held)
                    result = updates.as_messages(self._rule.aggregate(updates.inbox, advance))
                else:
                    result = self._rule.aggregate(held, advance)
                results.append(self._in_terms_of(inbox, result))
                rows.append(some)
        return joined(results, rows if self._converts else ())

    def _has_too_few(self, inbox: BatchedInbox) -> bool:
        return not self._can_serve.get((inbox.k, inbox.f), True)

    def _running(self, inbox: BatchedInbox, advance: bool) -> ExitStack:
        stack = ExitStack()
        if not self.is_pure:
            stack.enter_context(inbox.key.for_users(inbox.pool.vectors.device))
        if not advance:
            stack.enter_context(logbook.writing_to(None))
        return stack

    def _portions(self, inbox: BatchedInbox) -> Iterator[tuple[np.ndarray, BatchedInbox]]:
        """As many of its rows at a time as the steps can take, and the inbox of those."""
        if isinstance(self._rule, ClassForm) or not all(
            isinstance(form, BatchedForm) for form in self._pre_aggregators
        ):
            size = 1
        elif self._pre_aggregators or self._rule.choice.spec.tables:
            size = max(1, TABLE_ELEMENTS // (inbox.k * len(inbox.pool.vectors)))
        else:
            size = inbox.r
        # Updates are taken from one receiver's model. A search gives each receiver several rows.
        if self._converts:
            together = [np.flatnonzero(inbox.receivers == receiver) for receiver in np.unique(inbox.receivers)]
        else:
            together = [np.arange(inbox.r)]
        for rows in together:
            for start in range(0, len(rows), size):
                some = rows[start : start + size]
                yield some, inbox if len(some) == inbox.r else inbox.of_receivers(some)

    def _in_terms_of(self, inbox: BatchedInbox, result: Mixture) -> Mixture:
        """Weights say who was trusted only while they belong to the inbox's own vectors, or to its own slots."""
        if result.pool is not inbox.pool:
            return Mixture(inbox.pool, None, result.written_out())
        return replace(result, by_slot=None) if self._pre_aggregators else result

    def _note(self, inbox: BatchedInbox, result: Mixture, records: Records) -> None:
        if self._has_too_few(inbox):
            return  # it has judged none of them
        flagged = inbox.flags.among(inbox.receivers, inbox.senders) if inbox.flags else None
        if result.coefficients is not None:
            weights = inbox.shared_out(result.coefficients) if result.by_slot is None else result.by_slot
            records.trust.note_senders(weights, inbox.senders, inbox.has_own)
            if flagged is None and records.detection.is_on:
                flagged = left_out(inbox, weights)
        if flagged is not None:
            records.detection.note(flagged, inbox.senders, inbox.has_own)

    def _scratch_like(self, out: Tensor) -> Tensor:
        if self._scratch is None or len(self._scratch) < len(out):
            self._scratch = backends.of(out).empty(len(out), out[0])
        return self._scratch[: len(out)]
