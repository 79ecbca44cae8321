"""What one receiver sees, the same under every protocol, and the base of the rules that remember."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monna.channel.link import State
from monna.context.examples import Examples
from monna.context.memory import Stateful
from monna.defence.batched_inbox import BatchedInbox, Mixture


class Inbox:
    """`k` messages, of which `f` are assumed bad. A peer's own is first, and the others come in a random order.

    Every tensor is a copy. Distances and norms are squared, in float64, and infinite for a broken message.
    """

    def __init__(self, batched: BatchedInbox) -> None:
        assert batched.context is not None
        self._batched, self._context, self._receiver = batched, batched.context, int(batched.receivers[0])
        self.k, self.f, self.key = batched.k, batched.f, batched.key("receiver", self._receiver)
        self.round, self.layers = batched.round, batched.layers
        self.latest_mix: Mixture | None = None

    @property
    def senders(self) -> Tensor:
        """(k,): ids from 0 to n - 1, which last through the trial and say nothing of who is honest."""
        return self._batched.senders[0].clone()

    @property
    def weights(self) -> Tensor:
        """(k,): what the protocol would give each in the plain mean. They sum to 1."""
        return self._batched.shares()[0].to(self._batched.pool.vectors.dtype)

    @property
    def previous(self) -> Tensor:
        """(d,): the receiver's model at the start of the round."""
        return self._context.previous_of(self._receiver)

    @cached_property
    def updates(self) -> Tensor:
        """(k, d): each message as a change of `previous`."""
        return self._context.to_update(self._messages(), self.previous)

    @cached_property
    def models(self) -> Tensor:
        """(k, d): each message as the model that it leads to."""
        return self._context.to_model(self._messages(), self.previous)

    @cached_property
    def trusted(self) -> Examples:
        """The examples that the setting `trusted` holds out."""
        return self._context.trusted(self._receiver)

    @property
    def trusted_update(self) -> Tensor:
        """(d,): the update that this round's local training makes of them, from `previous`."""
        return self._context.trusted_update(self._receiver)

    def own_examples(self, size: int) -> Examples:
        """A fresh sample of a peer's own shard."""
        if self._context.has_server:
            raise ValueError("A server has no shard of its own. Use inbox.trusted, with the setting `trusted`.")
        return self._context.sample(np.array([self._receiver]), size, self.key("examples"), self._receiver)

    def distances(self) -> Tensor:
        """(k, k), between the updates."""
        return self._batched.distances()[0] * self._context.scale**2

    def norms(self) -> Tensor:
        """(k,), of the updates."""
        updates = self._context.to_update(self._messages(), self.previous)
        norms = torch.linalg.vector_norm(updates, dim=1).double().square_()
        return norms.nan_to_num_(torch.inf, torch.inf)

    def mix(self, weights: Tensor) -> Tensor:
        """(d,): the sum of the updates times `weights` (k,). A broken update of weight 0 does no harm."""
        pool = self._batched.pool
        weights = torch.as_tensor(weights, device=pool.vectors.device).double()
        if weights.shape != (self.k,):
            raise ValueError(f"expected a weight for each of the {self.k} messages, not shape {tuple(weights.shape)}.")
        self.latest_mix = self._batched.mix(weights.detach()[None])
        if weights.requires_grad:
            updates = self._context.to_update(self._messages(), self.previous)
            is_ignored = (weights == 0)[:, None] & ~updates.isfinite()
            return weights.to(updates.dtype) @ updates.masked_fill_(is_ignored, 0)
        total = self.latest_mix.written_out()[0]
        return self._context.to_update(total, self.previous, copies=weights.sum().to(total.dtype))

    def average(self, weights: Tensor) -> Tensor:
        """(d,): `mix` with the weights scaled to sum to 1. If all are 0, so is the update."""
        weights = torch.as_tensor(weights).double()
        return self.mix(torch.where(weights.sum() == 0, 0, weights / weights.sum()))

    def _messages(self) -> Tensor:
        ((vectors, _),) = self._batched.each()
        return vectors


class Rule(Stateful):
    """Base of the aggregators and pre-aggregators that remember, or see more than vectors."""

    def apply(self, state: State, inbox: Inbox) -> tuple[Tensor, Mapping[str, Any]]:
        """The update (d,), or a pre-aggregator's updates (k, d), and the receiver's new state.

        An attack's search calls this too and drops the state, so it must change nothing else.
        """
        raise NotImplementedError
