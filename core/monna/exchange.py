"""The one way to communicate, for a server and for peers.

A protocol hands an exchange the messages that its nodes have trained, and a delivery, which says who hears whom. Then

1. the honest messages cross the uplink, whose codecs may compress them;
2. the attackers see them, and forge their own, which cross the uplink too;
3. each receiver gets an inbox, in a random order;
4. the defence, which is the pre-aggregators and the rule, makes one vector of each inbox.

`Exchange.__call__` is these four steps. `nodes.py` has the training before them, and `simulation.py` the loop around.
"""

from typing import get_args

from torch import Tensor

from monna.attackers.attackers import Attackers
from monna.backends.precision import full_products
from monna.channel.buffer import Buffer
from monna.channel.link import Link
from monna.channel.turn import Turn
from monna.channel.uplink import Uplink
from monna.config.choice import Choice
from monna.context.meaning import Carries
from monna.context.round import Round
from monna.context.setup import Setup
from monna.defence.defence import Defence
from monna.defence.inboxes import Inboxes
from monna.errors import nearest
from monna.graph.attendance import Attendance
from monna.graph.delivery import Delivery


class Exchange:
    """Takes one kind of message through the uplink, the attack, the pre-aggregators and the rule.

    A protocol gets one from `nodes.open_exchange` in its `start`, and calls it in its `step`. It is the only way in for
    attackers.

    Example:
        ```python
        class Averaging(monna.Protocol):
            def start(self, nodes):
                self.exchange = nodes.open_exchange("updates")
                self.model = nodes.keep_models()

            def step(self, nodes, round, lr):
                delivery = monna.Delivery.to_server(nodes.settings)
                updates, loss = nodes.local_updates(self.model, delivery, 5, lr)
                self.model += self.exchange(updates, delivery)
                return loss
        ```
    """

    def __call__(
        self, messages: Tensor, delivery: Delivery, *, out: Tensor | None = None, rate: float | None = None
    ) -> Tensor:
        """Send the messages, and return what the receivers make of them.

        Args:
            messages: A row for each of `delivery.trainers`.
            delivery: Who hears whom.
            out: Where to write the result. It may be `messages`.
            rate: The rate of the step that gradients lead to, if that is not the round's lr.

        Returns:
            A server's aggregate `(1, d)`. Peers get their rows back, each honest one replaced by its aggregate.
        """
        self._check(messages, delivery)
        turn = self._next_turn(delivery, rate)

        with full_products():  # whatever the model has allowed
            sent = self._uplink.send_honest(self._buffer_with(messages, delivery), turn)
            forged = self._attackers.forge(sent, turn, against=self._defence)
            arrived = self._uplink.send_forged(forged, turn)
            inboxes = Inboxes(arrived, turn, self._uplink)
            self._record(arrived, turn)

            if delivery.has_server:
                aggregate = self._defence.serve(inboxes, self.pivot, self._records)
                return aggregate.clone() if out is None else out.copy_(aggregate)
            out = self._with_poisoners_rows(out, arrived)
            self._defence.serve(inboxes, out[: delivery.receivers], self._records)
            return out

    def __init__(
        self,
        setup: Setup,
        round: Round,
        attendance: Attendance,
        link: Link,
        like: Tensor,
        carries: Carries,
        name: str,
        rule: Choice,
    ) -> None:
        if carries not in get_args(Carries):
            raise ValueError(f"An exchange cannot carry {carries!r}.{nearest(carries, get_args(Carries))}")
        settings, roster, suffix = setup.settings, setup.settings.roster, suffix_of(name)
        self._setup, self._round, self._roster, self._records = setup, round, roster, setup.records
        self._attendance, self._carries, self._name = attendance, carries, name

        self._uplink = Uplink(link)
        self._attackers = Attackers(setup, self._uplink, suffix)
        receivers = 1 if setup.has_server else len(roster.honest)
        context = setup.context.labelled("defence")
        self._defence = Defence(rule, settings.pre_aggregators, context, receivers, setup.state, suffix)

        if self._defence.sees_updates or settings.attack.spec.knows_receivers:
            round.keep_previous_models()
        elif self._attackers.looks_back or carries != "models":
            round.keep_previous_mean()

        if setup.has_server:
            self._buffer = Buffer.for_server(like)
            setup.state[_pivot_name(name)] = self._buffer.empty(1).zero_()
        else:
            # A peer's own vector must stay as it is, though codecs or a forging poisoner change what others get.
            keeps_own = bool(settings.uplink or (roster.poisoners and self._attackers.forges))
            forges_for_each = bool(settings.topology and roster.attackers)
            self._buffer = Buffer.for_peers(roster, like, keeps_own, forges_for_each)
        # The rows that `lend_to_models` and `lasting` have handed out, and the buffer of the latter.
        self._models: Tensor | None = None
        self._lasting: Tensor | None = None
        self._lasting_buffer = self._buffer

    # Sending without a copy.

    @property
    def pivot(self) -> Tensor:
        """A server's latest aggregate `(1, d)`. Pass it as `out` if you change the result in place, as noise does."""
        return self._setup.state[_pivot_name(self._name)]

    def outbox(self, delivery: Delivery | None = None) -> Tensor:
        """A row for each trainer. Messages that are written there leave without being copied.

        After the exchange, a server's outbox holds the messages as they were decoded.

        Args:
            delivery: Says who trains. Only a server needs it.
        """
        if self._setup.has_server:
            if delivery is None:
                raise ValueError("A server's outbox needs the delivery, which says who trains.")
            self._buffer = self._buffer.fitted(delivery, self._attackers.forges)
        if self._models is not None:
            return self._models
        return (
            self._buffer.outbox if self._setup.has_server else self._buffer.outbox[: len(self._attendance.now.trainers)]
        )

    def lasting(self, delivery: Delivery) -> Tensor:
        """For a server, a row for each trainer that sending leaves as it is, such as a momentum.

        Ask for it once, in `start`. Its rows leave without a copy, unless something on the way could write over them.
        """
        if not (self._setup.has_server and self._leaves_as_sent(delivery)):
            return self._buffer.empty(len(delivery.trainers))
        self._lasting_buffer = Buffer.for_server(self.pivot[0]).fitted(delivery, self._attackers.forges)
        self._lasting = self._lasting_buffer.outbox
        return self._lasting

    def lend_to_models(self) -> Tensor:
        # For `Nodes.keep_models`: from now on, the peers' models live in the outbox.
        self._models = self._buffer.outbox
        return self._models

    def _leaves_as_sent(self, delivery: Delivery) -> bool:
        """Codecs and forgers write over the trainers' rows, and so may a rule that is not pure."""
        is_forged_over = self._attackers.forges and len(delivery.trainers) > len(delivery.honest)
        return self._defence.is_pure and not (self._uplink.link.codecs or is_forged_over)

    # The parts of a call.

    def _check(self, messages: Tensor, delivery: Delivery) -> None:
        if delivery.has_server != self._setup.has_server:
            raise ValueError(f"For this delivery the protocol must say `has_server = {delivery.has_server}`.")
        if messages.shape != (expected := (len(delivery.trainers), self._setup.context.d)):
            raise ValueError(
                f"expected messages of shape {expected}, one for each trainer, not {tuple(messages.shape)}."
            )
        if self._models is not None and not _is_same(messages, self._models):
            raise ValueError(
                "This exchange holds the models, and can send nothing else. Call keep_models() without it."
            )
        self._attendance.check(delivery)
        self._defence.check(delivery)

    def _next_turn(self, delivery: Delivery, rate: float | None) -> Turn:
        setup, round = self._setup, self._round
        label = self._name or ("aggregate" if setup.has_server else "mixing")
        earlier = round.turns[label]
        round.turns[label] += 1
        # The labels of a key decide its draws, and so every result.
        labels = (label,) if setup.has_server and not earlier else (label, earlier)
        # Without attackers there is nobody to hide. A class is shuffled anyway, lest it learn to go by the slots.
        shuffles = bool(self._roster.attackers) or self._defence.has_classes
        meaning = setup.meaning(round, self._carries, rate)
        if delivery.misses_peers:
            meaning = meaning.among(delivery.honest)
        return Turn(delivery, meaning, setup.key(round.number, *labels), setup.sender_ids, shuffles)

    def _buffer_with(self, messages: Tensor, delivery: Delivery) -> Buffer:
        if not delivery.has_server:
            return self._buffer.among(delivery).filled(messages)
        if messages is self._lasting and self._leaves_as_sent(delivery):
            buffer = self._lasting_buffer.fitted(delivery, self._attackers.forges)
        else:
            buffer = self._buffer = self._buffer.fitted(delivery, self._attackers.forges)
        # Rules compare models with the server's own, and other messages with its previous aggregate.
        pivot = self._setup.state["models"][:1] if self._carries == "models" else self.pivot
        return buffer.filled(messages, pivot)

    def _record(self, arrived: Buffer, turn: Turn) -> None:
        self._attendance.note_exchange(turn.delivery.receivers, self._defence.count_skipped(turn.delivery))
        if self._attackers.reach_anybody(turn):
            self._records.note_attack()
        if self._records.projection and not self._name:
            rows = arrived.rows_to_first_receiver()
            self._records.projection.note(arrived.rows, rows, turn.delivery.clients, turn.meaning.to_update)

    def _with_poisoners_rows(self, out: Tensor | None, buffer: Buffer) -> Tensor:
        """Poisoners hear nobody, so they get back what they sent."""
        out = buffer.empty(buffer.trainers) if out is None else out
        if self._roster.poisoners:
            out[buffer.honest :] = buffer.outbox[buffer.honest :]
        return out


