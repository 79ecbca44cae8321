"""Tensor operations that components share, each as fast as the device allows. NaN counts as infinitely large."""

import numpy as np
import torch
from torch import Tensor

from monna import backends

__all__ = [
    "centred_gram",
    "clip_rows",
    "deviation",
    "is_free_to_read",
    "largest",
    "lowest",
    "on_device",
    "sorted_rows",
    "squared_distances",
]


def on_device(array: np.ndarray, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Turns a NumPy array into a tensor on the device of `like`, without waiting for that device.

    Real numbers take the type of a real `like`, unless `dtype` names another.
    """
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if dtype is None and tensor.is_floating_point() and like.is_floating_point():
        dtype = like.dtype
    return tensor.to(like.device, dtype, non_blocking=True)


def is_free_to_read(tensor: Tensor) -> bool:
    """Says whether the tensor's values can be looked at, to stop a loop early for instance, without stalling a GPU."""
    return backends.of(tensor).reads_freely


def lowest(scores: Tensor, count: int) -> Tensor:
    """Puts ones at the `count` lowest scores of the last dimension, and zeros elsewhere.

    Ties go to the lower index, and NaN counts as the largest. The result is in float32, as updates are, so
    `lowest(scores, count) @ inbox.updates` sums the chosen updates.
    """
    return backends.of(scores).lowest(scores.detach(), count).float()


def sorted_rows(values: Tensor) -> Tensor:
    """Sorts the values along the last dimension."""
    return backends.of(values).sorted_rows(values)


def largest(values: Tensor, count: int) -> Tensor:
    """Gives the indices of each row's `count` entries of largest magnitude, in no order."""
    return backends.of(values).largest(values, count)


def deviation(vectors: Tensor, mean: Tensor) -> Tensor:
    """Gives each coordinate's sample standard deviation over `vectors` (m, d), or zero for a single vector."""
    return backends.of(vectors).squared_deviations(vectors, mean).div_(max(len(vectors) - 1, 1)).sqrt_()


def centred_gram(vectors: Tensor, centre: Tensor, extras: Tensor) -> Tensor:
    """Gives the inner products, in float64, of the rows of `vectors - centre` followed by the rows of `extras`.

    Without centring, float32 would lose the distances between models that have nearly converged. Weights that are made
    from the result are in float64 too: pass them to `inbox.mix`, or call `.float()` before `@`.
    """
    return backends.of(vectors).centred_gram(vectors, centre, extras)


def squared_distances(gram: Tensor) -> Tensor:
    """Gives the squared distances between all pairs, from their inner products in the last two dimensions."""
    lengths = gram.diagonal(dim1=-2, dim2=-1)
    return (lengths[..., :, None] + lengths[..., None, :]).sub_(gram, alpha=2).clamp_(min=0)


def row_norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1, keepdim=True)


def clip_rows(rows: Tensor, radius: float) -> None:
    """Shortens, in place, each row that is longer than `radius`."""
    rows.mul_((radius / row_norms(rows)).clamp_(max=1))


def trimmed_mean(vectors: Tensor, received: Tensor, trim: int) -> Tensor:
    """(r, d): of the `vectors` that each row of `received` lists, without the `trim` largest and smallest values."""
    return backends.of(vectors).trimmed_mean(vectors, received, trim)


def median(vectors: Tensor, received: Tensor) -> Tensor:
    """The middle value, or the midpoint of the middle two."""
    return trimmed_mean(vectors, received, (received.shape[1] - 1) // 2)


def mean_near_median(vectors: Tensor, received: Tensor, keep: int) -> Tensor:
    """The mean of the `keep` values nearest the median."""
    return backends.of(vectors).mean_near_median(vectors, received, keep)
