"""A rule that is written for one receiver, run for many at once under `torch.vmap`. Only a search does this.

Whatever `vmap` cannot follow raises an error, such as NumPy, a branch on a value or a random draw. The rule is then
called for one receiver after another, even if it has caught that error itself.
"""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding
from torch.overrides import TorchFunctionMode

from monna import backends
from monna.backends import cuda
from monna.config.choice import Choice
from monna.config.specs import RuleSpec
from monna.context.memory import Memory
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.flags import checked
from monna.defence.forms import ClassForm, Form, PlainForm
from monna.defence.inbox import Inbox
from monna.defence.mixture import Mixture
from monna.keys import Key
from monna.ops import is_free_to_read, on_device
from monna.training.examples import Examples

# The most numbers that the receivers of one call hold, and that a rule makes of those if it subtracts all pairs.
_HELD_NUMBERS, _PAIRED_NUMBERS = 1 << 21, 1 << 25
# Fewer gain nothing.
_LEAST_RECEIVERS = 3


class Vmapped(Form):
    """Serves any number of receivers, for a `form` that calls the rule for each."""

    def __init__(self, form: PlainForm | ClassForm) -> None:
        super().__init__(form.choice)
        self._form = form
        self.works: bool | None = None
        """Whether `vmap` can follow the rule, once that has been tried."""

    def aggregate(self, inbox: BatchedInbox, advance: bool) -> Mixture:
        size = min(_HELD_NUMBERS, _PAIRED_NUMBERS // inbox.k) // (inbox.k * inbox.pool.vectors.shape[1])
        if min(size, inbox.r) >= _LEAST_RECEIVERS and self.works is not False:
            self.works, parts = False, np.array_split(np.arange(inbox.r), -(-inbox.r // size))
            with allowed_to_fail():
                with _vmapping(inbox.pool.vectors):
                    values = torch.cat([self._at_once(inbox.of_receivers(each)) for each in parts])
                self.works = True
                return Mixture(inbox.pool, None, values)
        if isinstance(self._form, PlainForm):
            return self._form.aggregate(inbox, advance)
        results = [self._form.aggregate(inbox.of_receivers(slice(row, row + 1)), advance) for row in range(inbox.r)]
        return Mixture(inbox.pool, None, torch.cat([each.written_out() for each in results]))

    def _at_once(self, inbox: BatchedInbox) -> Tensor:
        form = self._form
        results = _of_class(form.memory, inbox) if isinstance(form, ClassForm) else _of_function(self.choice, inbox)
        return self._checked(results, inbox, inbox.r)


@contextmanager
def allowed_to_fail() -> Iterator[None]:
    """Drops any error but the machine's, whose state says nothing of the rule and must not choose how it is called."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or cuda.is_fault(error):
            raise


def _of_function(choice: Choice[RuleSpec], inbox: BatchedInbox) -> Tensor:
    vectors, received = inbox.written_out()
    rule = torch.vmap(lambda held, pivot: choice.partial(f=inbox.f, pivot=pivot)(held))
    return rule(embedding(received, vectors), embedding(inbox.pivot, inbox.pool.vectors))


def _of_class(memory: Memory, inbox: BatchedInbox) -> Tensor:
    def rule(state: dict[str, Tensor], row: Tensor) -> Tensor:
        own = _VmappedInbox(inbox, row)
        update, _ = memory.spare_component().apply(state, own)
        if update.shape != own.previous.shape:
            raise ValueError("It would broadcast.")
        return inbox.meaning.to_message(update.to(own.previous), own.previous)

    owners = on_device(np.array([inbox.meaning.node_of(each) for each in inbox.receivers]), inbox.received)
    return torch.vmap(rule)(memory.states_of(owners), on_device(np.arange(inbox.r), owners))


@contextmanager
def _vmapping(like: Tensor) -> Iterator[None]:
    """`vmap` refuses torch's random draws. Those of NumPy and Python would be the same for all, so they are here."""
    of_numpy, of_python = np.random.get_state(), random.getstate()
    try:
        with backends.kept(backends.of(like).traceable(), like), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            with _Errors() as errors:
                yield
        if errors.first:
            raise errors.first
        if random.getstate() != of_python or not all(map(np.array_equal, np.random.get_state(), of_numpy)):
            raise RuntimeError("The rule draws random numbers.")
    except Exception:
        np.random.set_state(of_numpy)
        random.setstate(of_python)
        raise


class _Errors(TorchFunctionMode):
    """Notes the first error of a torch call. A rule that catches it and falls back is not the rule that really runs."""

    first: Exception | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return function(*args, **(kwargs or {}))
        except Exception as error:
            self.first = self.first or error
            raise


class _VmappedInbox(Inbox):
    """The inbox in the `row` of `batched` that `vmap` is at."""

    def __init__(self, batched: BatchedInbox, row: Tensor) -> None:
        super().__init__(batched)
        self._row = row

    @property
    def senders(self) -> Tensor:
        return self._own(self._batched.senders)

    @property
    def weights(self) -> Tensor:
        return self._own(self._batched.shares().to(self._batched.pool.vectors.dtype))

    @property
    def previous(self) -> Tensor:
        return self._previous.clone()

    @cached_property
    def _previous(self) -> Tensor:
        return self._of_receiver(self._meaning.previous_of)

    @cached_property
    def trusted(self) -> Any:
        if self._meaning.access.running_stats.numel() and (self._batched.receivers != self._receiver).any():
            self._refuse()  # Each receiver has running statistics of its own.
        return _VmappedExamples(self._meaning.trusted(self._receiver), self._refuse)

    @property
    def trusted_update(self) -> Tensor:
        return self._of_receiver(self._meaning.trusted_update)

    def distances(self) -> Tensor:
        return self._own(self._batched.distances()) * self._meaning.scale**2

    def mix(self, weights: Tensor) -> Tensor:
        weights, messages = torch.as_tensor(weights, device=self._row.device).double(), self._messages()
        if weights.shape != (self.k,):
            raise ValueError("It would broadcast.")
        if not is_free_to_read(messages) or self._batched.broken().any():
            messages = messages.masked_fill(weights[:, None] == 0, 0)
        total = weights.to(messages.dtype) @ messages
        return self._meaning.to_update(total, self._previous, copies=weights.sum().to(total.dtype))

    def flag(self, flagged: Tensor) -> None:
        checked(flagged, (self.k,), self._row)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        """For what needs an inbox of one receiver. `vmap` refuses to tell the row, and so `_Errors` learns of it."""
        raise NotImplementedError(self._row.item())

    key, own_examples, keeping, as_batched = property(_refuse), _refuse, _refuse, _refuse

    def _messages(self) -> Tensor:
        vectors, received = self._batched.written_out()
        return embedding(self._own(received), vectors)

    def _own(self, table: Tensor) -> Tensor:
        """A copy of its row. Plain indexing is many times slower under `vmap`."""
        return embedding(self._row, table.flatten(1)).view(table.shape[1:])

    def _of_receiver(self, vector_of: Callable[[int], Tensor]) -> Tensor:
        receivers, places = np.unique(self._batched.receivers, return_inverse=True)
        vectors = torch.stack([vector_of(receiver) for receiver in receivers.tolist()])
        return embedding(self._own(on_device(places[:, None], vectors))[0], vectors)


class _VmappedExamples:
    """The part of `Examples` that `vmap` can follow."""

    def __init__(self, examples: Examples, refuse: Callable[[], NoReturn]) -> None:
        self._examples, self._refuse = examples, refuse

    def __getattr__(self, name: str) -> NoReturn:
        self._refuse()

    def loss(self, models: Tensor) -> Tensor:
        return _Loss.apply(models, self._examples)


class _Loss(torch.autograd.Function):
    """The candidates differ only in the attackers' messages, so most of their models need be scored just once."""

    @staticmethod
    def forward(models: Tensor, examples: Examples) -> Tensor:
        return examples.loss(models)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        """It has no gradient."""

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, None], models: Tensor, examples: Examples) -> tuple[Tensor, int]:
        models = models.movedim(in_dims[0], 0)
        rows = models.reshape(-1, models.shape[-1])
        if not is_free_to_read(rows):
            return examples.loss(rows).view(models.shape[:-1]), 0
        prints = (rows @ _four_directions(rows.shape[1], rows.dtype)).numpy()
        _, firsts, places = np.unique(prints.view(f"V{prints[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
        return examples.loss(rows.index_select(0, torch.from_numpy(firsts)))[places].view(models.shape[:-1]), 0


@cache
def _four_directions(d: int, dtype: torch.dtype) -> Tensor:
    """Models that lie equally far along each of them are taken to be the same."""
    return torch.from_numpy(Key("fingerprints").rng().standard_normal((4, d))).to(dtype).T
