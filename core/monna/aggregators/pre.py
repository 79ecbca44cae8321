"""Pre-aggregators. Each is a linear map of a receiver's vectors, so none writes them out."""

import torch
from torch import Tensor

from monna import BatchedInbox, Count, Positive, pre_aggregator
from monna.ops import lowest


@pre_aggregator(bound="k > f", sketchable=True)
def nnm(inbox: BatchedInbox) -> BatchedInbox:
    """Each vector becomes the mean of its k - f nearest, itself included. Allouah et al. (2023)."""
    distances, count = inbox.distances(), inbox.k - inbox.f
    distances.diagonal(dim1=1, dim2=2).fill_(-1)
    return inbox.blended(lowest(distances, count) / count)


@pre_aggregator(count=lambda k, size: -(-k // size), sketchable=True, random=True)
def bucketing(inbox: BatchedInbox, *, size: Count = 2) -> BatchedInbox:
    """The means of random groups of `size`; the last group may be smaller. Karimireddy et al. (2022)."""
    if size == 1:
        return inbox
    bucket = inbox.shuffles() // size
    members = (bucket[:, None] == torch.arange(-(-inbox.k // size), device=bucket.device)[:, None]).double()
    return inbox.blended(members / members.sum(2, keepdim=True))


@pre_aggregator(sketchable=True)
def clipping(inbox: BatchedInbox, *, radius: Positive = 2.0) -> BatchedInbox:
    """Each vector is clipped to norm `radius`."""
    return _clipped(inbox, inbox.norms().sqrt(), radius)


@pre_aggregator(bound="k > f", sketchable=True)
def arc(inbox: BatchedInbox) -> BatchedInbox:
    """The ⌊2f(k - f)/k⌋ largest vectors are clipped to the next largest norm. Allouah et al. (2024)."""
    norms, clipped = inbox.norms().sqrt(), 2 * inbox.f * (inbox.k - inbox.f) // inbox.k
    return _clipped(inbox, norms, norms.kthvalue(inbox.k - clipped, dim=1, keepdim=True).values)


def _clipped(inbox: BatchedInbox, norms: Tensor, radius: Tensor | float) -> BatchedInbox:
    return inbox.scaled(clipping_factors(norms, radius))


def clipping_factors(norms: Tensor, radius: Tensor | float) -> Tensor:
    """A broken vector is infinitely long, so it shrinks to zero."""
    return torch.where(norms > radius, radius / norms, 1)
