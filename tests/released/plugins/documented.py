"""Components that use all that the release's docs/plugins.md offered. The text is part of the recorded ids.

No rule depends on the order of its vectors, except that a `monna` receiver's own comes first.
"""

import random
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset

import monna


@monna.aggregator(bound="k > 2f")
def midrange(vectors, f):
    ordered = vectors.sort(0).values
    return (ordered[f] + ordered[len(vectors) - 1 - f]) / 2


@monna.aggregator
def pulled(vectors, pivot, *, share: float = 0.25, centre: Literal["median", "mean"] = "median", clip=False):
    offset = (vectors.median(0).values if centre == "median" else vectors.mean(0)) - pivot
    return pivot + (1 - share) * (offset.clamp(-0.02, 0.02) if clip else offset)


@monna.aggregator(bound="k > f")
def overwriting(vectors, f, pivot):
    vectors.sub_(pivot).div_(1 + f * vectors.norm(dim=1, keepdim=True))
    return pivot.add_(vectors.mean(0))


@monna.aggregator("their_median", bound="k >= 2f + 1")
def wrapped(vectors):
    return np.median(vectors.numpy(), axis=0)


@monna.aggregator
def noisy_mean(vectors):
    return vectors.mean(0) + 0.01 * (torch.rand(vectors.shape[1]) - 0.5)


@monna.aggregator
def by_descent(vectors, pivot, *, steps: int = 2):
    point = pivot.clone().requires_grad_()
    for _ in range(steps):
        (slope,) = torch.autograd.grad((1 + (vectors - point).square().sum(1)).sqrt().mean(), point)
        point = point - slope
    return point


@monna.aggregator(revision=2)
def revised(vectors):
    return (vectors.mean(0) + vectors.median(0).values) / 2


@monna.aggregator
def half_own(vectors):
    return (vectors[0] + vectors[1:].median(0).values) / 2


@monna.aggregator
def shrunk(vectors, *, path: Path):
    with np.load(path) as arrays:
        return vectors.mean(0) * float((arrays["y_train"] > 0).mean())


