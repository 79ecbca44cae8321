"""Rules that treat each coordinate on its own."""

import torch
from torch import Tensor

from monna import BatchedInbox, BoundError, Count, aggregator


@aggregator(sketchable=True, tables=False)
def median(inbox: BatchedInbox) -> Tensor:
    """The median of each coordinate; the midpoint for even k. Yin et al. (2018)."""
    return inbox.median()


@aggregator(bound="k > 2f", sketchable=True, tables=False)
def trimmed_mean(inbox: BatchedInbox) -> Tensor:
    """The mean of each coordinate without its f largest and f smallest values. Yin et al. (2018)."""
    return inbox.trimmed_mean(inbox.f)


@aggregator(bound="k > 2f", sketchable=True, tables=False)
def meamed(inbox: BatchedInbox) -> Tensor:
    """The mean of each coordinate's k - f values nearest its median. Xie et al. (2018)."""
    return inbox.mean_near_median(inbox.k - inbox.f)


def _threshold_fits(k: int, f: int, *, threshold: int | None) -> None:
    if threshold and threshold > k:
        raise BoundError("aggregator.threshold", f"{threshold} is more than k = {k} signs can add up to.")


@aggregator(bound="k > f", check=_threshold_fits, on_updates=True, tables=False)
def rlr(inbox: BatchedInbox, *, threshold: Count | None = None) -> Tensor:
    """The mean update, negated wherever the signs add up to less than `threshold` (default f + 1) in size.

    Ozdayi et al. (2021). It is made for backdoors, and bounds no update.
    """
    mean, votes = inbox.mix(inbox.shares()).written_out(), inbox.columnwise(_summed_signs)
    return torch.where(votes.abs() < (threshold or inbox.f + 1), -mean, mean)


def _summed_signs(vectors: Tensor, received: Tensor) -> Tensor:
    copies = vectors.new_zeros(len(received), len(vectors)).scatter_add_(1, received, vectors.new_ones(received.shape))
    return copies @ vectors.sign()
