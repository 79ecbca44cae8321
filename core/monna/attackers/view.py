"""What attackers see."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from monna import ops
from monna.attackers.forecast import Forecast
from monna.attackers.refinement import Refined, Refinement
from monna.attackers.scene import Harm, Opponent
from monna.attackers.search import Search
from monna.attackers.team import Team
from monna.channel.buffer import Buffer
from monna.channel.turn import Turn
from monna.config.choice import Choice
from monna.config.specs import AttackSpec
from monna.defence.forms import as_result
from monna.defence.inboxes import Inboxes
from monna.defence.mixture import joined
from monna.defence.tracing import with_gradient
from monna.training.examples import Examples

_SAMPLE, _REHEARSED_NODES = 256, 16


class AttackView:
    """What the attackers see in one exchange: all h honest messages, the data, and the defence.

    Example:
        ```python
        @monna.attack
        def uphill(view):
            return view.most_harmful(view.gradient(view.mean_model))
        ```
    """

    def __init__(self, sent: Buffer, turn: Turn, opponent: Opponent, attack: Choice[AttackSpec], team: Team) -> None:
        assert sent.mean is not None
        self._team = team
        self._sent, self._turn, self._opponent, self._attack = sent, turn, opponent, attack
        self._delivery, self._meaning = turn.delivery, turn.meaning
        self._honest, self._mean = sent.matrix[sent.visible], sent.mean

        self.mean = sent.mean.clone()
        """The mean `(d,)` of the honest messages."""
        self.f = len(team.sending)
        """How many attackers send in this exchange. Under `mixed`, only those of this attack count."""
        self.r = turn.delivery.receivers
        """How many nodes receive: the honest peers, or the one server."""
        self.round = turn.meaning.round
        """The round, counted from 0."""
        self.layers = turn.meaning.layers
        """Where each of the model's tensors lies among its d coordinates."""
        self.key = turn.key("attack", *team.labels)
        """The attack's stream of random numbers for this exchange."""
        self.has_server = turn.delivery.has_server
        """Whether the messages go to a server, and not to peers."""
        self.graph = turn.delivery.graph
        """The `Graph` that the protocol runs on, or None."""
        self.sign = math.copysign(1, turn.meaning.scale)
        """-1 if the models move against the messages, as they do against gradients, and otherwise 1."""
        self.has_honest_senders = bool(len(turn.delivery.honest))
        """False in a round of attackers alone, whose own training then stands in for the `honest` messages."""
        self.is_draft = team.is_draft
        """Whether the messages that are made with this view are only tried out, so that no attack's state advances."""

    @cached_property
    def honest(self) -> Tensor:
        """The honest messages `(h, d)`, as they are decoded."""
        # Without a copy, an operation in place would rewrite what the honest nodes sent.
        return self._honest if self._attack.spec.pure else self._honest.clone()

    @property
    def n(self) -> int:
        """How many nodes send in this exchange, the attackers included."""
        return len(self._honest) + len(self._delivery.attackers)

    @property
    def rounds_left(self) -> int:
        """How many rounds the trial has still to run, this one included.

        Under a `time_limit` it is an estimate. It needs `knows_length=True` in the attack's decorator.
        """
        if not self._attack.spec.knows_length:
            raise ValueError(f"To ask for the rounds left, register {self._attack.name} with `knows_length=True`.")
        return self._meaning.rounds_left

    @cached_property
    def std(self) -> Tensor:
        """The honest messages' sample standard deviation in each coordinate, `(d,)`."""
        return ops.deviation(self._honest, self._mean)

    @property
    def poisoned(self) -> Tensor:
        """The messages `(f, d)` that the attackers of a `DataAttack` have trained."""
        if not self._attack.spec.poisons:
            raise ValueError("Only a monna.DataAttack trains, and so has `poisoned` messages.")
        return self._sent.attackers_messages.clone()

    # Who is who.

    @property
    def senders(self) -> Tensor:
        """The ids `(h,)` under which rules see the honest messages."""
        return ops.on_device(self._turn.sender_ids[self._trainers], self._mean)

    @property
    def _trainers(self) -> np.ndarray:
        """The nodes whose training the `honest` messages are."""
        return self._delivery.honest if self.has_honest_senders else self._delivery.attackers

    @property
    def attackers(self) -> Tensor:
        """The ids `(f,)` under which rules see the attackers."""
        return ops.on_device(self._turn.sender_ids[self._team.sending], self._mean)

    @property
    def numbers(self) -> np.ndarray:
        """Which attacker each of the f that send is, as `AttackerBatch.attacker` counts them."""
        return self._team.members.searchsorted(self._team.sending)

    @property
    def pivots(self) -> Tensor:
        """Each peer's own message, or the server's pivot, `(r, d)`."""
        return self._sent.empty(self.r).copy_(self._sent.pivots)

    @property
    def hears(self) -> Tensor:
        """Which honest messages each receiver holds, `(r, h)`."""
        hears = np.zeros((self.r, len(self._honest)), dtype=bool)
        for group in self._delivery.groups:
            members, slots = np.nonzero(group.held < len(self._delivery.honest))
            hears[group.receivers[members], group.held[members, slots]] = True
        return ops.on_device(hears, self._mean)

    def honest_pulls(self) -> Tensor:
        """For each peer on a graph, Σ w (x - its own) over the honest messages x that it holds, `(r, d)`.

        The w are the weights of its links.
        """
        if not self.graph:
            raise ValueError("honest_pulls needs a protocol on a graph, such as gossip.")
        pulls = self._sent.empty(self.r)
        for near in Inboxes(self._sent.with_one_forged_row(), self._turn).in_runs():
            parts = []
            for inbox in near.inboxes:
                weights = inbox.pulls() * (inbox.received < near.honest.stop) / self.graph.step
                parts.append(inbox.mix(weights, -weights.sum(1)))
            joined(parts, [inbox.receivers for inbox in near.inboxes]).written_out(pulls[near.span])
        return pulls

    # The same under every protocol.

    @property
    def previous(self) -> Tensor:
        """The server's model, or the honest peers' mean, at the start of the round, `(d,)`."""
        return self._previous.clone()

    @cached_property
    def _previous(self) -> Tensor:
        return self._meaning.previous_of(None)

    @property
    def updates(self) -> Tensor:
        """The honest messages as changes of `previous`, `(h, d)`."""
        return self.to_update(self._honest)

    @property
    def models(self) -> Tensor:
        """The models `(h, d)` that the honest messages lead to."""
        return self._meaning.to_model(self._honest, self._previous)

    @property
    def mean_model(self) -> Tensor:
        """The mean `(d,)` of those models."""
        return self._mean.clone() if self._meaning.carries == "models" else self._previous + self.to_update(self._mean)

    def to_update(self, messages: Tensor) -> Tensor:
        """Messages as changes of `previous`."""
        return self._meaning.to_update(messages, self._previous)

    def to_message(self, updates: Tensor) -> Tensor:
        """The messages that stand for these changes of `previous`."""
        return self._meaning.to_message(updates, self._previous)

    def to_each(self, updates: Tensor) -> Tensor:
        """The messages `(r, 1, d)` that each receiver takes for its row of `updates` `(r, d)`, from its own model.

        It needs `knows_receivers=True` in the attack's decorator.
        """
        previous = torch.stack([self._meaning.previous_of(receiver) for receiver in self._each_receiver()])
        return self._meaning.to_message(updates, previous)[:, None]

    @property
    def has_trusted_data(self) -> bool:
        """Whether the trial holds out any `trusted` examples."""
        return self._meaning.access.objective.has_trusted

    def trusted_updates(self) -> Tensor:
        """The update that the trusted data gives each receiver, `(r, d)`, for an attack that is meant to know it.

        It needs `knows_receivers=True` in the attack's decorator.
        """
        return torch.stack([self._meaning.leaked_update(receiver) for receiver in self._each_receiver()])

    def _each_receiver(self) -> range:
        if not self._attack.spec.knows_receivers:
            raise ValueError(f"To ask about each receiver, register {self._attack.name} with `knows_receivers=True`.")
        return range(self.r)

    # Attackers that act apart.

    def of_some(self, numbers: slice, messages: Tensor) -> "AttackView":
        """The view of just some of the attackers. Its searches and its `defend` face what the others send.

        Args:
            numbers: Which of the trial's attackers, such as `slice(0, None, 2)` for every second one. At least one of
                them must send in this exchange.
            messages: What all f attackers send so far, in any shape that an attack may return.
        """
        team = self._team.narrowed(numbers)
        forges = np.isin(self._team.sending, team.members)
        if not forges.any():
            raise ValueError(f"None of the attackers {numbers} sends in this exchange. See `view.numbers`.")
        sent = self._sent
        if not forges.all():
            others = ops.on_device(np.flatnonzero(~forges), self._mean)
            settled = self._as_message(self.shaped(messages)).expand(-1, self.f, -1)[:, others]
            sent = sent.with_settled(self._as_delivered(settled), forges, self.r)
        return AttackView(sent, self._turn, self._opponent, self._attack, team)

    def draft(self) -> "AttackView":
        """The same view, with which a nested attack returns its messages and leaves its state as it is."""
        return AttackView(self._sent, self._turn, self._opponent, self._attack, replace(self._team, is_draft=True))

    # The loss.

    def examples(self, size: int = _SAMPLE, own: bool = False) -> Examples:
        """Up to `size` `Examples`, freshly drawn from all nodes' shards or from the attackers' `own`.

        They are never from the validation, trusted or test data.
        """
        shards = self._team.sending if own else None
        # Attackers that act apart still pool what they know, so their key is the one of all attackers.
        return self._meaning.sample(shards, size, self._turn.key("attack", "examples"), None)

    def examples_of_each(self, size: int) -> list[Examples]:
        """Up to `size` `Examples` from the shard of each sender of the `honest` messages, freshly drawn."""
        return [self._meaning.sample(node, size, self.key("examples", *node), None) for node in self._trainers[:, None]]

    def loss(self, models: Tensor) -> Tensor:
        """The loss of one model `(d,)` or of several `(k, d)`, on `examples()`."""
        return self._examples.loss(models)

    def gradient(self, model: Tensor) -> Tensor:
        """The gradient `(d,)` of that loss at one model."""
        return self._examples.gradient(model)

    @cached_property
    def _examples(self) -> Examples:
        return self.examples()

    # Later rounds.

    @property
    def local_steps(self) -> int:
        """How many steps of training a typical sender has taken in this round, and takes in a rehearsed one."""
        return self._meaning.access.work.steps

    @property
    def momentum(self) -> float:
        """The share of its running mean of gradients that a sender keeps from round to round, or 0 if it has none."""
        return self._meaning.access.work.decay

    def rehearse(self, directions: Tensor, draw: int = 0) -> Tensor:
        """The mean model `(d,)` after this round and some later ones, in each of which the attackers push one way.

        Up to 16 of this round's honest senders train as they do now, at the present rate, on batches that the
        attackers draw. A stand-in for any rule then moves the model by their mean update, plus f/h times their
        updates' spread in the round's direction. It leaves out codecs, privacy and a server's optimizer.

        Args:
            directions: A direction for the model in each round, `(rounds, d)`, of any length. Autograd flows to them,
                through finite differences of the gradients.
            draw: Another number gives other batches.
        """
        key = self.key("rehearsal", draw)
        rows = np.sort(key.rng().permutation(len(self._honest))[:_REHEARSED_NODES])
        forecast = Forecast(self._meaning.access, self._trainers[rows], key)
        pushes = self.f / len(self._honest) * normalize(directions, dim=1, eps=1e-30)
        return forecast.final_model(self.mean_model, self.updates[ops.on_device(rows, self._mean)], pushes)

    # The defence, in its present state. Trying it out never advances it.

    def defend(self, messages: Tensor) -> Tensor:
        """The receivers' aggregates `(r, d)`, as messages, if the attackers sent `messages` through the uplink.

        The defence runs in its present state and keeps nothing. Its random draws are not the real ones.

        If `messages` requires a gradient, autograd can differentiate the result once, and its values stay the same.
        What a rule selects counts as constant, a slope that is not finite as zero, and a codec as changing nothing. If
        autograd cannot follow the rule, as with one in NumPy, this raises `monna.NoGradientError`.
        """
        forged = self._as_delivered(self.shaped(messages))
        if isinstance(messages, Tensor) and messages.requires_grad and torch.is_grad_enabled():
            return with_gradient(self._defended, messages, forged, f"the defence {self._opponent.defence.title}")
        return self._defended(forged)

    def _as_delivered(self, forged: Tensor) -> Tensor:
        preview = self._opponent.preview
        return preview(forged.to(self._mean).flatten(0, 1).clone()).view(forged.shape) if preview else forged

    def _defended(self, forged: Tensor) -> Tensor:
        return self._opponent.defence.try_out(Inboxes(self._sent.with_forged(forged, as_copy=True), self._turn))

    def refine(self, messages: Tensor, direction: Tensor | None = None, *, steps: int = 3) -> Refined:
        """Improve each attacker's own message by gradient steps through the defence.

        It first tries to set the attackers apart by noise. It tries each step at four lengths, and keeps only what does
        more harm through `defend`. If no gradient flows through the defence, the messages stay as they are.

        Args:
            messages: Where to start, in any shape that an attack may return.
            direction: A direction `(d,)` along which the receivers' mean model is to move furthest. By default its
                `loss` is raised.
            steps: The most steps to take. It stops at the first that gains nothing.

        Returns:
            A named pair. Its `messages` are `(f, d)`, or `(r, f, d)` if each receiver had its own. Its `has_gained`
            says whether a gradient step did more harm.
        """

        def harm(tried: Tensor) -> Tensor:
            update = self.to_update(self.defend(tried).mean(0))
            return self.loss(self._previous + update) if direction is None else update @ self._as_message(direction)

        start = self._as_message(self.shaped(messages)).expand(-1, self.f, -1).squeeze(0).clone()
        noise = self.key("refine").normal(start.shape, start)
        return Refinement(harm, self._mean, self.std.norm()).refined(start, noise, steps)

    def strongest(self, direction: Tensor, either_sign: bool = False, *, blind: bool = False) -> Tensor:
        """Search the z at which the message `mean + z * direction` moves the mean aggregate furthest from `mean`.

        Args:
            direction: A direction `(d,)` among the messages.
            either_sign: Whether z may be negative.
            blind: Leave out the uplink's codecs, and try one draw of a random defence in place of four.
        """
        found = self._search(self._as_message(direction)[None], None, either_sign, blind).for_all()
        return found.z[0].to(self._mean.dtype)

    def push(self, direction: Tensor, either_sign: bool = False) -> Tensor:
        """The message at the `strongest` z, for a `direction` `(d,)` in which the *models* are to move."""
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
        """Search the messages that raise the loss most, to first order and as the uplink would deliver them.

        Args:
            directions: One direction `(d,)` in which the models could move, or several `(m, d)`, of which the best is
                taken.
            gradient: What to go furthest along. The default is the loss's gradient at `mean_model`.
            either_sign: Whether the step may go against a direction.
            apart: Give each receiver a message of its own, which starts from its pivot and has its own z.
            start: The message to start from, in place of `mean`.

        Returns:
            One message `(d,)`, or with `apart` one for each receiver, `(r, 1, d)`.
        """
        gradient = self.gradient(self.mean_model) if gradient is None else gradient
        directions = self._as_message(self.sign * directions).view(-1, len(self._mean))
        search = self._search(directions, Harm(self._as_message(self.sign * gradient), apart, start), either_sign)
        found = search.for_each() if apart else search.for_all()
        z = found.z[:, None].to(self._mean.dtype)
        along = directions if len(directions) == 1 else directions[found.line]
        if apart:
            return self.pivots.addcmul_(z, along)[:, None]
        return torch.addcmul(self._mean if start is None else start, z, along)[0]

    def push_apart(self, directions: Tensor, out: Tensor | None = None) -> Tensor:
        """On a graph, search a message `(r, 1, d)` for each peer: its own, plus z times its row of `directions`.

        Each peer's z ≥ 0 is the one that moves its aggregate furthest that way.

        Args:
            directions: A direction among the messages for each peer, `(r, d)`.
            out: Where to write the messages, `(r, d)`. It may be `directions`.
        """
        if not self.graph or directions.shape != (self.r, len(self._mean)):
            raise ValueError(f"push_apart needs a graph, and a direction for each of the {self.r} receivers.")
        directions = self._as_message(directions)
        found = self._search(directions, Harm(None, apart=True), either_sign=False).for_each()
        own, z = self._sent.pivots, found.z[:, None].to(self._mean.dtype)
        return torch.addcmul(own, z, directions, out=self._sent.empty(self.r) if out is None else out)[:, None]

    def _as_message(self, directions: Tensor) -> Tensor:
        return directions.detach().to(self._mean).contiguous()

    def _search(self, directions: Tensor, harm: Harm | None, either_sign: bool, blind: bool = False) -> Search:
        opponent = replace(self._opponent, preview=None, averages_draws=False) if blind else self._opponent
        return Search(self._sent, self._turn, opponent, directions, harm, either_sign)

    def shaped(self, messages: object) -> Tensor:
        """Messages in any shape that an attack may return, as `(1 or r, 1 or f, d)`."""
        forged, d = as_result(f"attack {self._attack.name}", messages), len(self._mean)
        shapes = [(d,), (self.f, d), (self.r, 1, d), (self.r, self.f, d)]
        if forged.shape not in shapes:
            allowed = " or ".join(map(str, dict.fromkeys(shapes)))
            raise ValueError(f"attack {self._attack.name} returned shape {tuple(forged.shape)}, not {allowed}.")
        return forged[(None,) * (3 - forged.ndim)]
