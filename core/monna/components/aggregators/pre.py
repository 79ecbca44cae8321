"""Pre-aggregators. Each is a linear map of a receiver's vectors, so none writes them out."""

from typing import Literal

import torch
from torch import Tensor

from monna import BatchedInbox, Count, Positive, pre_aggregator
from monna.ops import lowest


@pre_aggregator(bound="k > f", sketchable=True)
def nnm(inbox: BatchedInbox) -> BatchedInbox:
    """Each vector becomes the mean of its k - f nearest, itself included. Allouah et al. (2023)."""
    distances, count = inbox.distances(), inbox.k - inbox.f
    distances.diagonal(dim1=1, dim2=2).fill_(-1)
    return inbox.blended(lowest(distances, count).double() / count)


@pre_aggregator(count=lambda k, size: -(-k // size), sketchable=True, random=True)
def bucketing(inbox: BatchedInbox, *, size: Count = 2) -> BatchedInbox:
    """The means of random groups of `size`; the last group may be smaller. Karimireddy et al. (2022)."""
    if size == 1:
        return inbox
    bucket = inbox.shuffles() // size
    members = (bucket[:, None] == torch.arange(-(-inbox.k // size), device=bucket.device)[:, None]).double()
    return inbox.blended(members / members.sum(2, keepdim=True))


@pre_aggregator(sketchable=True)
def clipping(inbox: BatchedInbox, *, radius: Positive | Literal["median"] = "median") -> BatchedInbox:
    """Each vector is clipped to norm `radius`, by default the median of their norms."""
    return inbox.scaled(clipping_factors(inbox.norms().sqrt(), radius))


@pre_aggregator(bound="k > f", sketchable=True)
def arc(inbox: BatchedInbox) -> BatchedInbox:
    """The ⌊2f(k - f)/k⌋ largest vectors are clipped to the next largest norm. Allouah et al. (2024)."""
    norms, clipped = inbox.norms().sqrt(), 2 * inbox.f * (inbox.k - inbox.f) // inbox.k
    return inbox.scaled(clipping_factors(norms, norms.kthvalue(inbox.k - clipped, dim=1, keepdim=True).values))


def clipping_factors(norms: Tensor, radius: Tensor | float | Literal["median"]) -> Tensor:
    """A broken vector is infinitely long, so it shrinks to zero."""
    if isinstance(radius, str):
        # The upper of two middle values, since a peer's own distance is zero. An honest majority still bounds it.
        radius = norms.kthvalue(norms.shape[1] // 2 + 1, dim=1, keepdim=True).values
    return torch.where(norms > radius, radius / norms, 1)
