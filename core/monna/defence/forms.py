"""The forms in which a rule or a pre-aggregator can be written, and how each is called."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor

from monna.config.bounds import count_after
from monna.config.choice import Choice
from monna.config.specs import RuleSpec
from monna.context.memory import Memory
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.inbox import Inbox
from monna.defence.mixture import Mixture
from monna.defence.tracing import cut_loose


class Form:
    """One step of a defence. Only a step that is to `advance` keeps its new state."""

    def __init__(self, choice: Choice[RuleSpec]) -> None:
        self.choice = choice

    def with_states(self, change: Callable[[Tensor], Tensor]) -> Self:
        """As `Memory.with_states`."""
        return self

    def prepare(self, inbox: BatchedInbox, advance: bool) -> BatchedInbox:
        """Run it as a pre-aggregator."""
        raise NotImplementedError

    def aggregate(self, inbox: BatchedInbox, advance: bool) -> Mixture:
        """Run it as the rule."""
        raise NotImplementedError

    def _checked(self, returned: Any, inbox: BatchedInbox, *rows: int) -> Tensor:
        title, like = f"{self.choice.entry.kind} {self.choice.name}", inbox.pool.vectors
        tensor, expected = as_result(title, returned).to(like), (*rows, like.shape[1])
        if tensor.shape != expected:
            raise ValueError(f"{title} returned shape {tuple(tensor.shape)}, not {expected}.")
        return tensor


class Remembering(Form):
    """A step that is a class."""

    def __init__(self, choice: Choice[RuleSpec], memory: Memory) -> None:
        super().__init__(choice)
        self.memory = memory

    def with_states(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(self.choice, self.memory.with_states(change))


class BatchedForm(Form):
    """`def rule(inbox)` serves many receivers at once."""

    def prepare(self, inbox: BatchedInbox, advance: bool) -> BatchedInbox:
        return self.choice.partial()(inbox)

    def aggregate(self, inbox: BatchedInbox, advance: bool) -> Mixture:
        return self._as_mixture(self.choice.partial()(inbox), inbox)

    def _as_mixture(self, result: Any, inbox: BatchedInbox) -> Mixture:
        if isinstance(result, Mixture):
            return result.settled(inbox.received)
        values = self._checked(result, inbox, inbox.r)
        # It may be a view of the pool, whose rows the aggregates are about to overwrite.
        return Mixture(inbox.pool, None, values if self.choice.spec.pure else values.clone())


class BatchedClassForm(Remembering, BatchedForm):
    """A `BatchedRule` gets one receiver's state, and all its rows of an inbox of updates."""

    def prepare(self, inbox: BatchedInbox, advance: bool) -> BatchedInbox:
        raise ValueError(f"{self.choice.name} is a BatchedRule, which only an aggregator can be. Make it a Rule.")

    def aggregate(self, inbox: BatchedInbox, advance: bool) -> Mixture:
        return self._as_mixture(self.memory.apply(inbox.meaning.node_of(inbox.receivers[0]), inbox, advance), inbox)


class PlainForm(Form):
    """`def rule(vectors)` gets copies of one receiver's vectors. As a pre-aggregator it needs an inbox of one."""

    def prepare(self, inbox: BatchedInbox, advance: bool) -> BatchedInbox:
        ((vectors, pivot),) = inbox.each()
        result = self.choice.partial(f=inbox.f, pivot=pivot)(vectors)
        return inbox.replaced(self._checked(result, inbox, count_after(self.choice, inbox.k)))

    def aggregate(self, inbox: BatchedInbox, advance: bool) -> Mixture:
        values, held = inbox.pool.vectors.new_empty(inbox.r, inbox.pool.vectors.shape[1]), inbox.each()
        for receiver in range(inbox.r):
            vectors, pivot = next(held)
            values[receiver] = self._checked(self.choice.partial(f=inbox.f, pivot=pivot)(vectors), inbox)
            del vectors  # The next receiver's then take the same memory, which is still in the cache.
        return Mixture(inbox.pool, None, values)


class ClassForm(Remembering):
    """A `Rule` gets one receiver's state and `Inbox`, and returns updates. It needs an inbox of one receiver."""

    def prepare(self, inbox: BatchedInbox, advance: bool) -> BatchedInbox:
        own = Inbox(inbox)
        result = self.memory.apply(inbox.meaning.node_of(inbox.receivers[0]), own, advance)
        updates = self._checked(result, inbox, count_after(self.choice, inbox.k))
        return inbox.replaced(inbox.meaning.to_message(updates, own.previous))

    def aggregate(self, inbox: BatchedInbox, advance: bool) -> Mixture:
        own = Inbox(inbox)
        update = self._checked(self.memory.apply(inbox.meaning.node_of(inbox.receivers[0]), own, advance), inbox)
        values = inbox.meaning.to_message(update, own.previous)[None]
        if own.latest_mix is None:
            return Mixture(inbox.pool, None, values)
        return Mixture(inbox.pool, own.latest_mix.coefficients, values, own.latest_mix.by_slot)


@cache
def keep_freed_memory() -> None:
    """A rule for one receiver frees its tensors in every call, and faulting them in again takes a third of its time.

    Once glibc has freed a block, it keeps memory of that size, up to 32 MiB (`M_MMAP_THRESHOLD` in mallopt(3)). This
    one is never touched, so it takes none.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def as_result(title: str, returned: Any) -> Tensor:
    """What the component with this title has returned, as a tensor."""
    try:
        return cut_loose(torch.as_tensor(returned))
    except (RuntimeError, TypeError, ValueError):
        raise ValueError(f"{title} returned {type(returned).__qualname__}, not a tensor.") from None