class Broadcast:
    """Takes one kind of message from the server to its clients, through the codecs of the `downlink`.

    A protocol gets one from `nodes.open_broadcast` in its `start`.
    """

    def __init__(self, setup: Setup, round: Round, link: Link, name: str) -> None:
        self._key, self._round, self._link = setup.key, round, link
        self._labels = (name,) if name else ()

    def __call__(self, vector: Tensor, copies: int, references: Tensor | None = None) -> Tensor:
        """Send a vector, and return it as the clients decode it.

        Args:
            vector: The server's message `(1, d)`. It is encoded once for all clients.
            copies: How many clients get it, for the count of bits.
            references: The clients' own models. A codec that decodes against them returns a row for each.
        """
        return self._link.broadcast(vector, copies, self._key(self._round.number, *self._labels), references)

    def count(self, copies: int) -> None:
        """Count the bits of that many further deliveries of a message."""
        self._link.count(copies)


def _is_same(tensor: Tensor, other: Tensor) -> bool:
    """Whether they are the same numbers in memory. The meta device has none to tell apart."""
    return tensor is other or tensor.is_meta or tensor.is_set_to(other)


# Checkpoints know an exchange's tensors by the following names. Those of SCAFFOLD's second exchange are irregular.


def suffix_of(name: str) -> str:
    if name == "control_change":
        return ".control"
    return f".{name}" if name else ""


def _pivot_name(name: str) -> str:
    return name if name == "control_change" else f"aggregate{suffix_of(name)}"
