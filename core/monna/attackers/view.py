"""What attackers see."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from monna import ops
from monna.attackers.rehearsal import Harm, Opponent
from monna.attackers.searcher import Searcher
from monna.channel.transit import Transit
from monna.config.choice import Choice
from monna.config.specs import AttackSpec
from monna.context.examples import Examples
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.defence import Aggregates, Defence, as_result
from monna.defence.neighbourhoods import Neighbourhoods, is_sparse

_SAMPLE = 256


class AttackView:
    """The `honest` messages (h, d) of a round, and their `mean`.

    `f` attackers send this round, to `r` receivers.
    """

    def __init__(
        self,
        transit: Transit,
        mean: Tensor,
        defence: Defence,
        attack: Choice[AttackSpec],
        preview: Callable[[Tensor], Tensor] | None,
    ) -> None:
        self._transit, self._context, self._defence = transit, transit.context, defence
        self._attack, self._preview, self._mean = attack, preview, mean
        self._honest, self.mean, self.key = transit.rows[transit.visible], mean.clone(), transit.key("attack")
        self.f, self.r = len(transit.attackers), len(transit.pivots)
        self.round, self.layers = transit.context.round, transit.context.layers
        self.has_server, self.graph = transit.context.has_server, transit.graph
        # Whether a message moves the model along itself, or against.
        self.sign = math.copysign(1, transit.context.scale)
        self.has_honest_senders = not transit.stand_ins
        self.has_searched = False

    @cached_property
    def honest(self) -> Tensor:
        # A plug-in gets a copy, or an operation in place would rewrite what the honest nodes sent.
        return self._honest if self._attack.entry.built_in else self._honest.clone()

    @property
    def n(self) -> int:
        return len(self._honest) + self.f

    @cached_property
    def std(self) -> Tensor:
        """The sample standard deviation of each coordinate."""
        return ops.deviation(self._honest, self._mean)

    @property
    def poisoned(self) -> Tensor:
        """(f, d): what a data attack's training has made of the attackers' messages."""
        if not self._attack.spec.poisons:
            raise ValueError("Only a monna.DataAttack trains, and so has `poisoned` messages.")
        first = self._transit.first_attacker
        return self._transit.rows[first : first + self.f].clone()

    # Who is who.

    @property
    def senders(self) -> Tensor:
        """(h,): the ids under which rules see the honest messages."""
        transit = self._transit
        return ops.on_device(transit.sender_ids[transit.attackers if transit.stand_ins else transit.honest], self._mean)

    @property
    def attackers(self) -> Tensor:
        """(f,): the attackers' own ids."""
        return ops.on_device(self._transit.sender_ids[self._transit.attackers], self._mean)

    @property
    def pivots(self) -> Tensor:
        """(r, d): each peer's own message, or the server's pivot."""
        transit = self._transit
        return torch.index_select(transit.rows, 0, ops.on_device(transit.pivots, self._mean), out=transit.empty(self.r))

    @property
    def hears(self) -> Tensor:
        """(r, h): which honest messages each receiver holds."""
        transit = self._transit
        hears = np.zeros((self.r, len(transit.nodes)), dtype=bool)
        for group in transit.groups:
            hears[group.receivers[:, None], group.held] = True
        hears = hears[:, transit.visible]
        return ops.on_device(
            hears if self._context.has_server else hears | np.eye(*hears.shape, dtype=bool), self._mean
        )

    def honest_pulls(self) -> Tensor:
        """(r, d): for each peer, Σ w (x - its own) over the honest messages x that it holds, with its links' w."""
        if not self.graph:
            raise ValueError("honest_pulls needs a protocol on a graph, such as gossip.")
        pulls = self._transit.empty(self.r)
        for receivers, near in Neighbourhoods(replace(self._transit, strides=(0, 0))):
            parts = []
            for inbox in near.inboxes:
                weights = inbox.pulls() * (inbox.received < near.honest) / self.graph.step
                parts.append(Aggregates(inbox.pool, None, inbox.mix(weights, -weights.sum(1)).coefficients))
            Aggregates.of(near.inboxes, parts).written_out(pulls[receivers])
        return pulls

    # The same under every protocol.

    @property
    def previous(self) -> Tensor:
        """(d,): the server's model, or the honest peers' mean, at the start of the round."""
        return self._previous.clone()

    @cached_property
    def _previous(self) -> Tensor:
        return self._context.previous_of(None)

    @property
    def updates(self) -> Tensor:
        """(h, d): the honest messages as changes of `previous`."""
        return self.to_update(self._honest)

    @property
    def models(self) -> Tensor:
        """(h, d): the models that they lead to."""
        return self._context.to_model(self._honest, self._previous)

    @property
    def mean_model(self) -> Tensor:
        """(d,): the mean of those."""
        return self._mean.clone() if self._context.carries == "models" else self._previous + self.to_update(self._mean)

    def to_update(self, messages: Tensor) -> Tensor:
        return self._context.to_update(messages, self._previous)

    def to_message(self, updates: Tensor) -> Tensor:
        return self._context.to_message(updates, self._previous)

    def to_each(self, updates: Tensor) -> Tensor:
        """(r, 1, d): the messages that each receiver takes for its row of `updates`, from its own model."""
        previous = torch.stack([self._context.previous_of(receiver) for receiver in self._each_receiver()])
        return self._context.to_message(updates, previous)[:, None]

    def trusted_updates(self) -> Tensor:
        """(r, d): what the trusted data gives each receiver, for an attack that is meant to know that."""
        return torch.stack([self._context.leaked_update(receiver) for receiver in self._each_receiver()])

    def _each_receiver(self) -> range:
        if not self._attack.spec.knows_receivers:
            raise ValueError(f"To ask about each receiver, register {self._attack.name} with `knows_receivers=True`.")
        return range(self.r)

    # The loss.

    def examples(self, size: int = _SAMPLE, own: bool = False) -> Examples:
        """A fresh sample of all nodes' shards, or of the attackers' `own`. Never of validation or test data."""
        shards = self._transit.attackers if own else None
        return self._context.sample(shards, size, self.key("examples"), None)

    def loss(self, models: Tensor) -> Tensor:
        return self._examples.loss(models)

    def gradient(self, model: Tensor) -> Tensor:
        return self._examples.gradient(model)

    @cached_property
    def _examples(self) -> Examples:
        return self.examples()

    # The defence, in its present state. Trying it out never advances it.

    def defend(self, messages: Tensor) -> Tensor:
        """(r, d): the receivers' aggregates, as messages, if the attackers sent `messages` through the uplink."""
        if isinstance(messages, Tensor) and messages.requires_grad:
            raise ValueError("No gradient flows through view.defend. Detach the messages.")
        self.has_searched = True
        forged = self.shaped(messages)
        if self._preview:
            forged = self._preview(forged.to(self._mean).flatten(0, 1).clone()).view(forged.shape)
        transit = self._transit.with_forged(forged, in_place=False)

        def served(inboxes: list[BatchedInbox]) -> Tensor:
            unknown_draws = [replace(each, key=each.key("search")) for each in inboxes]
            return self._defence.serve(unknown_draws, advance=False).written_out()

        if is_sparse(transit):
            return torch.cat([served(near.inboxes) for _, near in Neighbourhoods(transit)])
        return served(transit.inboxes(transit.pool(self._mean)))

    def strongest(self, direction: Tensor, either_sign: bool = False, *, blind: bool = False) -> Tensor:
        """The z at which mean + z x direction moves the receivers' mean aggregate furthest from the honest mean.

        A `blind` search leaves out the uplink's codecs, and tries just one draw of a random defence.
        """
        found = self._searcher(blind).for_all(self._as_message(direction)[None], None, either_sign)
        return found.z[0].to(self._mean.dtype)

    def push(self, direction: Tensor, either_sign: bool = False) -> Tensor:
        """The message that moves the models furthest along `direction`: the mean, plus the strongest step that way."""
        along = self.sign * direction
        return self._mean + self.strongest(along, either_sign) * along

    def most_harmful(
        self,
        directions: Tensor,
        gradient: Tensor | None = None,
        either_sign: bool = False,
        *,
        apart: bool = False,
        start: Tensor | None = None,
    ) -> Tensor:
        """The messages that raise the loss most, along one of the `directions` in which the models could move.

        The rise is taken to first order, along `gradient`, and as the uplink would deliver the messages. They start
        from the mean, or from `start`; with `apart`, each receiver's starts from its pivot and has its own z.
        """
        gradient = self.gradient(self.mean_model) if gradient is None else gradient
        directions = self._as_message(self.sign * directions).view(-1, len(self._mean))
        harm, searcher = Harm(self._as_message(self.sign * gradient), apart, start), self._searcher()
        found = (searcher.for_each if apart else searcher.for_all)(directions, harm, either_sign)
        z = found.z[:, None].to(self._mean.dtype)
        along = directions if len(directions) == 1 else directions[found.line]
        if apart:
            return self.pivots.addcmul_(z, along)[:, None]
        return torch.addcmul(self._mean if start is None else start, z, along)[0]

    def push_apart(self, directions: Tensor, out: Tensor | None = None) -> Tensor:
        """(r, 1, d): each peer's own message plus z times its row of `directions`, a message too.

        Its z ≥ 0 is the one that moves its aggregate furthest that way. `out` may be `directions`.
        """
        if not self.graph or directions.shape != (self.r, len(self._mean)):
            raise ValueError(f"push_apart needs a graph, and a direction for each of the {self.r} receivers.")
        directions = self._as_message(directions)
        found = self._searcher().for_each(directions, Harm(None, apart=True), either_sign=False)
        # On a graph, the peers' own messages are the first rows.
        own, z = self._transit.rows[: self.r], found.z[:, None].to(self._mean.dtype)
        return torch.addcmul(own, z, directions, out=self._transit.empty(self.r) if out is None else out)[:, None]

    def _as_message(self, directions: Tensor) -> Tensor:
        return directions.detach().to(self._mean).contiguous()

    def _searcher(self, blind: bool = False) -> Searcher:
        self.has_searched = True
        opponent = Opponent(self._defence, None if blind else self._preview, averages_draws=not blind)
        return Searcher(self._transit, self._mean, opponent)

    def shaped(self, messages: object) -> Tensor:
        """An attack's result as (1 or r, 1 or f, d)."""
        forged, d = as_result(f"attack {self._attack.name}", messages), len(self._mean)
        shapes = [(d,), (self.f, d), (self.r, 1, d), (self.r, self.f, d)]
        if forged.shape not in shapes:
            allowed = " or ".join(map(str, dict.fromkeys(shapes)))
            raise ValueError(f"attack {self._attack.name} returned shape {tuple(forged.shape)}, not {allowed}.")
        return forged[(None,) * (3 - forged.ndim)]
