"""One component of each kind. `my_components.yaml` runs them all."""

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

import monna


@monna.aggregator(bound="k > 2f")
def inner_mean(vectors, f, *, power: float = 2.0):
    """The mean of the k - f vectors nearest the median, in any p-norm."""
    distances = (vectors - vectors.median(0).values).norm(p=power, dim=1)
    return vectors[distances.argsort()[: len(vectors) - f]].mean(0)


@monna.pre_aggregator
def clamp(vectors, *, limit: float = 1.0):
    """Each coordinate is cut off at ±limit."""
    return vectors.clamp(-limit, limit)


@monna.attack
def shrink(view, *, factor: float = 0.5):
    """A share of the honest mean."""
    return factor * view.mean


@monna.model
def tanh_mlp(shape, classes, *, width: int = 16):
    """One tanh layer."""
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(width), nn.Tanh(), nn.Linear(width, classes))


@monna.dataset
def blobs(*, size: int = 600):
    """Three Gaussian clouds, as a training and a test Dataset."""
    labels = torch.arange(2 * size) % 3
    points = torch.randn(2 * size, 3) + 4 * nn.functional.one_hot(labels)
    return TensorDataset(points[:size], labels[:size]), TensorDataset(points[size:], labels[size:])


@monna.partition
def round_robin(labels, n, rng):
    """Example i goes to node i mod n."""
    return [np.arange(node, len(labels), n) for node in range(n)]


@monna.codec
class Sign(monna.Codec):
    """Each entry's sign, and their mean magnitude."""

    def transmit(self, values, wire):
        return values.abs().mean(1, keepdim=True).expand_as(values).copysign(values)

    def cost(self, size):
        return size + monna.FLOAT_BITS


@monna.protocol
class Solo(monna.Protocol):
    """Every honest node trains alone, by `steps` steps on each round's batch."""

    steps: monna.Count = 1

    has_server = False
    ignores = ("momentum", "aggregator", "pre_aggregators", "uplink", "downlink", "privacy")

    def start(self, nodes):
        self.models = nodes.keep_models()

    def step(self, nodes, round, lr):
        for _ in range(self.steps):
            gradients, loss = nodes.local_gradients(self.models)
            self.models -= lr * gradients
        return loss
