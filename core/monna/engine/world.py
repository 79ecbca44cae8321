"""What a protocol has to work with, and the base class of protocols."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from monna.engine.batches import Batch, Batches
from monna.engine.exchange import Exchange
from monna.engine.gradients import FusedDense, Looped
from monna.engine.kernels.lanes import aligned_empty
from monna.engine.keys import Key
from monna.engine.link import Link, Privacy, State
from monna.engine.network import Network
from monna.engine.schedules import Rate
from monna.engine.settings import Settings
from monna.options import Configurable


@dataclass
class World:
    """The parts of one simulation. `state` holds all that changes between rounds, and is what a checkpoint saves."""

    settings: Settings
    key: Key
    network: Network
    backend: Looped
    batches: Batches
    exchange: Exchange
    privacy: Privacy
    state: State
    lr: Rate = field(init=False)
    links: list[Link] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.lr = Rate(self.settings.lr, self.settings.lr_schedule(), self.state, "lr")

    def zeros(self, rows: int) -> Tensor:
        return self.empty(rows).zero_()

    def empty(self, rows: int) -> Tensor:
        """A (rows, d) matrix on the device."""
        model = self.network.initial
        if not model.is_cpu:
            return model.new_empty(rows, len(model))
        # BLAS rounds alike only at a fixed alignment. Uncompiled, since only NumPy asks the system for huge pages.
        return torch.from_numpy(aligned_empty.py_func((rows, len(model)), model.numpy()))

    def initial(self, rows: int) -> State:
        """The `models` and `statistics` of that many nodes before the first round."""
        network = self.network
        return {"models": network.initial.repeat(rows, 1), "statistics": network.initial_statistics.repeat(rows, 1)}

    def link(self, direction: str, lane: str = "", statistics: bool = False) -> Link:
        """The `uplink` or `downlink`. A second kind of message needs a `lane`; `statistics` bypass the codecs."""
        codecs = [choice() for choice in getattr(self.settings, direction)]
        senders = self.settings.senders if direction == "uplink" else 1
        side = self.network.statistics.size if statistics else 0
        sizes, device = self.network.parameters.sizes, self.network.initial.device
        self.links.append(Link(codecs, sizes, senders, self.state, device, direction, lane, side))
        return self.links[-1]

    def record(self, name: str, tensor: Tensor) -> None:
        """Put a copy in this round's snapshot, if the caller asked for one."""
        self.exchange.record(name, tensor)

    def batch(self, nodes: int, round: int) -> Batch:
        """The one batch that each of the first `nodes` nodes takes in this round."""
        examples = [self.batches.draw(node, round) for node in range(nodes)]
        return self.batches.gather(np.arange(nodes), examples, self.key(round, "step", 0))

    @property
    def is_regularised(self) -> bool:
        return bool(self.settings.weight_decay or self.settings.norm_penalty or self.settings.clip_norm)

    def gradients(self, models: Tensor, statistics: Tensor, batch: Batch, out: Tensor) -> Tensor:
        """Write each node's regularised and clipped gradient to `out`, and return the losses."""
        settings = self.settings
        losses = self.backend.accumulate(models, statistics, batch, out)
        if settings.weight_decay or settings.norm_penalty:
            out.addcmul_(models, self._decay(models))
        if settings.clip_norm:
            clip_rows(out, settings.clip_norm)
        return losses

    def descend(
        self,
        models: Tensor,
        statistics: Tensor,
        batch: Batch,
        lr: float,
        scratch: Tensor,
        momentum: Tensor | None = None,
    ) -> Tensor:
        """Fold the gradients into `momentum`, if given, and step the models along it. Returns the losses.

        It does what `gradients` and two more passes would, in fewer passes where it can. At lr 0 the models are only
        read. Once `momentum` is given, `scratch` holds the gradients whenever a snapshot is being taken.
        """
        settings, backend = self.settings, self.backend
        if isinstance(backend, FusedDense) and not settings.clip_norm:
            decay = self._decay(models)[:, 0] if self.is_regularised else models.new_zeros(len(models))
            wanted = momentum is not None and self.exchange.record.is_on
            return backend.train(models, batch, decay, lr, momentum, settings.momentum, scratch if wanted else None)
        if momentum is None and not self.is_regularised:
            return backend.accumulate(models, statistics, batch, models, keep=1, scale=-lr)
        losses = self.gradients(models, statistics, batch, scratch)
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


def row_norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1, keepdim=True)


def clip_rows(rows: Tensor, radius: float) -> None:
    rows.mul_((radius / row_norms(rows)).clamp_(max=1))


@dataclass(frozen=True)
class Exposure:
    """How a protocol releases clients' updates, for the privacy accountant.

    Each round `sampled` of `population` clients are drawn uniformly without replacement. `leak` says why no guarantee
    holds at all, and `server_leak` why none holds for noise added at the server.
    """

    population: int = 1
    sampled: int = 1
    leak: str = ""
    server_leak: str = ""


class Protocol(Configurable):
    """Base of the protocols. `start` fills `world.state`, and `step` changes it by one round.

    The state's `models` (r, d) and `statistics` are the honest ones, which evaluation scores.
    """

    # Settings that it does not read, which are an error to give, and those whose default it changes.
    ignores: ClassVar[tuple[str, ...]] = ("uplink", "downlink", "privacy")
    defaults: ClassVar[Mapping[str, str]] = {}
    # The directions in which the receiver has a model of its own to decode against.
    references: ClassVar[tuple[str, ...]] = ()
    has_server: ClassVar[bool] = True
    logs_classes: ClassVar[bool] = False

    def start(self, world: World) -> None:
        raise NotImplementedError

    def step(self, world: World, round: int, lr: float) -> Tensor:
        """Run the round with this index, counted from 0, and return its training loss."""
        raise NotImplementedError

    def observe(self, world: World, loss: Tensor) -> None:
        """Show the schedule the round's training loss."""
        world.lr.observe(loss)

    def check(self, settings: Settings) -> None:
        """Raise `SettingError` or `BoundError` for settings that it cannot run."""

    def inbox(self, settings: Settings) -> tuple[int, int]:
        """How many vectors a receiver holds, and how many of them it assumes bad."""
        return settings.senders, settings.f_declared

    def rows(self, settings: Settings) -> tuple[int, int]:
        """About how many model-sized rows its state has, and how many more a round needs."""
        return 2 * settings.n, 2 * settings.n

    def exposure(self, settings: Settings) -> Exposure:
        return Exposure(leak=f"the protocol {settings.protocol.name} does not say what it releases")

    def metrics(self, world: World) -> dict[str, float]:
        return {}

    def artifacts(self, world: World, rounds: int) -> dict[str, Any]:
        return {}

    def is_over(self, world: World) -> bool:
        """Whether the trial ends before its last round."""
        return False
