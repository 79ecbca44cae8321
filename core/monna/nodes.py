"""What a protocol has to work with: all nodes of a trial, as rows of one matrix.

In `start`, a protocol keeps its models and opens its exchanges here. In each `step` it has the nodes train, and hands
the results to an exchange, which `exchange.py` shows.

`momentum_step`, `local_gradients` and `local_updates` each do a whole round's training. The built-in protocols with a
server use their parts instead, directly or through `LocalSGD` in `training/local.py`. Either way, a node's training
ends in `gradients` or in `descend`, and `descend` has two shortcuts that never call `gradients`.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monna import backends
from monna.backends.step import Step
from monna.channel.link import FLOAT_BITS, Link
from monna.channel.privacy import Privacy
from monna.config import registry
from monna.config.choice import Choice, choose, unregistered
from monna.config.registry import Default
from monna.context.meaning import Carries
from monna.context.round import Round
from monna.context.setup import Setup
from monna.data.batches import Batch, Batches
from monna.exchange import Broadcast, Exchange, suffix_of
from monna.graph.attendance import Attendance
from monna.graph.delivery import Delivery
from monna.graph.presence import Presence
from monna.ops import clip_rows, on_device, row_norms
from monna.state import State
from monna.training.client_optimizer import ClientOptimizer
from monna.training.examples import Examples, LocalWork
from monna.training.gradients import Looped
from monna.training.local import LocalSGD
from monna.training.outliers import pulled_in
from monna.training.schedules import Rate

Aggregator = str | Mapping[str, Any] | Callable[..., Any]


class Nodes:
    """All nodes of a trial, as a protocol's `start` and `step` get them.

    Tensors have a row for each *trainer*: the honest nodes and, under a data attack, the attackers too. Under
    `availability`, a round's training takes and returns just the rows of the trainers in `presence`.

    `local_gradients`, `momentum_step` and `local_updates` are a whole round's training, and keep the running statistics
    up to date. For another kind of step, use their parts `batch`, `gradients` and `descend`. Pass those a row of
    running statistics for each node, and at a server write the mean of `bounded(rows)` to `state["statistics"]`.
    """

    def __init__(self, setup: Setup, round: Round, differentiator: Looped, batches: Batches, privacy: Privacy) -> None:
        self.settings = setup.settings
        """The trial's settings. Their `roster` says which nodes are honest, which send and which train."""
        self.state = setup.state
        """All that later rounds depend on, which a checkpoint saves.

        Its `"models"` are the honest ones, and its `"statistics"` their running statistics, such as BatchNorm's.
        """
        self.key = setup.key
        """The trial's stream of random numbers. Add the round to it, as in `nodes.key(round, "mine")`."""
        self.layers = setup.context.layers
        """Where each of the model's tensors lies among its d coordinates."""
        self.sender_ids = setup.sender_ids
        """The id under which rules see each node."""
        self.batches = batches
        """Has the `shard_sizes`, and plans a client's batches for `LocalSGD`.

        A plan is `steps(client, first, count)`, where `first` counts its earlier steps, or
        `epochs(client, round, count)`.
        """
        self.privacy = privacy
        """The trial's `Privacy`, which clips updates and adds noise to them. Without that setting it does nothing."""
        self.lr = Rate(self.settings.lr, self.settings.lr_schedule(), self.state, "lr")
        """The trial's `Rate`. Call it with a round, and show it a loss with `observe`."""
        self.has_skipped = False
        """Whether the latest round ended in `skip`."""

        # What the protocol has been handed, for the simulation to watch.
        self.kept: list[tuple[Tensor, Tensor]] = []  # each as it was given, and as it lies on the trial's device
        self.links: list[Link] = []
        self.attendance = Attendance(self.settings, self.key("availability"), self.state)

        self._setup, self._round, self._roster = setup, round, setup.settings.roster
        self._differentiator, self._flat = differentiator, differentiator.flat
        self._opened: set[tuple[str, str]] = set()
        self._defends = self.settings.defends
        self._peers_models: Tensor | None = None
        self._peers_running_stats: Tensor | None = None

    def begin(self, round: int, lr: float, rounds_left: int) -> None:
        # The simulation calls this before each step.
        self.attendance.begin(round)
        self.has_skipped, models = False, self._receivers_models()
        self._round.begin(round, lr, rounds_left, models)
        self._setup.records.begin(round, self.state["models"])
        if self._roster.poisoners and self._peers_models is not None:
            # Poisoning peers hear nobody, so they start each round from the honest mean.
            self._roster.byzantine_rows(self._peers_models)[:] = models.mean(0)

    def _receivers_models(self) -> Tensor:
        """The server's model, or those of the honest peers that are there. If none is, those of all."""
        models, honest = self.state["models"], self.presence.honest
        if self._setup.has_server or self.presence.is_full or not len(honest):
            return models
        return models[on_device(honest, models)]

    # Who is there.

    @property
    def presence(self) -> Presence:
        """The `Presence` of the round under way, which says who is there."""
        return self.attendance.now

    def presence_in(self, round: int) -> Presence:
        """The `Presence` of any round."""
        return self.attendance.of_round(round)

    def skip(self) -> Tensor:
        """Leave out a round to which too few have come. Return the result from `step`, in place of a loss."""
        self.has_skipped = True
        self._setup.records.trust.begin_exchange()  # or the last round's weights would be logged as this one's
        return self._flat.initial.new_full((), torch.nan)

    def attendance_metrics(self) -> dict[str, float]:
        return self.attendance.metrics(any(kind == "exchange" for kind, _ in self._opened), self._setup.has_server)

    # Tensors, and keeping them.

    def zeros(self, rows: int) -> Tensor:
        """A `(rows, d)` matrix of zeros on the trial's device."""
        return self.empty(rows).zero_()

    def empty(self, rows: int) -> Tensor:
        """A `(rows, d)` matrix on the trial's device, whose entries are not set."""
        return backends.of(self._flat.initial).empty(rows, self._flat.initial)

    def initial(self, rows: int) -> State:
        """The state's `"models"` and `"statistics"` for that many nodes before the first round."""
        flat = self._flat
        return {"models": flat.initial.repeat(rows, 1), "statistics": flat.initial_running_stats.repeat(rows, 1)}

    def keep(self, name: str, tensor: Tensor) -> Tensor:
        """Make the tensor part of the state under `name`, and return it. Call it in `start`.

        A tensor that lies on another device is first copied to the trial's. In `step`, change the returned tensor in
        place, or assign to the protocol's attribute that holds it.
        """
        if self._round.has_begun:
            raise ValueError(f"Keep {name!r} in `start`, so that a checkpoint can be loaded into it.")
        if name in self.state or name == "round":
            raise ValueError(f"The state has a {name!r} already. Choose another name.")
        kept = self.state[name] = tensor.to(self._setup.context.device)
        self.kept.append((tensor, kept))
        return kept

    def keep_models(self, exchange: Exchange | None = None) -> Tensor:
        """Keep and return the server's model `(1, d)`, or a model for each peer that trains. Call it in `start`.

        The honest ones are what the trial scores.

        Args:
            exchange: The peers' exchange. The models then live in its outbox and are mixed without a copy, and it can
                send nothing else. Under `availability` they are copied anyway.
        """
        if self._setup.has_server:
            self.state |= self.initial(1)
            models = self.state["models"]
        else:
            roster, trainers = self._roster, self.settings.trainers
            rows = exchange.lend_to_models() if exchange and not self.settings.has_absences else self.empty(trainers)
            models = self._peers_models = rows.copy_(self._flat.initial)
            running = self._peers_running_stats = self._flat.initial_running_stats.repeat(trainers, 1)
            self.state |= {
                "models": roster.honest_rows(models),
                "statistics": roster.honest_rows(running),
                "poisoner_statistics": roster.byzantine_rows(running),
            }
        self.kept.append((models, models))
        return models

    # Communication.

    def open_exchange(self, carries: Carries, name: str = "", aggregator: Aggregator | None = None) -> Exchange:
        """Open an `Exchange` for one kind of message. Call it in `start`.

        Args:
            carries: What the messages are: `"models"`, `"updates"` or `"gradients"`.
            name: Tells a second exchange from the first.
            aggregator: A rule in place of the trial's: a name, a mapping of `name` and options, a function or a class.
                Attacks search against it.
        """
        self._claim("exchange", name)
        rule: Choice = self._own_rule(aggregator) if aggregator else self.settings.aggregator
        # A sender can take the signs of its update itself, but not those of its model less the receiver's.
        sends_signs = rule.spec.signs_only and carries != "models" and not self.settings.pre_aggregators
        bits = 1 if sends_signs else FLOAT_BITS
        link = self._link("uplink", self.settings.uplink, self.settings.senders, name, suffix_of(name), bits)
        return Exchange(self._setup, self._round, self.attendance, link, self._flat.initial, carries, name, rule)

    def open_broadcast(self, name: str = "") -> Broadcast:
        """Open a `Broadcast` from the server to its clients. Call it in `start`. A second one needs a `name`."""
        self._claim("broadcast", name)
        link = self._link("downlink", self.settings.downlink, 1, name, f".{name}" if name else "")
        return Broadcast(self._setup, self._round, link, name)

    def _own_rule(self, aggregator: Aggregator) -> Choice:
        if callable(aggregator):
            rule: Choice = unregistered(registry.aggregator, aggregator)
        else:
            rule = choose(Default(registry.aggregator, ""), aggregator, "aggregator")
        if aggregator != "mean" or not rule.is_built_in("mean"):
            self._defends = True
        return rule

    def _claim(self, kind: str, name: str) -> None:
        if self._round.has_begun:
            raise ValueError(f"Open each {kind} in `start`, so that checkpoints hold its state.")
        if (kind, name) in self._opened or (name and not name.isidentifier()):
            raise ValueError(f"Each further {kind} needs a plain name of its own, not {name!r}.")
        self._opened.add((kind, name))

    def _link(
        self,
        direction: str,
        stages: Sequence[Choice],
        senders: int,
        name: str,
        suffix: str,
        plain_bits: int = FLOAT_BITS,
    ) -> Link:
        # Running statistics travel to and from a server with the first kind of message, which has no name.
        side_floats = self._flat.running_stats.size if self._setup.has_server and not name else 0
        codecs, is_pure = [stage() for stage in stages], all(stage.spec.pure for stage in stages)
        sizes, device = self.layers.sizes, self._setup.context.device
        self.links.append(
            Link(codecs, sizes, senders, self.state, device, direction, suffix, side_floats, is_pure, plain_bits)
        )
        return self.links[-1]

    # A round's training, for all nodes that train.

    def local_gradients(self, models: Tensor, batch_size: int | None = None) -> tuple[Tensor, Tensor]:
        """Each trainer's gradient on its batch of this round, with the penalties and the clipping.

        Args:
            models: What `keep_models` returned. Among peers under `availability`, the rows from `presence.rows_of`.
            batch_size: If it is given, the batches are fresh samples of that size.

        Returns:
            The gradients, and the honest nodes' mean loss.
        """
        trainers, honest = len(self.presence.trainers), slice(len(self.presence.honest))
        gradients, batch = self.empty(trainers), self.batch(self.presence.trainers, self._round.number, batch_size)
        if self._setup.has_server:
            running_stats = self.state["statistics"].repeat(trainers, 1)
            losses = self.gradients(models.expand(trainers, -1), running_stats, batch, gradients)
            self.state["statistics"][0] = self.bounded(running_stats).mean(0)
        else:
            with self._running_stats_of_peers(models) as running_stats:
                losses = self.gradients(models, running_stats, batch, gradients)
        self.record("gradients", gradients[honest])
        self.record("losses", losses[honest])
        return gradients, losses[honest].mean()

    def momentum_step(self, models: Tensor, momentum: Tensor, lr: float) -> Tensor:
        """Each peer sets m = β m + (1 - β) g and θ = θ - lr m, in place. Returns the honest nodes' mean loss.

        Under `privacy` the step is clipped, and taken with its noise. Under `availability`, pass it the rows that
        `presence.rows_of` gives.
        """
        settings, round, scratch = self.settings, self._round.number, self._scratch[: len(models)]
        batch, honest = self.batch(self.presence.trainers[: len(models)], round), slice(len(self.presence.honest))
        with self._running_stats_of_peers(models) as running_stats:
            losses = self.descend(models, running_stats, batch, 0 if settings.privacy else lr, scratch, momentum)
        self.record("gradients", scratch[honest])
        if settings.privacy:
            updates = torch.mul(momentum, -lr, out=scratch)
            self.privacy.at_client(updates, self.key(round))
            models += updates
        for name, tensor in (("losses", losses), ("momentum", momentum), ("local", models)):
            self.record(name, tensor[honest])
        return losses[honest].mean()

    def local_updates(
        self, model: Tensor, delivery: Delivery, steps: int, lr: float, optimizer: ClientOptimizer | None = None
    ) -> tuple[Tensor, Tensor]:
        """Train the delivery's trainers from the server's `model`, by that many `steps` at the rate `lr`.

        They take steps of plain SGD, unless an `optimizer` is given.

        Returns:
            Their changes of the model, and the honest ones' mean loss.
        """
        clients, round = delivery.trainers, self._round.number
        plans = [self.batches.steps(client, round * steps, steps) for client in clients]
        running_stats, updates = self.state["statistics"].repeat(len(clients), 1), self.empty(len(clients))
        losses = LocalSGD(lr, optimizer=optimizer)(self, clients, plans, model, running_stats, updates, self.key(round))
        if delivery.has_trained_senders:
            self.state["statistics"][0] = self.bounded(running_stats).mean(0)
        self.record("updates", updates)
        self.record("losses", losses)
        return updates, delivery.honest_mean(losses)

    def record(self, name: str, tensor: Tensor) -> None:
        """Fill the field `name` of the round's `Snapshot` with a copy of the tensor, if a snapshot is being taken."""
        self._setup.records.snapshot.note(name, tensor)

    def note_work(self, work: LocalWork) -> None:
        # Training tells what it does, so that a rule's trusted data is trained on in the same way.
        self._round.work = work

    def bounded(self, running_stats: Tensor) -> Tensor:
        """The clients' running statistics, fit for a server to average.

        Under any rule but the mean, a row that lies over five times the median distance from the rows' median is moved
        to that distance. This needs three clients, and a sound majority.
        """
        if running_stats.numel() and self.privacy.claims_epsilon:
            self._check_unchanged(running_stats)
        return pulled_in(running_stats, self._flat.running_stats) if self._defends else running_stats

    def _check_unchanged(self, running_stats: Tensor) -> None:
        """ε is claimed because the buffers looked constant. One that changes only now and then would leak."""
        is_same = torch.isclose(running_stats, self.state["statistics"], rtol=0, atol=0, equal_nan=True).all(0)
        if not is_same.all():
            name = next(name for name, span in self._flat.running_stats.items() if not is_same[span].all())
            raise ValueError(
                f"The model changed its buffer {name}, which looked constant in its first steps. It would reach the "
                "server without noise, so no ε holds. Keep it constant, or leave `privacy` out."
            )

    def _running_stats_of_peers(self, models: Tensor) -> AbstractContextManager[Tensor]:
        if self._peers_running_stats is None:
            raise ValueError("Peers need `has_server = False`, and their models from `nodes.keep_models()` in `start`.")
        if not self.presence.is_full and len(models) != len(self.presence.trainers):
            raise ValueError("Some peers are away, so train just the rows that `nodes.presence.rows_of` gives.")
        return self.presence.rows_of(self._peers_running_stats)

    @cached_property
    def _scratch(self) -> Tensor:
        return self.empty(self.settings.trainers)

    # The parts of a step, for any nodes.

    @property
    def trusted(self) -> Examples:
        """The `Examples` that the setting `trusted` holds out."""
        return self._setup.meaning(self._round, "models").trusted(None)

    def shard_loss(self, model: Tensor, clients: np.ndarray) -> Tensor:
        """The loss of the server's `model` `(1, d)` on all examples of these clients, as they train on them."""
        x, y = self.batches.whole_shards(clients, self.key(self._round.number, "shards"))
        return self._differentiator.loss_of_one(model[0], self.state["statistics"][0], x, y)

    def batch(self, nodes: int | np.ndarray, round: int, size: int | None = None) -> Batch:
        """The batch that each of the `nodes` takes in this `round`, or a fresh sample of that `size`.

        A number stands for that many of the first nodes.
        """
        batches, nodes = self.batches, np.asarray(nodes) if np.ndim(nodes) else np.arange(int(nodes))
        examples = [batches.sample(node, round, size) if size else batches.draw(node, round) for node in nodes.tolist()]
        return batches.gather(nodes, examples, self.key(round, "step", 0))

    def gradients(self, models: Tensor, running_stats: Tensor, batch: Batch, out: Tensor) -> Tensor:
        """Write each node's gradient on the batch to `out`, with the penalties and clipping, and return the losses."""
        # Any further setting that changes the gradient here belongs in `_may_take_shortcuts` too.
        settings = self.settings
        losses = self._differentiator.accumulate(models, running_stats, batch, out)
        if self._has_penalty:
            out.addcmul_(models, self._decay(models))
        if settings.clip_norm:
            clip_rows(out, settings.clip_norm)
        return losses

    def descend(
        self,
        models: Tensor,
        running_stats: Tensor,
        batch: Batch,
        lr: float,
        scratch: Tensor,
        momentum: Tensor | None = None,
    ) -> Tensor:
        """Take a step along the gradients, in fewer passes than `gradients` would need. Returns the losses.

        Args:
            models: A row for each node, which is changed in place. At `lr` 0 it is only read.
            running_stats: A row for each node, which is updated in place.
            batch: From `batch`.
            lr: The rate.
            scratch: Room for the gradients. With a `momentum`, it holds them whenever a snapshot is being taken.
            momentum: If it is given, the gradients are folded into it, and the step follows it.
        """
        settings, differentiator = self.settings, self._differentiator
        if settings.privacy and not lr and self._flat.edits_parameters:
            models = models.clone()  # What the module does to its weights would escape the clipping and the noise.
        if momentum is not None:
            warmth = 1 - settings.momentum ** self.attendance.note_step(batch.nodes)
            self.note_work(LocalWork(self._round.lr, decay=settings.momentum, warmth=warmth))
        # The first shortcut is a kernel that takes the whole step. It knows the penalties and the momentum, no more.
        if self._may_take_shortcuts and differentiator.can_descend:
            decay = self._decay(models)[:, 0] if self._has_penalty else models.new_zeros(len(models))
            wanted = momentum is not None and self._setup.records.snapshot.is_on
            step = Step(decay, lr, momentum, settings.momentum, scratch if wanted else None)
            return differentiator.descend(models, running_stats, batch, step)
        # The second adds the loss's bare gradient straight to the models.
        if self._may_take_shortcuts and momentum is None and not self._has_penalty:
            return differentiator.accumulate(models, running_stats, batch, models, keep=1, scale=-lr)
        losses = self.gradients(models, running_stats, batch, scratch)
        direction = scratch if momentum is None else momentum.lerp_(scratch, 1 - settings.momentum)
        if lr:
            models.sub_(direction, alpha=lr)
        return losses

    def _decay(self, models: Tensor) -> Tensor:
        """(nodes, 1): both penalties' gradients are multiples of the model."""
        decay = models.new_full((len(models), 1), self.settings.weight_decay)
        if self.settings.norm_penalty:
            decay += (self.settings.norm_penalty / row_norms(models)).nan_to_num_(0, 0, 0)
        return decay

    @property
    def _has_penalty(self) -> bool:
        return bool(self.settings.weight_decay or self.settings.norm_penalty)

    @property
    def _may_take_shortcuts(self) -> bool:
        # The shortcuts in `descend` never call `gradients`, so they are off when it does more than add the penalties.
        return not self.settings.clip_norm
