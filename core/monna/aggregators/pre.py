"""Pre-aggregators. Each is a linear map of a receiver's vectors, so none writes them out."""

import torch
from torch import Tensor

from monna.engine.inbox import Inbox, lowest
from monna.options import Count, Positive
from monna.registry import pre_aggregator


@pre_aggregator(bound="k > f", sketchable=True)
def nnm(inbox: Inbox) -> Inbox:
    """Each vector becomes the mean of its k - f nearest, itself included. Allouah et al. (2023)."""
    distances, count = inbox.distances(), inbox.k - inbox.f
    distances.diagonal(dim1=1, dim2=2).fill_(-1)
    return inbox.blended(lowest(distances, count) / count)


@pre_aggregator(count=lambda k, size: -(-k // size), sketchable=True)
def bucketing(inbox: Inbox, *, size: Count = 2) -> Inbox:
    """The means of random groups of `size`; the last group may be smaller. Karimireddy et al. (2022)."""
    if size == 1:
        return inbox
    bucket = inbox.shuffles() // size
    members = (bucket[:, None] == torch.arange(-(-inbox.k // size), device=bucket.device)[:, None]).double()
    return inbox.blended(members / members.sum(2, keepdim=True))


@pre_aggregator(sketchable=True)
def clipping(inbox: Inbox, *, radius: Positive = 2.0) -> Inbox:
    """Each vector is clipped to norm `radius`."""
    return _clipped(inbox, inbox.norms().sqrt(), radius)


@pre_aggregator(bound="k > f", sketchable=True)
def arc(inbox: Inbox) -> Inbox:
    """The ⌊2f(k - f)/k⌋ largest vectors are clipped to the next largest norm. Allouah et al. (2024)."""
    norms, clipped = inbox.norms().sqrt(), 2 * inbox.f * (inbox.k - inbox.f) // inbox.k
    return _clipped(inbox, norms, norms.kthvalue(inbox.k - clipped, dim=1, keepdim=True).values)


def _clipped(inbox: Inbox, norms: Tensor, radius: Tensor | float) -> Inbox:
    """A broken vector is infinitely long, so it shrinks to zero."""
    return inbox.scaled(torch.where(norms > radius, radius / norms, 1))