@monna.aggregator(bound="k > f", sketchable=True)
def nearest_half(inbox):
    return inbox.mean_of_lowest(inbox.pivot_distances(), (inbox.k + 1) // 2)


@monna.aggregator(sketchable=True)
def soft_medoid(inbox, *, sharpness: float = 2.0):
    scores = inbox.distances().sum(2)
    return inbox.mix((-sharpness * scores / (scores.mean(1, keepdim=True) + 1e-3)).softmax(1))


@monna.aggregator(bound="k > f")
def short_ones(inbox):
    return inbox.mean_of_lowest(inbox.norms(), inbox.k - inbox.f)


@monna.pre_aggregator(bound="k > f", count=lambda k, drop: k - drop)
def without_longest(vectors, *, drop: int = 1):
    return vectors[vectors.norm(dim=1).argsort()[: len(vectors) - drop]]


@monna.pre_aggregator
def towards_pivot(vectors, f, pivot):
    return vectors.lerp(pivot, f / len(vectors))


@monna.pre_aggregator(sketchable=True)
def smoothed(inbox):
    distances = inbox.distances()
    return inbox.blended((-4 * distances / (distances.mean((1, 2), keepdim=True) + 1e-3)).softmax(2))


@monna.pre_aggregator
def to_mean_norm(inbox):
    norms = inbox.norms().sqrt()
    return inbox.scaled(norms.mean(1, keepdim=True) / norms)


@monna.pre_aggregator(count=lambda k, **options: k + 1)
def with_mean(inbox):
    matrix = torch.cat([torch.eye(inbox.k), torch.full((1, inbox.k), 1 / inbox.k)])
    return inbox.blended(matrix.expand(inbox.r, -1, -1))


@monna.attack
def spread(view, *, z: float = 2.0):
    return (view.mean + view.honest.median(0).values) / 2 - z * view.f / view.n * view.std


@monna.attack
def fan(view):
    return view.mean + torch.linspace(-0.5, 1, view.f)[:, None] * view.std


@monna.attack
def random_draws(view):
    noise = torch.rand(view.f, len(view.mean)) - float(np.random.rand())
    return view.mean + (1 + random.random()) * noise * view.std


@monna.attack
def searching(view, *, either_sign: bool = True):
    direction = view.honest.amax(0) - view.mean
    return view.mean + view.strongest(direction, either_sign) * direction


@monna.attack(poisons=True)
def rotate_labels(classes, *, by: int = 1):
    return [(label + by) % classes for label in range(classes)]


@monna.codec
class Lagging(monna.Codec):
    share: float = 0.75

    def remembers(self):
        return True

    def transmit(self, values, wire):
        owed = values + wire.memory
        wire.memory.copy_((1 - self.share) * owed)
        return self.share * owed

    def cost(self, size):
        return 16 * size


@monna.codec
class Dithered(monna.Codec):
    std: float = 0.01

    def transmit(self, values, wire):
        return values + self.std * (wire.key.normal(values.shape, values) + wire.key("more").uniform(values) - 0.5)

    def cost(self, size):
        return 8 * size


@monna.codec
class EvenEntries(monna.Codec):
    def passes_on(self, size):
        return (size + 1) // 2

    def transmit(self, values, wire):
        decoded = torch.zeros_like(values)
        decoded[:, ::2] = wire.onward(values[:, ::2])
        return decoded

    def cost(self, size):
        return 0


@monna.model
def half_frozen(shape, classes):
    first = nn.Linear(int(np.prod(shape)), 12).requires_grad_(False)
    return nn.Sequential(nn.Flatten(), first, nn.Tanh(), nn.Linear(12, classes))


@monna.model
def normed(shape, classes, *, width: int = 5):
    first = nn.Linear(int(np.prod(shape)), width, bias=False)
    return nn.Sequential(nn.Flatten(), first, nn.BatchNorm1d(width), nn.Tanh(), nn.Linear(width, classes))


class Branching(nn.Linear):
    """It branches on its input, so `vmap` cannot batch it."""

    def forward(self, x):
        return super().forward(x.flatten(1) / (2 if x.abs().max() > 0 else 1))


@monna.model
def branching(shape, classes):
    return Branching(int(np.prod(shape)), classes)


class Stripes(Dataset):
    def __init__(self, size):
        self.phases = np.random.rand(size) + random.random()

    def __len__(self):
        return len(self.phases)

    def __getitem__(self, index):
        label = index % 4
        return torch.sin(torch.arange(8) * (label + 1) / 2 + float(self.phases[index])), label


@monna.dataset
def stripes(root, *, size: int = 140):
    assert isinstance(root, Path)
    return Stripes(size), Stripes(40)


@monna.dataset
def from_file(*, path: Path):
    with np.load(path) as arrays:
        return monna.Data(*(torch.as_tensor(arrays[name]) for name in ("x_train", "y_train", "x_test", "y_test")))


@monna.partition
def growing(labels, n, rng, *, power: float = 1.0):
    cuts = len(labels) * (np.arange(1, n) / n) ** power
    return np.split(rng.permutation(len(labels)), cuts.astype(int))


@monna.protocol
class Averaging(monna.Protocol):
    """Honest nodes train alone with a heavy ball, and take their mean every few rounds."""

    every: int = 1
    ignores = ("momentum", "aggregator", "pre_aggregators", "uplink", "downlink", "privacy")

    def start(self, world):
        world.state.update(world.initial(world.settings.honest))
        world.state["velocity"] = torch.zeros_like(world.state["models"])
        world.state["meetings"] = torch.zeros((), dtype=torch.int64)

    def step(self, world, round, lr):
        state = world.state
        models, gradients = state["models"], torch.empty_like(state["models"])
        losses = world.gradients(models, state["statistics"], world.batch(len(models), round), gradients)
        models -= lr * state["velocity"].mul_(0.5).add_(gradients)
        if (round + 1) % self.every == 0:
            models[:] = models.mean(0)
            state["meetings"] += 1
        return losses.mean()
