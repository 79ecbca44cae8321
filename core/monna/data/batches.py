"""Batches as indices into the training set, which lies on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

from monna.data.augmenting import Augmenting
from monna.keys import Key
from monna.ops import on_device


class Poisoning(Protocol):
    """How a data attack reaches the batches."""

    def __call__(self, x: Tensor, y: Tensor, nodes: np.ndarray, examples: Sequence[np.ndarray], key: Key) -> None:
        """Change the attackers' rows of `x` (nodes, width, ...) and `y` (nodes, width) in place."""


@dataclass(frozen=True)
class Batch:
    """One batch for each of some nodes: `x` (nodes, width, ...) and `y` (nodes, width), of which `sizes` are real."""

    x: Tensor
    y: Tensor
    sizes: np.ndarray
    nodes: np.ndarray
    key: Key

    @property
    def is_padded(self) -> bool:
        return bool((self.sizes < self.y.shape[1]).any())


class Batches:
    """Draws from each node's shard."""

    def __init__(
        self,
        x: Tensor,
        y: Tensor,
        shards: Sequence[np.ndarray],
        size: int,
        key: Key,
        *,
        poisoning: Poisoning,
        augment: Augmenting,
        smallest: int,
    ) -> None:
        self.x, self.y, self.shards, self.size, self.key = x, y, shards, size, key
        self.poisoning, self.augment, self.smallest = poisoning, augment, smallest
        self.shard_sizes = np.array([len(shard) for shard in shards])
        self._orders: dict[int, tuple[int, np.ndarray]] = {}

    def draw(self, node: int, step: int) -> np.ndarray:
        """The examples of a node's `step`-th batch: it walks through its shard in a fresh order on each pass.

        A pass ends when less than a batch is left. A shard smaller than a batch is used whole.
        """
        lap, position = divmod(step, max(1, len(self.shards[node]) // self.size))
        if node not in self._orders or self._orders[node][0] != lap:
            self._orders[node] = lap, self.key("walk", node, lap).rng().permutation(self.shards[node])
        return self._orders[node][1][position * self.size : (position + 1) * self.size]

    def sample(self, node: int, step: int, size: int) -> np.ndarray:
        """That many of a node's examples, or all that it has, and at least as many as the model can train on."""
        shard = self.shards[node]
        count = min(max(size, self.smallest), len(shard))
        return self.key("sample", node, step).rng().choice(shard, count, replace=False)

    def steps(self, node: int, first: int, count: int) -> list[np.ndarray]:
        return [self.draw(node, step) for step in range(first, first + count)]

    def epochs(self, node: int, round: int, count: int) -> list[np.ndarray]:
        """The batches of `count` whole passes, each ending in a smaller batch if the model can train on that."""
        rng, batches = self.key("epochs", node, round).rng(), []
        for _ in range(count):
            order = rng.permutation(self.shards[node])
            starts = range(0, max(1, len(order) - self.smallest + 1), self.size)
            batches += [order[start : start + self.size] for start in starts]
        return batches

    def gather(self, nodes: np.ndarray, examples: Sequence[np.ndarray], key: Key) -> Batch:
        """The batch in which each of `nodes` has its `examples`. `key` seeds the augmentation and the dropout."""
        sizes = np.array([len(rows) for rows in examples])
        index = _padded(examples, sizes)
        flat = on_device(index.ravel(), self.x)
        x, y = (whole.index_select(0, flat).unflatten(0, index.shape) for whole in (self.x, self.y))
        x = self.augment(x, nodes, sizes, key)
        self.poisoning(x, y, nodes, examples, key)
        return Batch(x, y, sizes, nodes, key)

    def whole_shards(self, nodes: np.ndarray, key: Key) -> tuple[Tensor, Tensor]:
        """All examples of these nodes, one shard after another, as the nodes train on them but not augmented."""
        index = on_device(np.concatenate([self.shards[node] for node in nodes]), self.x)
        x, y, sizes = self.x.index_select(0, index), self.y[index], self.shard_sizes[nodes].tolist()
        for node, inputs, labels in zip(nodes, x.split(sizes), y.split(sizes), strict=True):
            self.poisoning(inputs[None], labels[None], np.array([node]), [self.shards[node]], key)
        return x, y


def _padded(examples: Sequence[np.ndarray], sizes: np.ndarray) -> np.ndarray:
    """A row for each node. A short one is filled up with its first example."""
    if sizes.min() == sizes.max():
        return np.array(examples, dtype=np.int64)
    index = np.empty((len(examples), sizes.max()), dtype=np.int64)
    for row, rows in zip(index, examples, strict=True):
        row[: len(rows)], row[len(rows) :] = rows, rows[0]
    return index
