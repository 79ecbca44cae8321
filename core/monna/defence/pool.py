"""The distinct vectors of a round, and the geometry that all receivers share."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from monna import backends, ops


class Pool:
    """Vectors (m, d), with their inner products worked out once and only on demand.

    They are taken about `centre`. If rows are named as `voters`, that is only a suggestion: unless it lies among
    them, their coordinate-wise median takes its place. A *sketch* is a pool whose `gram` is given and exact, and whose
    vectors are a sample of the coordinates.
    """

    def __init__(
        self,
        vectors: Tensor,
        centre: Tensor | None = None,
        gram: Tensor | None = None,
        voters: slice | None = None,
        is_sketch: bool | None = None,
    ) -> None:
        self.vectors = vectors
        self.is_sketch = gram is not None if is_sketch is None else is_sketch
        self._centre, self._given_gram, self._voters = centre, gram, voters

    def extended(self, points: Tensor) -> "Pool":
        """With more vectors after these."""
        voters = slice(len(self.vectors)) if self._centre is None and self._voters is None else self._voters
        return Pool(torch.cat([self.vectors, points]), self._centre, voters=voters)

    def moved(self, origin: Tensor | None, scale: float, rows: Tensor | None = None) -> "Pool":
        """Of scale x (vector - origin), for all vectors or some `rows`. It shares this pool's inner products."""
        return _Moved(self, origin, scale, rows)

    def on_coordinates(self, index: Tensor) -> "Pool":
        _, centre = self._geometry
        return Pool(self.vectors.index_select(1, index), centre[index])

    @property
    def _raw_gram(self) -> Tensor:
        return self._geometry[0]

    @cached_property
    def _geometry(self) -> tuple[Tensor, Tensor]:
        """The inner products, and the centre that they are taken about."""
        vectors, centre, voters = self.vectors, self._centre, self._voters
        if self._given_gram is not None:
            assert centre is not None
            return self._given_gram, centre
        # Judging the suggestion would stall a GPU, where the median is cheap anyway.
        if centre is not None and (voters is None or ops.is_free_to_read(vectors)):
            gram = ops.centred_gram(vectors, centre, centre[None])
            if voters is None or _is_central(gram.numpy(force=True)[voters, voters]):
                return gram, centre
        rows = torch.arange(len(vectors), device=vectors.device)[voters or slice(None)]
        median = ops.median(vectors, rows[None]).nan_to_num_(0, 0, 0)
        return ops.centred_gram(vectors, median[0], median), median[0]

    @cached_property
    def broken(self) -> Tensor:
        """(m,): the vectors that are not finite, or whose square overflows. They count as infinitely far."""
        return ~(self._raw_gram.diagonal()[:-1] <= torch.finfo(self.vectors.dtype).max)

    @cached_property
    def gram(self) -> Tensor:
        """(m + 1, m + 1): inner products of the centred vectors and, last, of the centre. Zero for broken ones."""
        if self._is_sound:
            return self._raw_gram
        broken = torch.nn.functional.pad(self.broken, (0, 1))
        return self._raw_gram.masked_fill(broken[:, None] | broken, 0).nan_to_num_(0, 0, 0)

    @cached_property
    def distances(self) -> Tensor:
        """(m, m), squared."""
        distances = ops.squared_distances(self.gram[:-1, :-1])
        return distances if self._is_sound else distances.masked_fill_(self.broken[:, None] | self.broken, torch.inf)

    @property
    def norms(self) -> Tensor:
        """(m,), squared. Meaningless for broken vectors."""
        gram = self.gram
        return (gram.diagonal() + 2 * gram[-1] + gram[-1, -1]).clamp(min=0)[:-1]

    @cached_property
    def _is_sound(self) -> bool:
        """Whether it is known, at no cost, that no product is out of range."""
        gram = self._raw_gram
        return ops.is_free_to_read(gram) and np.abs(gram.numpy(force=True)).max() <= torch.finfo(self.vectors.dtype).max

    @cached_property
    def _spoilt(self) -> Tensor:
        """(m,): the vectors that are not finite."""
        if self.__dict__.get("_is_sound"):
            return self.vectors.new_zeros(len(self.vectors), dtype=torch.bool)
        return ~self.vectors.sum(1).isfinite()

    def combine(self, coefficients: Tensor, out: Tensor | None = None) -> Tensor:
        """`coefficients @ vectors`, where a vector that is not finite spoils only the rows that use it.

        It goes through blocks of coordinates, so `out` may be some of the vectors themselves.
        """
        vectors, spoilt, factors = self.vectors, self._spoilt, coefficients.to(self.vectors.dtype).contiguous()
        out = vectors.new_empty(len(factors), vectors.shape[1]) if out is None else out
        backend = backends.of(vectors)
        backend.combine(factors, vectors, spoilt, out)
        if self.__dict__.get("_is_sound") or (backend.reads_freely and not spoilt.any()):
            return out
        return out.masked_fill_(((coefficients != 0) & spoilt).any(1, keepdim=True), torch.nan)

    def trimmed_mean(self, coefficients: Tensor, received: Tensor, trim: int) -> Tensor:
        """(r, d): of the rows of `combine(coefficients)` that each row of `received` lists."""
        if not self.__dict__.get("_is_sound"):
            return ops.trimmed_mean(self.combine(coefficients), received, trim)
        factors = coefficients.to(self.vectors.dtype).contiguous()
        return backends.of(self.vectors).trimmed_mean_of_blends(factors, self.vectors, received, trim)


class _Moved(Pool):
    def __init__(self, source: Pool, origin: Tensor | None, scale: float, rows: Tensor | None) -> None:
        self._source, self._origin, self._scale, self._rows = source, origin, scale, rows
        super().__init__(self._move_(source.vectors.clone() if rows is None else source.vectors.index_select(0, rows)))

    def _move_(self, vectors: Tensor) -> Tensor:
        if self._origin is not None:
            vectors.sub_(self._origin)
        return vectors if self._scale == 1 else vectors.mul_(self._scale)

    @cached_property
    def _geometry(self) -> tuple[Tensor, Tensor]:
        gram, centre = self._source._geometry
        if self._rows is not None:
            rows = torch.nn.functional.pad(self._rows, (0, 1), value=len(gram) - 1)
            gram = gram[rows[:, None], rows]
        gram, centre = gram * self._scale**2, self._move_(centre.clone())
        if self._origin is not None:
            # The vectors' offsets from the centre are as they were, so only its own products change.
            length = centre @ centre
            gram[-1] = gram[:, -1] = torch.cat([self.vectors @ centre - length, length[None]]).double()
        return gram, centre


def _is_central(gram: np.ndarray) -> bool:
    """Whether a typical vector is at most ten times further from the centre than from another."""
    lengths = gram.diagonal()
    return bool(np.isfinite(gram).all() and _median(lengths) <= 100 * _median(lengths[:, None] + lengths - 2 * gram))


def _median(values: np.ndarray) -> float:
    """A fifth of the time that NumPy's takes on a few numbers."""
    ranked = np.sort(values, axis=None)
    return (ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2
