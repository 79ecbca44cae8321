"""What many receivers see, for rules that serve them all at once from one Gram matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from monna import backends, ops
from monna.context.meaning import Meaning
from monna.defence.flags import Flags, checked
from monna.defence.mixture import Mixture
from monna.defence.pool import Pool
from monna.defence.tracing import cut_loose
from monna.keys import Key
from monna.layers import Layers
from monna.ops import lowest, on_device, squared_distances
from monna.training.examples import Examples

_EXPLICIT_ELEMENTS = 1 << 20
# Receivers are served in groups, so that their (r, k, m) tables stay near this many numbers.
TABLE_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Stepping:
    """All that a rule may know of a graph: its `step` η, and `b` if that is set."""

    step: float
    b: float | None


@dataclass(frozen=True)
class BatchedInbox:
    """What `r` receivers hold, `k` vectors each, for a rule that serves them all at once from one Gram matrix.

    A function gets one if its first parameter is called `inbox`. A receiver's result must not depend on the other rows.
    All distances and norms are **squared**, in float64, and infinite for a broken vector.

    The vectors are the messages. With `on_updates=True` they are updates, and all rows belong to one receiver, who has
    several while a search tries candidates.

    Example:
        ```python
        @monna.aggregator(bound="k > f", sketchable=True)
        def nearest_half(inbox):
            return inbox.mean_of_lowest(inbox.pivot_distances(), (inbox.k + 1) // 2)
        ```
    """

    pool: Pool
    # (r, k) and (r,): the rows of the pool that each receiver holds, and that of its pivot.
    received: Tensor
    pivot: Tensor
    f: int
    """How many of its vectors each receiver assumes to be bad."""
    key: Key
    """The rule's stream of random numbers for this exchange."""
    receivers: np.ndarray
    meaning: Meaning
    weights: Tensor | None = None
    """The unscaled weights `(r, k)` that the protocol gives the vectors in the plain mean, or None."""
    # (r, k, m): after a linear pre-aggregator, the vectors held are this times the pool, and are not written out.
    blend: Tensor | None = None
    ids: Tensor | None = None
    # (r, k): where each slot stood before the slots were shuffled.
    order: np.ndarray | None = None
    has_own: bool = False
    """Whether the first slot holds the receiver's own vector, as it does among peers."""
    # Given if the `weights` are those of a graph's links.
    stepping: Stepping | None = None
    # Given in a real exchange, if anybody asks whom the rule has flagged.
    flags: Flags | None = None

    @classmethod
    def of_vectors(cls, vectors: Tensor, pivot: Tensor, f: int, key: Key, meaning: Meaning) -> "BatchedInbox":
        # One receiver's, who holds `vectors` (k, d) from the senders 0 to k - 1.
        k, rows = len(vectors), torch.arange(len(vectors) + 1, device=vectors.device)
        pool, held = Pool(torch.cat([vectors, pivot[None]]), voters=slice(k)), rows[None, :k]
        return cls(pool, held, rows[k:], f, key, np.zeros(1, dtype=int), meaning, ids=held)

    @property
    def r(self) -> int:
        """How many receivers it serves."""
        return len(self.received)

    @property
    def k(self) -> int:
        """How many vectors each of them holds."""
        return (self.received if self.blend is None else self.blend).shape[1]

    @property
    def senders(self) -> Tensor:
        """The senders' ids `(r, k)`, from 0 to n - 1. They last through the trial, and say nothing of who is honest."""
        if self.ids is None:
            raise ValueError("These vectors have no senders: a pre-aggregator has changed their number.")
        return self.ids

    @property
    def round(self) -> int:
        """The round, counted from 0."""
        return self.meaning.round

    @property
    def layers(self) -> Layers:
        """Where each of the model's tensors lies among its d coordinates."""
        return self.meaning.layers

    @property
    def previous(self) -> Tensor:
        """The receiver's model `(d,)` at the start of the round. It needs `on_updates=True`."""
        return self.meaning.previous_of(self._only_receiver())

    @property
    def lr(self) -> float:
        """The round's learning rate: that of the senders' steps, or of the step that their gradients lead to."""
        meaning = self.meaning
        return meaning.data.work.lr if meaning.data and meaning.carries != "gradients" else meaning.rate

    @property
    def trusted(self) -> Examples:
        """The `Examples` that the setting `trusted` holds out. It needs `on_updates=True`."""
        return self.meaning.trusted(self._only_receiver())

    @property
    def trusted_update(self) -> Tensor:
        """The update `(d,)` that this round's local training makes of the trusted data. It needs `on_updates=True`."""
        return self.meaning.trusted_update(self._only_receiver())

    def _only_receiver(self) -> int:
        if (self.receivers != self.receivers[0]).any():
            raise ValueError("Each receiver has a model of its own. Register the rule with `on_updates=True`.")
        return int(self.receivers[0])

    @property
    def is_sketch(self) -> bool:
        """Whether this is an attack's rough trial run, on exact distances and a sample of the coordinates."""
        return self.pool.is_sketch

    def ones(self) -> Tensor:
        """A weight of 1 for each vector, `(r, k)`."""
        return self.received.new_ones(self.r, self.k, dtype=torch.float64)

    def shares(self) -> Tensor:
        """What the plain mean gives each vector, `(r, k)`. A receiver's shares sum to 1."""
        if self.stepping:
            pulls = self.pulls()
            return torch.cat([1 - pulls.sum(1, keepdim=True), pulls[:, 1:]], 1)
        weights = self.ones() if self.weights is None else self.weights
        return weights / weights.sum(1, keepdim=True)

    def pulls(self) -> Tensor:
        """The same as `shares`, but zero for a receiver's own vector. On a graph that is η times the link's weight.

        The plain mean is the pivot plus these times each vector's offset from it.
        """
        pulls = self.stepping.step * self.weights if self.stepping and self.weights is not None else self.shares()
        return pad(pulls[:, 1:], (1, 0)) if self.has_own else pulls

    def assumed_pull(self) -> Tensor:
        """How much of each receiver's `pulls` is assumed to be Byzantine, `(r, 1)`. On a graph that is η b."""
        if self.stepping and self.stepping.b is not None:
            return self.ones()[:, :1] * (self.stepping.step * self.stepping.b)
        return self.f * self.pulls().amax(1, keepdim=True)

    def broken(self) -> Tensor:
        """Which vectors are not finite, or too large to square, `(r, k)`."""
        if self.blend is None:
            return self.pool.broken[self.received]
        return ((self.blend != 0) & self.pool.broken).any(2)

    def distances(self) -> Tensor:
        """The squared distances `(r, k, k)` between the vectors that each receiver holds."""
        if self.blend is None:
            return _submatrices(self.pool.distances, self.received)
        broken = self.broken()
        return squared_distances(self._gram_about_centre()[:, :-1, :-1]).masked_fill_(
            broken[:, None] | broken[..., None], torch.inf
        )

    def nearest_sums(self, count: int) -> Tensor:
        """The sum of each vector's squared distances to its `count` nearest others, `(r, k)`.

        At large n it is far cheaper than sorting `distances()`.
        """
        ranked_sums, m = backends.of(self.received).ranked_sums, len(self.pool.vectors)
        if ranked_sums and self.blend is None and m <= 2 * self.k:
            return ranked_sums(self.pool.distances, self.received, 1, count + 1).gather(1, self.received)
        size = max(1, TABLE_ELEMENTS // (self.k * m))
        groups = (self.of_receivers(slice(start, start + size)) for start in range(0, self.r, size))
        return torch.cat([ops.sorted_rows(group.distances())[..., 1 : count + 1].sum(2) for group in groups])

    def pivot_distances(self) -> Tensor:
        """The squared distances `(r, k)` from each vector to its receiver's pivot."""
        if self.blend is None:
            return self.pool.distances.index_select(0, self.pivot).gather(1, self.received)
        offsets = about_centre(self.blend) - about_centre(self._one_hot(self.pivot[:, None]))
        return self._lengths(offsets).masked_fill_(self.broken(), torch.inf)

    def norms(self) -> Tensor:
        """The vectors' squared norms `(r, k)`."""
        if self.blend is None:
            norms = self.pool.norms[self.received]
        else:
            norms = self._lengths(torch.cat([self.blend, self.blend.sum(2, keepdim=True)], 2))
        return norms.masked_fill_(self.broken(), torch.inf)

    def pivot_norms(self) -> Tensor:
        """The pivots' squared norms `(r, 1)`."""
        return self.pool.norms[self.pivot, None]

    def gram(self) -> Tensor:
        """The inner products `(r, k + 1, k + 1)` of the vectors and, last, the pivot, all taken about the pivot.

        The entries of broken vectors are finite and meaningless.
        """
        gram = self._gram_about_centre()
        with_pivot = gram[:, :, -1:] - gram[:, -1:, -1:] / 2
        return gram.sub_(with_pivot + with_pivot.mT)

    def _gram_about_centre(self) -> Tensor:
        """The pool's centre is the honest mean, which no rule may learn."""
        if self.blend is None:
            return _submatrices(self.pool.gram, torch.cat([self.received, self.pivot[:, None]], 1))
        rows = about_centre(torch.cat([self.blend, self._one_hot(self.pivot[:, None])], 1))
        gram = rows @ self.pool.gram @ rows.mT
        return (gram + gram.mT) / 2

    def mix(self, weights: Tensor, pivot_weight: Tensor | None = None) -> Mixture:
        """Each receiver's weighted sum of its vectors. If the rule returns it, the weights are recorded as its trust.

        Args:
            weights: A weight for each vector, `(r, k)`. A broken vector of weight 0 does no harm.
            pivot_weight: A weight for each receiver's pivot, `(r,)`.
        """
        weights = weights.double()
        if self.blend is None:
            coefficients = weights.new_zeros(self.r, len(self.pool.vectors)).scatter_add_(1, self.received, weights)
        else:
            coefficients = (weights[:, None] @ self.blend)[:, 0]
        if pivot_weight is not None:
            coefficients.scatter_add_(1, self.pivot[:, None], pivot_weight[:, None].double())
        if self.blend is None:
            return Mixture(self.pool, coefficients, by_slot=weights, slots=self.received)
        return Mixture(self.pool, coefficients)

    def mean_of_lowest(self, scores: Tensor, count: int) -> Mixture:
        """The mean of the `count` vectors with the lowest `scores` `(r, k)`. Ties go to the earlier slot."""
        return self.mix(lowest(scores, count).double() / count)

    def flag(self, flagged: Tensor) -> None:
        """Name the vectors that the rule takes for attackers', as `Inbox.flag` does, in a boolean tensor `(r, k)`."""
        flagged = checked(flagged, (self.r, self.k), self.received)
        if self.flags is not None and self.ids is not None:
            self.flags.add(self.receivers, self.ids, flagged)

    def median(self) -> Tensor:
        """Each coordinate's middle value, or the midpoint of the middle two, `(r, d)`."""
        return self.trimmed_mean((self.k - 1) // 2)

    def trimmed_mean(self, trim: int) -> Tensor:
        """Each coordinate's mean without its `trim` largest and `trim` smallest values, `(r, d)`."""
        if not 0 <= 2 * trim < self.k:
            raise ValueError(f"cannot trim {trim} from each end of k = {self.k} values.")
        if self.blend is None:
            return ops.trimmed_mean(self.pool.vectors, self.received, trim)
        return _stacked([self.pool.trimmed_mean(blends, received, trim) for blends, received in self._blends()])

    def mean_near_median(self, keep: int) -> Tensor:
        """The mean of each coordinate's `keep` values nearest its median, `(r, d)`."""
        if not 0 < keep <= self.k:
            raise ValueError(f"cannot keep {keep} of k = {self.k} values.")
        return self.columnwise(partial(ops.mean_near_median, keep=keep))

    def columnwise(self, statistic: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Any statistic that treats each coordinate alike, `(r, d)`.

        Args:
            statistic: A function of some vectors `(m, d)`, and of the rows `(r, k)` of them that each receiver holds.
        """
        return _stacked([statistic(vectors, received) for vectors, received in self._explicit()])

    def per_vector(self, statistic: Callable[[Tensor], Tensor]) -> Tensor:
        """Any statistic of each vector, `(r, k, ...)`. A vector that several receivers hold is passed once.

        Args:
            statistic: A function that takes vectors `(m, d)` to a row for each.
        """
        return torch.cat([statistic(vectors)[received] for vectors, received in self._explicit()])

    def written_out(self) -> tuple[Tensor, Tensor]:
        """Some vectors `(m, d)`, which you must not change, and the rows `(r, k)` of them that each receiver holds."""
        if self.blend is None:
            return self.pool.vectors, self.received
        distinct, places = backends.of(self.blend).distinct_rows(self.blend.flatten(0, 1))
        return self.pool.combine(distinct), places.view(-1, self.k)

    def each(self) -> Iterator[tuple[Tensor, Tensor]]:
        # Receiver by receiver, copies of its vectors (k, d) and of its pivot (d,).
        pivots = iter(self.pivot[:, None])
        for vectors, received in self._explicit():
            for rows in received:
                yield vectors.index_select(0, rows), self.pool.vectors.index_select(0, next(pivots))[0]

    def shuffles(self) -> Tensor:
        """A random order `(r, k)` for each receiver, which is the same however the receivers are grouped."""
        draws = self.key.rng().random((self.receivers.max() + 1, self.k))
        ranks = draws[self.receivers].argsort(1)
        # A sender draws the same rank in whichever slot it lies.
        return on_device(ranks if self.order is None else np.take_along_axis(ranks, self.order, 1), self.received)

    def blended(self, matrix: Tensor) -> "BatchedInbox":
        """The inbox whose vectors are `matrix` `(r, k', k)` times these, as a linear pre-aggregator returns it."""
        matrix = cut_loose(matrix).double()
        if self.blend is None:
            slots = self.received[:, None].expand(matrix.shape)
            blend = matrix.new_zeros(*matrix.shape[:2], len(self.pool.vectors)).scatter_add_(2, slots, matrix)
        else:
            blend = matrix @ self.blend
        return replace(self._with_slots(matrix.shape[1]), blend=blend)

    def replaced(self, vectors: Tensor) -> "BatchedInbox":
        # The inbox of one receiver, holding `vectors` (k', d) instead.
        k, rows = len(vectors), torch.arange(len(vectors) + 1, device=vectors.device)
        pool = Pool(torch.cat([vectors, self.pool.vectors[self.pivot]]), voters=slice(k))
        return replace(self._with_slots(k), pool=pool, received=rows[None, :k], pivot=rows[k:], blend=None)

    def scaled(self, factors: Tensor) -> "BatchedInbox":
        """The inbox with each vector times its factor in `factors` `(r, k)`."""
        blend = self._one_hot(self.received) if self.blend is None else self.blend
        return replace(self, blend=blend * cut_loose(factors)[..., None])

    def keeping(self, slots: Tensor) -> "BatchedInbox":
        """The inbox of only the vectors in `slots` `(r, k')`."""
        kept = replace(self._with_other_slots(), ids=None if self.ids is None else self.ids.gather(1, slots))
        if self.blend is None:
            return replace(kept, received=self.received.gather(1, slots))
        return replace(kept, blend=self.blend.take_along_dim(slots[..., None], 1))

    def on_coordinates(self, index: Tensor) -> "BatchedInbox":
        """The inbox of just those coordinates of each vector."""
        return replace(self, pool=self.pool.on_coordinates(index))

    def with_pivots(self, points: Tensor) -> "BatchedInbox":
        """The same vectors, with `points` `(r, d)` as the pivots."""
        m = len(self.pool.vectors)
        pool = self.pool.extended(points)
        blend = None if self.blend is None else pad(self.blend, (0, self.r))
        return replace(self, pool=pool, pivot=torch.arange(m, m + self.r, device=points.device), blend=blend)

    def shared_out(self, coefficients: Tensor) -> Tensor:
        # Weights by slot (r, k), from those of the pool. Attackers that send one vector share its row and its weight.
        ones = coefficients.new_ones(self.received.shape)
        copies = torch.zeros_like(coefficients).scatter_add_(1, self.received, ones)
        return (coefficients / copies).gather(1, self.received)

    def of_receivers(self, rows: slice | np.ndarray) -> "BatchedInbox":
        index = None if isinstance(rows, slice) else on_device(rows, self.received)

        def of(table: Tensor) -> Tensor:
            return table[rows] if index is None else table.index_select(0, index)

        return replace(
            self,
            received=of(self.received),
            pivot=of(self.pivot),
            receivers=self.receivers[rows],
            weights=None if self.weights is None else of(self.weights),
            blend=None if self.blend is None else of(self.blend),
            ids=None if self.ids is None else of(self.ids),
            order=None if self.order is None else self.order[rows],
        )

    def _with_slots(self, k: int) -> "BatchedInbox":
        """What belongs to the slots holds only while their number does."""
        return self if k == self.k else self._with_other_slots()

    def _with_other_slots(self) -> "BatchedInbox":
        flags = self.flags and self.flags.in_other_slots()
        return replace(self, weights=None, ids=None, order=None, has_own=False, stepping=None, flags=flags)

    def _explicit(self) -> Iterator[tuple[Tensor, Tensor]]:
        if self.blend is None:
            yield self.pool.vectors, self.received
            return
        for blends, received in self._blends():
            yield self.pool.combine(blends), received

    def _blends(self) -> Iterator[tuple[Tensor, Tensor]]:
        """For a few receivers at a time, rows of coefficients and which of them each receiver holds."""
        assert self.blend is not None
        for blend in self.blend.split(max(1, _EXPLICIT_ELEMENTS // (self.k * self.pool.vectors.shape[1]))):
            # Under `nnm`, vectors that lie together often have the same neighbours.
            distinct, places = backends.of(blend).distinct_rows(blend.flatten(0, 1))
            yield distinct, places.view(-1, self.k)

    def _one_hot(self, rows: Tensor) -> Tensor:
        zeros = rows.new_zeros(*rows.shape, len(self.pool.vectors), dtype=torch.float64)
        return zeros.scatter_(2, rows[..., None], 1)

    def _lengths(self, rows: Tensor) -> Tensor:
        return ((rows @ self.pool.gram) * rows).sum(2).clamp_(min=0)


def about_centre(coefficients: Tensor) -> Tensor:
    """Coefficients of the pool's vectors, as those of the rows of `Pool.gram` that give the offset from the centre."""
    return torch.cat([coefficients, coefficients.sum(-1, keepdim=True) - 1], -1)


def _stacked(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _submatrices(matrix: Tensor, rows: Tensor) -> Tensor:
    r, k = rows.shape
    if len(matrix) > 2 * k:  # whole rows would be mostly waste
        return matrix.take(rows[:, :, None] * len(matrix) + rows[:, None])
    return matrix.index_select(0, rows.flatten()).view(r, k, -1).gather(2, rows[:, None].expand(r, k, k))
