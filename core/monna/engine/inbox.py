"""What an aggregator sees: who received which vectors. It never shows who is honest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from monna.engine.keys import Key, on_device
from monna.engine.pool import Pool, squared_distances

_EXPLICIT_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Mixture:
    """Aggregates as `coefficients` (r, m) of the pool's vectors: one matrix product away from (r, d)."""

    pool: Pool
    coefficients: Tensor


@dataclass(frozen=True)
class Inbox:
    """r receivers hold k vectors each, and assume that `f` of them are bad.

    `received` (r, k) and `pivot` (r,) are rows of the pool. After a linear pre-aggregator the vectors held are
    `blend` (r, k, m) times the pool, and are not written out. `weights` (r, k) are the protocol's, for the plain mean.
    All distances and norms are squared and in float64, and infinite for a broken vector.
    """

    pool: Pool
    received: Tensor
    pivot: Tensor
    f: int
    key: Key
    receivers: np.ndarray
    weights: Tensor | None = None
    blend: Tensor | None = None

    @property
    def r(self) -> int:
        return len(self.received)

    @property
    def k(self) -> int:
        return (self.received if self.blend is None else self.blend).shape[1]

    def ones(self) -> Tensor:
        return self.received.new_ones(self.r, self.k, dtype=torch.float64)

    def broken(self) -> Tensor:
        """(r, k): which vectors are not finite, or too large to square."""
        if self.blend is None:
            return self.pool.broken[self.received]
        return ((self.blend != 0) & self.pool.broken).any(2)

    def distances(self) -> Tensor:
        """(r, k, k), between the vectors held."""
        if self.blend is None:
            return _submatrices(self.pool.distances, self.received)
        broken = self.broken()
        return squared_distances(self.gram()[:, :-1, :-1]).masked_fill_(broken[:, None] | broken[..., None], torch.inf)

    def pivot_distances(self) -> Tensor:
        """(r, k), from each vector to its receiver's pivot."""
        if self.blend is None:
            return self.pool.distances[self.pivot].gather(1, self.received)
        offsets = _about_centre(self.blend) - _about_centre(self._one_hot(self.pivot[:, None]))
        return self._lengths(offsets).masked_fill_(self.broken(), torch.inf)

    def norms(self) -> Tensor:
        """(r, k)."""
        if self.blend is None:
            gram = self.pool.gram
            norms = (gram.diagonal() + 2 * gram[-1] + gram[-1, -1]).clamp(min=0)[self.received]
        else:
            norms = self._lengths(torch.cat([self.blend, self.blend.sum(2, keepdim=True)], 2))
        return norms.masked_fill_(self.broken(), torch.inf)

    def gram(self) -> Tensor:
        """(r, k + 1, k + 1): inner products of the vectors and, last, the pivot, about a point among them.

        Entries of broken vectors are finite and meaningless.
        """
        if self.blend is None:
            return _submatrices(self.pool.gram, torch.cat([self.received, self.pivot[:, None]], 1))
        rows = _about_centre(torch.cat([self.blend, self._one_hot(self.pivot[:, None])], 1))
        gram = rows @ self.pool.gram @ rows.mT
        return (gram + gram.mT) / 2

    def mix(self, weights: Tensor, pivot_weight: Tensor | None = None) -> Mixture:
        """Each receiver's sum of its vectors times `weights` (r, k), and of its pivot times `pivot_weight` (r,)."""
        weights = weights.double()
        if self.blend is None:
            coefficients = weights.new_zeros(self.r, len(self.pool.vectors)).scatter_add_(1, self.received, weights)
        else:
            coefficients = (weights[:, None] @ self.blend)[:, 0]
        if pivot_weight is not None:
            coefficients.scatter_add_(1, self.pivot[:, None], pivot_weight[:, None].double())
        return Mixture(self.pool, coefficients)

    def mean_of_lowest(self, scores: Tensor, count: int) -> Mixture:
        """The mean of the `count` vectors with the lowest `scores` (r, k). Ties go to the lower index."""
        return self.mix(lowest(scores, count) / count)

    def columnwise(self, statistic: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """(r, d), from a function of some vectors and of the rows of them that each receiver holds."""
        parts = [statistic(vectors, received) for vectors, received in self._explicit()]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def each(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Receiver by receiver, copies of its vectors (k, d) and of its pivot (d,)."""
        held = (vectors[rows] for vectors, received in self._explicit() for rows in received)
        return zip(held, (self.pool.vectors[row][0] for row in self.pivot[:, None]), strict=True)

    def shuffles(self) -> Tensor:
        """(r, k): a random order for each receiver, the same however the receivers are grouped."""
        draws = self.key.rng().random((self.receivers.max() + 1, self.k))
        return on_device(draws[self.receivers].argsort(1), self.received)

    def blended(self, matrix: Tensor) -> "Inbox":
        """The inbox whose vectors are `matrix` (r, k', k) times these."""
        matrix = matrix.double()
        if self.blend is None:
            slots = self.received[:, None].expand(matrix.shape)
            blend = matrix.new_zeros(*matrix.shape[:2], len(self.pool.vectors)).scatter_add_(2, slots, matrix)
        else:
            blend = matrix @ self.blend
        return replace(self, blend=blend, weights=self.weights if matrix.shape[1] == self.k else None)

    def scaled(self, factors: Tensor) -> "Inbox":
        """The inbox with each vector times its factor (r, k)."""
        blend = self._one_hot(self.received) if self.blend is None else self.blend
        return replace(self, blend=blend * factors[..., None])

    def keeping(self, slots: Tensor) -> "Inbox":
        """The inbox of only the vectors in `slots` (r, k')."""
        if self.blend is None:
            return replace(self, received=self.received.gather(1, slots), weights=None)
        return replace(self, blend=self.blend.take_along_dim(slots[..., None], 1), weights=None)

    def with_pivots(self, points: Tensor) -> "Inbox":
        """The same vectors, with `points` (r, d) as the pivots."""
        m = len(self.pool.vectors)
        pool = self.pool.extended(points)
        blend = None if self.blend is None else pad(self.blend, (0, self.r))
        return replace(self, pool=pool, pivot=torch.arange(m, m + self.r, device=points.device), blend=blend)

    def of_receivers(self, rows: slice | np.ndarray) -> "Inbox":
        index = rows if isinstance(rows, slice) else on_device(rows, self.received)
        return replace(
            self,
            received=self.received[index],
            pivot=self.pivot[index],
            receivers=self.receivers[rows],
            weights=None if self.weights is None else self.weights[index],
            blend=None if self.blend is None else self.blend[index],
        )

    def _explicit(self) -> Iterator[tuple[Tensor, Tensor]]:
        if self.blend is None:
            yield self.pool.vectors, self.received
            return
        for blend in self.blend.split(max(1, _EXPLICIT_ELEMENTS // (self.k * self.pool.vectors.shape[1]))):
            vectors = self.pool.combine(blend.flatten(0, 1))
            yield vectors, torch.arange(len(vectors), device=vectors.device).view(-1, self.k)

    def _one_hot(self, rows: Tensor) -> Tensor:
        zeros = rows.new_zeros(*rows.shape, len(self.pool.vectors), dtype=torch.float64)
        return zeros.scatter_(2, rows[..., None], 1)

    def _lengths(self, rows: Tensor) -> Tensor:
        return ((rows @ self.pool.gram) * rows).sum(2).clamp_(min=0)


def lowest(scores: Tensor, count: int) -> Tensor:
    """Ones at the `count` lowest scores of the last dimension, zeros elsewhere. Ties go to the lower index."""
    chosen = scores.argsort(dim=-1, stable=True)[..., :count]
    return torch.zeros_like(scores, dtype=torch.float64).scatter_(-1, chosen, 1)


def _about_centre(coefficients: Tensor) -> Tensor:
    """Coefficients of the pool's vectors, as those of the rows of `Pool.gram` that give the offset from the centre."""
    return torch.cat([coefficients, coefficients.sum(-1, keepdim=True) - 1], -1)


def _submatrices(matrix: Tensor, rows: Tensor) -> Tensor:
    r, k = rows.shape
    return matrix.index_select(0, rows.flatten()).view(r, k, -1).gather(2, rows[:, None].expand(r, k, k))
