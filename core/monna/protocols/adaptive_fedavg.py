"""FedAvg with client and server rates that decay on a plateau."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from monna import registry
from monna.engine.evaluation import predict
from monna.engine.keys import on_device
from monna.engine.local import LocalSGD
from monna.engine.schedules import Rate, Schedule
from monna.engine.settings import Settings
from monna.engine.world import Exposure, World
from monna.protocols.federated import LOCAL_WORK, Federated
from monna.protocols.server import Cohort
from monna.registry import nested, protocol


@protocol("adaptive_fedavg", either=LOCAL_WORK)
class AdaptiveFedAvg(Federated):
    """Clients send the sum of their gradients, so client lr 0 is FedSGD. Charles and Konečný (2020).

    `lr_schedule` and `server_schedule` watch the clients' example-weighted loss before their local training.
    """

    server_schedule: Schedule = nested(registry.lr_schedule, "plateau", factor=0.9)

    defaults: ClassVar[Mapping[str, str]] = {"lr_schedule": "plateau"}

    def exposure(self, settings: Settings) -> Exposure:
        leak = "the server's rate follows the clients' losses, which get no noise"
        return replace(super().exposure(settings), leak=leak if self.server_schedule.watches_loss else "")

    def start(self, world: World) -> None:
        super().start(world)
        self.server_rate = Rate(self.server_lr, self.server_schedule, world.state, "server_lr")

    def local(self, lr: float) -> LocalSGD:
        return LocalSGD(lr, self.client_momentum, sum_gradients=True)

    def before_training(self, world: World, cohort: Cohort, model: Tensor) -> None:
        batches = world.batches
        examples = on_device(np.concatenate([batches.shards[client] for client in cohort.trainers]), model)
        owners = np.repeat(cohort.trainers, batches.shard_sizes[cohort.trainers])
        logits = predict(world.network, model[0], world.state["statistics"][0], batches.x[examples])
        self.loss_before = cross_entropy(logits, batches.labels(owners, batches.y[examples, None])[:, 0])

    def apply(self, world: World, aggregate: Tensor, round: int) -> None:
        self.server_lr_used = self.server_rate(round)
        direction = self.server_optimizer.direction(torch.neg(aggregate), world.state)
        world.state["models"].add_(direction, alpha=self.server_lr_used)

    def observe(self, world: World, loss: Tensor) -> None:
        world.lr.observe(self.loss_before)
        self.server_rate.observe(self.loss_before)

    def metrics(self, world: World) -> dict[str, float]:
        rates = {"loss_before_training": float(self.loss_before), "server_lr": self.server_lr_used}
        return super().metrics(world) | rates
