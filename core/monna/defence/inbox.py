"""What one receiver sees, the same under every protocol, and the base of the rules that remember."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monna.context.memory import Stateful
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.flags import checked
from monna.defence.mixture import Mixture
from monna.keys import Key
from monna.state import State
from monna.training.examples import Examples


class Inbox:
    """What one receiver holds, as a `Rule` sees it under every protocol.

    A peer's own message is first, and the others come in a fresh random order. Every tensor is a copy. Distances and
    norms are **squared**, in float64, and infinite for a broken message. To apply another rule within yours, call
    `monna.delegate(name, inbox)`.
    """

    def __init__(self, batched: BatchedInbox) -> None:
        self._batched, self._meaning, self._receiver = batched, batched.meaning, int(batched.receivers[0])
        self.k = batched.k
        """How many messages the receiver holds."""
        self.f = batched.f
        """How many of them it assumes to be bad."""
        self.round = batched.round
        """The round, counted from 0."""
        self.layers = batched.layers
        """Where each of the model's tensors lies among its d coordinates."""
        self.latest_mix: Mixture | None = None

    @property
    def key(self) -> Key:
        """This receiver's stream of random numbers for this exchange."""
        return self._batched.key("receiver", self._receiver)

    @property
    def senders(self) -> Tensor:
        """The senders' ids `(k,)`, from 0 to n - 1. They last through the trial, and say nothing of who is honest."""
        return self._batched.senders[0].clone()

    @property
    def weights(self) -> Tensor:
        """What the protocol would give each message in the plain mean, `(k,)`. They sum to 1."""
        return self._batched.shares()[0].to(self._batched.pool.vectors.dtype)

    @property
    def previous(self) -> Tensor:
        """The receiver's model `(d,)` at the start of the round."""
        return self._meaning.previous_of(self._receiver)

    @cached_property
    def updates(self) -> Tensor:
        """Each message as a change of `previous`, `(k, d)`."""
        return self._meaning.to_update(self._messages(), self.previous)

    @cached_property
    def models(self) -> Tensor:
        """Each message as the model that it leads to, `(k, d)`."""
        messages = self._messages()
        return messages if self._meaning.holds == "models" else self._meaning.to_model(messages, self.previous)

    @cached_property
    def trusted(self) -> Examples:
        """The `Examples` that the setting `trusted` holds out."""
        return self._meaning.trusted(self._receiver)

    @property
    def trusted_update(self) -> Tensor:
        """The update `(d,)` that this round's local training makes of the trusted examples, from `previous`."""
        return self._meaning.trusted_update(self._receiver)

    def own_examples(self, size: int) -> Examples:
        """Up to `size` `Examples`, freshly drawn from a peer's own shard. A server has none."""
        if self._meaning.has_server:
            raise ValueError("A server has no shard of its own. Use inbox.trusted, with the setting `trusted`.")
        own_shard = np.array([self._meaning.node_of(self._receiver)])
        return self._meaning.sample(own_shard, size, self.key("examples"), self._receiver)

    def distances(self) -> Tensor:
        """The squared distances `(k, k)` between the updates."""
        return self._batched.distances()[0] * self._meaning.scale**2

    def norms(self) -> Tensor:
        """The updates' squared norms `(k,)`."""
        updates = self._meaning.to_update(self._messages(), self.previous)
        norms = torch.linalg.vector_norm(updates, dim=1).double().square_()
        return norms.nan_to_num_(torch.inf, torch.inf)

    def mix(self, weights: Tensor) -> Tensor:
        """The sum `(d,)` of the updates times `weights` `(k,)`. A broken update of weight 0 does no harm.

        The weights of the latest mix are recorded as the rule's trust. Autograd flows through them.
        """
        pool = self._batched.pool
        weights = torch.as_tensor(weights, device=pool.vectors.device).double()
        if weights.shape != (self.k,):
            raise ValueError(f"expected a weight for each of the {self.k} messages, not shape {tuple(weights.shape)}.")
        self.latest_mix = self._batched.mix(weights.detach()[None])
        if weights.requires_grad:
            updates = self._meaning.to_update(self._messages(), self.previous)
            is_ignored = (weights == 0)[:, None] & ~updates.isfinite()
            return weights.to(updates.dtype) @ updates.masked_fill_(is_ignored, 0)
        total = self.latest_mix.written_out()[0]
        return self._meaning.to_update(total, self.previous, copies=weights.sum().to(total.dtype))

    def average(self, weights: Tensor) -> Tensor:
        """The same as `mix`, with the weights scaled to sum to 1. If all are 0, so is the result."""
        weights = torch.as_tensor(weights).double()
        return self.mix(torch.where(weights.sum() == 0, 0, weights / weights.sum()))

    def flag(self, flagged: Tensor) -> None:
        """Name the messages that the rule takes for attackers'. It changes no result but the detection's scores.

        A rule that does not call this is judged by its weights. So call it in every round, even if it flags nobody.
        Several calls add up. After `bucketing` it does nothing, since a bucket has no sender.

        Args:
            flagged: True or False for each message, `(k,)`.
        """
        self._batched.flag(checked(flagged, (self.k,), self._batched.received)[None])

    def keeping(self, slots: Tensor) -> "Inbox":
        """The inbox of only the messages in `slots` `(k',)`. They all have the same weight."""
        return Inbox(self._batched.keeping(slots[None]))

    def as_batched(self) -> BatchedInbox:
        # For `monna.delegate`.
        return self._batched

    def _messages(self) -> Tensor:
        vectors, received = self._batched.written_out()
        return vectors.index_select(0, received[0])


class Rule(Stateful):
    """The base class of aggregators and pre-aggregators that remember, or need more than the vectors.

    Each receiver has a state of its own for each kind of message. `Simulation.state_dict` holds it as
    `aggregator.NAME`, with a row for each receiver. Annotated attributes are the rule's options.

    Example:
        ```python
        @monna.aggregator
        class Smoothed(monna.Rule):
            decay: monna.Share = 0.5

            def init(self, context):
                return {"update": torch.zeros(context.d)}

            def apply(self, state, inbox):
                update = inbox.updates.median(0).values.lerp(state["update"], self.decay)
                return update, {"update": update}
        ```
    """

    def apply(self, state: State, inbox: Inbox) -> tuple[Tensor, Mapping[str, Any]]:
        """Aggregate one receiver's messages.

        An attack's search calls this many times a round and drops the state, so it must change nothing else.

        Args:
            state: A copy of the receiver's state, as `init` or the last call returned it.
            inbox: What the receiver holds.

        Returns:
            The update `(d,)`, or a pre-aggregator's updates `(k, d)`, and the new state.
        """
        raise NotImplementedError

    @classmethod
    def keeps_state(cls) -> bool:
        return cls.init is not Stateful.init


class BatchedRule(Rule):
    """The base class of aggregators that remember, and that an attack's search should try quickly.

    Its `apply` gets a `BatchedInbox` of one receiver's updates. That has a row for each of a search's candidates, and
    otherwise just one. In all else it is a `Rule`.

    Example:
        ```python
        @monna.aggregator
        class Smoothed(monna.BatchedRule):
            def init(self, context):
                return {"update": torch.zeros(context.d)}

            def apply(self, state, inbox):
                updates = (inbox.median() + state["update"]) / 2
                return updates, {"update": updates[0]}
        ```
    """

    def apply(  # type: ignore[override]
        self, state: State, inbox: BatchedInbox
    ) -> tuple[Tensor | Mixture, Mapping[str, Any]]:
        """Return `inbox.mix(weights)` or the updates `(r, d)`, and the new state that the first row leads to."""
        raise NotImplementedError
