"""Components that write to everything that they are given."""

import numpy as np
import torch
from torch import nn

import monna


class Scaling(nn.Linear):
    in_place = True

    def forward(self, x):
        return super().forward((x.div_(16) if self.in_place else x / 16).flatten(1))


@monna.model
def scaling(shape, classes, *, in_place: bool = True):
    module = Scaling(64, classes)
    module.in_place = in_place
    torch.set_default_dtype(torch.float64)
    return module


@monna.model
def in_place_layer(shape, classes):
    return nn.Sequential(nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(64, classes))


@monna.attack
def scribbling(view):
    examples = view.examples(2000)
    for tensor in (examples.x, examples.y, view.honest):
        tensor.zero_()
    return view.mean


@monna.attack
class Smearing(monna.DataAttack):
    def poison(self, batch):
        batch.examples[:] = 0
        return batch.x.zero_(), batch.y.zero_()

    def test_sets(self, x, y):
        return {"smeared": (x.zero_(), y.zero_())}


@monna.aggregator
class Erasing(monna.Rule):
    def apply(self, state, inbox):
        inbox.trusted.x.zero_()
        inbox.trusted.y.zero_()
        return inbox.updates.zero_()[0], state


@monna.task
class Shifting(monna.Task):
    def loss(self, outputs, y):
        return super().loss(outputs, y.sub_(1).abs_())

    def scores(self, outputs, y):
        return {"nothing": y.zero_()}


@monna.partition
def sorting(labels, n, rng, *, order: list[int] = [0, 1, 2, 3, 4, 5]):  # noqa: B006
    labels.sort()
    order.reverse()
    shards = np.array_split(np.arange(len(labels)), n)
    return [shards[node] for node in order]


@monna.augmentation
def blanking(x):
    return x.zero_()


@monna.protocol
class Vandal(monna.Protocol):
    def start(self, nodes):
        self.model = nodes.keep_models()

    def step(self, nodes, round, lr):
        nodes.batches.x.zero_()
        nodes.batches.y.zero_()
        return nodes.local_gradients(self.model)[1]
