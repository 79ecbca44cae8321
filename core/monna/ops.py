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
    """Sent without waiting for the device. Real numbers take the type of a real `like`, unless `dtype` names one."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if dtype is None and tensor.is_floating_point() and like.is_floating_point():
        dtype = like.dtype
    return tensor.to(like.device, dtype, non_blocking=True)


def is_free_to_read(tensor: Tensor) -> bool:
    """Whether looking at a value, to stop early for instance, stalls no device."""
    return backends.of(tensor).reads_freely


def lowest(scores: Tensor, count: int) -> Tensor:
    """Ones at the `count` lowest scores of the last dimension, zeros elsewhere. Ties go to the lower index.

    They are in float32, as updates are, whatever the scores are in.
    """
    return backends.of(scores).lowest(scores.detach(), count).float()


def sorted_rows(values: Tensor) -> Tensor:
    """Sorted along the last dimension."""
    return backends.of(values).sorted_rows(values)


def largest(values: Tensor, count: int) -> Tensor:
    """The indices of each row's `count` entries of largest magnitude, in no order."""
    return backends.of(values).largest(values, count)


def deviation(vectors: Tensor, mean: Tensor) -> Tensor:
    """Each coordinate's sample standard deviation; zero for a single vector."""
    return backends.of(vectors).squared_deviations(vectors, mean).div_(max(len(vectors) - 1, 1)).sqrt_()


def centred_gram(vectors: Tensor, centre: Tensor, extras: Tensor) -> Tensor:
    """The float64 inner products of the rows of [vectors - centre; extras].

    Without centring, float32 loses the distances between models that have nearly converged.
    """
    return backends.of(vectors).centred_gram(vectors, centre, extras)


def squared_distances(gram: Tensor) -> Tensor:
    """Pairwise squared distances, from inner products in the last two dimensions."""
    lengths = gram.diagonal(dim1=-2, dim2=-1)
    return (lengths[..., :, None] + lengths[..., None, :]).sub_(gram, alpha=2).clamp_(min=0)


def row_norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1, keepdim=True)


def clip_rows(rows: Tensor, radius: float) -> None:
    """Shorten, in place, each row that is longer than `radius`."""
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
