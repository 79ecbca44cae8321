"""What a protocol has to work with: all nodes of a trial, as rows of one matrix."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from monna import backends
from monna.backends.step import Step
from monna.channel.link import State
from monna.channel.privacy import Privacy
from monna.context.context import Carries, TrialContext
from monna.context.examples import Examples, LocalWork
from monna.data.batches import Batch, Batches
from monna.exchange import Aggregator, Broadcast, Exchange
from monna.graph.delivery import Delivery
from monna.ops import clip_rows, row_norms
from monna.training.gradients import Looped
from monna.training.local import LocalSGD
from monna.training.outliers import pulled_in
from monna.training.schedules import Rate
from monna.training.tasks import losses_of


class Nodes:
    """`state` holds all that changes between rounds, and is what a checkpoint saves."""

    def __init__(self, trial: TrialContext, differentiator: Looped, batches: Batches, privacy: Privacy) -> None:
        self._trial, self._differentiator, self._flat = trial, differentiator, differentiator.flat
        self.settings, self.state, self.key, self.layers = trial.settings, trial.state, trial.key, trial.layers
        self.sender_ids, self.record, self.batches, self.privacy = trial.sender_ids, trial.record, batches, privacy
        self.lr = Rate(self.settings.lr, self.settings.lr_schedule(), self.state, "lr")
        # What `keep` and `keep_models` have handed out.
        self.kept: list[Tensor] = []
        self._lanes: set[str] = set()
        self._defends = self.settings.defends
        self._peers_models: Tensor | None = None
        self._peers_running_stats: Tensor | None = None

    def begin(self, round: int, lr: float) -> None:
        """For the simulation to call. Poisoning peers hear nobody, so they start each round from the honest mean."""
        self._trial.begin(round, lr)
        self.batches.poisoning.round, honest, models = round, self.settings.honest, self._peers_models
        if models is not None and len(models) > honest:
            models[honest:] = models[:honest].mean(0)

    # Tensors, and keeping them.

    def zeros(self, rows: int) -> Tensor:
        return self.empty(rows).zero_()

    def empty(self, rows: int) -> Tensor:
        """A (rows, d) matrix on the device."""
        return backends.of(self._flat.initial).empty(rows, self._flat.initial)

    def initial(self, rows: int) -> State:
        """The `models` and `statistics` of that many nodes before the first round."""
        flat = self._flat
        return {"models": flat.initial.repeat(rows, 1), "statistics": flat.initial_running_stats.repeat(rows, 1)}

    def keep(self, name: str, tensor: Tensor) -> Tensor:
        """Make the tensor part of the state."""
        if self._trial.has_begun:
            raise ValueError(f"Keep {name!r} in `start`, so that a checkpoint can be loaded into it.")
        if name in self.state or name == "round":
            raise ValueError(f"The state has a {name!r} already. Choose another name.")
        self.state[name] = tensor
        self.kept.append(tensor)
        return tensor

    def keep_models(self, exchange: Exchange | None = None) -> Tensor:
        """The server's model (1, d), or a row for each peer that trains. The honest ones are scored.

        Given the peers' `exchange`, the rows are its outbox, and can be mixed with no copy.
        """
        if self._trial.has_server:
            self.state |= self.initial(1)
            models = self.state["models"]
        else:
            honest, trainers = self.settings.honest, self.settings.trainers
            models = (exchange.outbox() if exchange else self.empty(trainers)).copy_(self._flat.initial)
            self._peers_models = models
            if exchange:
                exchange.holds_models = True
            running = self._peers_running_stats = self._flat.initial_running_stats.repeat(trainers, 1)
            self.state |= {
                "models": models[:honest],
                "statistics": running[:honest],
                "poisoner_statistics": running[honest:],
            }
        self.kept.append(models)
        return models

    # Communication. A second kind of message needs a name. A server's first kind takes the running statistics along.

    def open_exchange(self, carries: Carries, name: str = "", aggregator: Aggregator | None = None) -> Exchange:
        """For messages that are `models`, `updates` or `gradients`. `aggregator` takes the place of the trial's."""
        self._defends |= aggregator not in (None, "mean")
        return Exchange(self._trial, carries, name, aggregator, self._claimed("exchange", name))

    def open_broadcast(self, name: str = "") -> Broadcast:
        return Broadcast(self._trial, name, self._claimed("broadcast", name))

    def _claimed(self, kind: str, name: str) -> int:
        """Takes the name, and returns how many numbers travel beside each message."""
        if self._trial.has_begun:
            raise ValueError(f"Open each {kind} in `start`, so that checkpoints hold its state.")
        if f"{kind} {name}" in self._lanes or (name and not name.isidentifier()):
            raise ValueError(f"Each further {kind} needs a plain name of its own, not {name!r}.")
        self._lanes.add(f"{kind} {name}")
        return self._flat.running_stats.size if self._trial.has_server and not name else 0

    # A round's training, for all nodes that train.

    def local_gradients(self, models: Tensor, batch_size: int | None = None) -> tuple[Tensor, Tensor]:
        """Each trainer's gradient on its batch of this round, and the honest nodes' mean loss.

        `models` is what `keep_models` gave. With a `batch_size`, the batches are fresh samples of that size.
        """
        trainers, honest = self.settings.trainers, self.settings.honest
        gradients, batch = self.empty(trainers), self.batch(trainers, self._trial.round, batch_size)
        if self._trial.has_server:
            running_stats = self.state["statistics"].repeat(trainers, 1)
            losses = self.gradients(models.expand(trainers, -1), running_stats, batch, gradients)
            self.state["statistics"][0] = self.bounded(running_stats).mean(0)
        else:
            losses = self.gradients(models, self._running_stats_of_peers(), batch, gradients)
        self.record("gradients", gradients[:honest])
        self.record("losses", losses[:honest])
        return gradients, losses[:honest].mean()

    def momentum_step(self, models: Tensor, momentum: Tensor, lr: float) -> Tensor:
        """Each peer sets m = β m + (1 - β) g and θ = θ - lr m, in place. Returns the honest nodes' mean loss.

        Under `privacy` the step is clipped, and taken with its noise.
        """
        settings, round, scratch = self.settings, self._trial.round, self._scratch
        batch, running_stats = self.batch(len(models), round), self._running_stats_of_peers()
        losses = self.descend(models, running_stats, batch, 0 if settings.privacy else lr, scratch, momentum)
        self.record("gradients", scratch[: settings.honest])
        if settings.privacy:
            updates = torch.mul(momentum, -lr, out=scratch)
            self.privacy.at_client(updates, self.key(round))
            models += updates
        for name, tensor in (("losses", losses), ("momentum", momentum), ("local", models)):
            self.record(name, tensor[: settings.honest])
        return losses[: settings.honest].mean()

    def local_updates(self, model: Tensor, delivery: Delivery, steps: int, lr: float) -> tuple[Tensor, Tensor]:
        """The trainers' changes of the server's `model` after that many steps of SGD, and the honest mean loss."""
        clients, round = delivery.trainers, self._trial.round
        plans = [self.batches.steps(client, round * steps, steps) for client in clients]
        running_stats, updates = self.state["statistics"].repeat(len(clients), 1), self.empty(len(clients))
        losses = LocalSGD(lr)(self, clients, plans, model, running_stats, updates, self.key(round))
        if delivery.has_trained_senders:
            self.state["statistics"][0] = self.bounded(running_stats).mean(0)
        self.record("updates", updates)
        self.record("losses", losses)
        return updates, delivery.honest_mean(losses)

    def note_work(self, work: LocalWork) -> None:
        """So that a rule's trusted data is trained on as the senders' was."""
        self._trial.work = work

    def bounded(self, running_stats: Tensor) -> Tensor:
        """Clients' running statistics, fit for a server to average: under any rule but the mean, with no outlier."""
        if running_stats.numel() and getattr(self.privacy, "void", None) == "":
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

    def _running_stats_of_peers(self) -> Tensor:
        if self._peers_running_stats is None:
            raise ValueError("Peers need `has_server = False`, and their models from `nodes.keep_models()` in `start`.")
        return self._peers_running_stats

    @cached_property
    def _scratch(self) -> Tensor:
        return self.empty(self.settings.trainers)

    # The parts of a step, for any nodes.

    @property
    def trusted(self) -> Examples:
        """The examples that the setting `trusted` holds out."""
        return self._trial.for_exchange("models", None).trusted(None)

    def shard_loss(self, model: Tensor, clients: np.ndarray) -> Tensor:
        """The server's `model` (1, d), scored on all examples of these clients as they train on them."""
        x, y = self.batches.whole_shards(clients, self.key(self._trial.round, "shards"))
        outputs = self._flat.outputs(model[0], self.state["statistics"][0], x)
        return losses_of(self._differentiator.task, outputs, y).mean()

    def batch(self, nodes: int, round: int, size: int | None = None) -> Batch:
        """The one batch that each of the first `nodes` nodes takes in this round, or a fresh sample of that `size`."""
        batches = self.batches
        examples = [batches.sample(node, round, size) if size else batches.draw(node, round) for node in range(nodes)]
        return batches.gather(np.arange(nodes), examples, self.key(round, "step", 0))

    def gradients(self, models: Tensor, running_stats: Tensor, batch: Batch, out: Tensor) -> Tensor:
        """Write each node's regularised and clipped gradient to `out`, and return the losses."""
        settings = self.settings
        losses = self._differentiator.accumulate(models, running_stats, batch, out)
        if settings.weight_decay or settings.norm_penalty:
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
        """Fold the gradients into `momentum`, if given, and step the models along it. Returns the losses.

        It does what `gradients` and two more passes would, in fewer passes where it can. At lr 0 the models are only
        read. Once `momentum` is given, `scratch` holds the gradients whenever a snapshot is being taken.
        """
        settings, differentiator = self.settings, self._differentiator
        if settings.privacy and not lr and self._flat.edits_parameters:
            models = models.clone()  # What the module does to its weights would escape the clipping and the noise.
        if momentum is not None:
            self.note_work(LocalWork(self._trial.lr, warmth=1 - settings.momentum ** (self._trial.round + 1)))
        if differentiator.can_descend and not settings.clip_norm:
            decay = self._decay(models)[:, 0] if self._is_regularised else models.new_zeros(len(models))
            wanted = momentum is not None and self._trial.record.is_on
            step = Step(decay, lr, momentum, settings.momentum, scratch if wanted else None)
            return differentiator.descend(models, running_stats, batch, step)
        if momentum is None and not self._is_regularised:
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
    def _is_regularised(self) -> bool:
        return bool(self.settings.weight_decay or self.settings.norm_penalty or self.settings.clip_norm)
