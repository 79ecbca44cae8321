"""Rules that score each vector by its distances to the others."""

import torch
from torch import Tensor

from monna import BatchedInbox, BoundError, Count, Mixture, aggregator
from monna.ops import sorted_rows


def _counts_fit(k: int, f: int, *, neighbours: int | None, m: int | None = None) -> None:
    for option, value, most in (("neighbours", neighbours, k - 1), ("m", m, k)):
        if value and value > most:
            raise BoundError(f"aggregator.{option}", f"{value} is too many: at most {most} with k = {k} vectors.")


@aggregator(bound="k >= 2f + 3", check=_counts_fit, sketchable=True, tables=False, pure=True)
def krum(inbox: BatchedInbox, *, neighbours: Count | None = None) -> Mixture:
    """Picks the vector with the least sum of squared distances to its nearest others.

    From Blanchard et al. (2017).

    Args:
        neighbours: How many others count, at most k - 1. The default is k - f - 2, where ByzFL counts k - f - 1.
    """
    return multi_krum(inbox, m=1, neighbours=neighbours)


@aggregator(bound="k >= 2f + 3", check=_counts_fit, tune={"m": [None, 6]}, sketchable=True, tables=False, pure=True)
def multi_krum(inbox: BatchedInbox, *, m: Count | None = None, neighbours: Count | None = None) -> Mixture:
    """Takes the mean of the vectors with the least sums of squared distances to their nearest others.

    From Blanchard et al. (2017).

    Args:
        m: How many vectors to average, at most k. The default is k - f, where the krum library's is k - 2f - 3.
        neighbours: How many others count, at most k - 1. The default is k - f - 2, where ByzFL counts k - f - 1.
    """
    scores = inbox.nearest_sums(neighbours or inbox.k - inbox.f - 2)
    return inbox.mean_of_lowest(scores, m or inbox.k - inbox.f)


@aggregator(bound="k >= 4f + 3", sketchable=True, pure=True)
def bulyan(inbox: BatchedInbox) -> Tensor:
    """Picks k - 2f vectors by repeated Krum, and in each coordinate averages the k - 4f picks nearest their median.

    From El Mhamdi et al. (2018). Each pick counts at least one neighbour. The krum library instead takes k - 2f - 2
    Multi-Krum means, and then their trimmed mean.
    """
    k, f = inbox.k, inbox.f
    distances, picked = inbox.distances(), inbox.ones() == 0
    for done in range(k - 2 * f):
        left = distances.masked_fill(picked[:, None], torch.inf)
        scores = _krum_scores(left, max(1, k - done - f - 2)).clamp_(max=torch.finfo(left.dtype).max)
        picked.scatter_(1, scores.masked_fill_(picked, torch.inf).argmin(1, keepdim=True), True)
    picks = picked.byte().argsort(dim=1, descending=True, stable=True)[:, : k - 2 * f]
    return inbox.keeping(picks).mean_near_median(k - 4 * f)


@aggregator(sketchable=True, pure=True)
def medoid(inbox: BatchedInbox) -> Mixture:
    """Picks the vector with the least summed distance to the others.

    From Xie et al. (2018).
    """
    return inbox.mean_of_lowest(summed_distances(inbox), 1)


def summed_distances(inbox: BatchedInbox) -> Tensor:
    """Each vector's summed distance to the sound ones, less a constant for each receiver."""
    broken = inbox.broken()
    distances = inbox.distances().sqrt_().masked_fill_(broken[:, None], 0).masked_fill_(broken[..., None], torch.inf)
    # A far outlier adds nearly the same to every sum, and would round the rest away.
    typical = distances.kthvalue((inbox.k + 1) // 2, dim=1, keepdim=True).values.nan_to_num_(0, 0)
    return distances.sub_(typical).sum(2)


def _krum_scores(distances: Tensor, neighbours: int) -> Tensor:
    """Each vector's summed squared distance to its nearest `neighbours`. It overwrites `distances`."""
    distances.diagonal(dim1=1, dim2=2).fill_(torch.inf)
    return sorted_rows(distances)[..., :neighbours].sum(2)
