"""Pre-aggregators. Each is a linear map of a receiver's vectors, so none writes them out."""

from typing import Literal

import torch
from torch import Tensor

from monna import BatchedInbox, Count, Positive, pre_aggregator
from monna.ops import lowest


@pre_aggregator(bound="k > f", sketchable=True, pure=True)
def nnm(inbox: BatchedInbox) -> BatchedInbox:
    """Replaces each vector by the mean of its k - f nearest, itself included.

    This is nearest-neighbour mixing, from Allouah et al. (2023). It agrees with ByzFL's.
    """
    distances, count = inbox.distances(), inbox.k - inbox.f
    distances.diagonal(dim1=1, dim2=2).fill_(-1)
    return inbox.blended(lowest(distances, count).double() / count)


@pre_aggregator(count=lambda k, size: -(-k // size), sketchable=True, random=True, pure=True)
def bucketing(inbox: BatchedInbox, *, size: Count = 2) -> BatchedInbox:
    """Replaces the vectors by the means of random groups.

    From Karimireddy et al. (2022). It agrees with ByzFL's. The rule then gets `⌈k / size⌉` vectors, and its bound
    applies to that number.

    Args:
        size: How many vectors a group has. The last group may be smaller.
    """
    if size == 1:
        return inbox
    bucket = inbox.shuffles() // size
    members = (bucket[:, None] == torch.arange(-(-inbox.k // size), device=bucket.device)[:, None]).double()
    return inbox.blended(members / members.sum(2, keepdim=True))


@pre_aggregator(sketchable=True, pure=True)
def clipping(inbox: BatchedInbox, *, radius: Positive | Literal["median"] = "median") -> BatchedInbox:
    """Shortens each vector that is longer than a radius.

    Given the same radius, it agrees with ByzFL's, whose default is 2.

    Args:
        radius: A norm, or `median` for the median of the vectors' norms, which follows the scale of the messages. Of
            two middle values it takes the larger.
    """
    return inbox.scaled(clipping_factors(inbox.norms().sqrt(), radius))


@pre_aggregator(bound="k > f", sketchable=True, pure=True)
def arc(inbox: BatchedInbox) -> BatchedInbox:
    """Clips the ⌊2f(k - f)/k⌋ longest vectors to the length of the next longest.

    This is adaptive robust clipping, from Allouah et al. (2024). It agrees with ByzFL's.
    """
    norms, clipped = inbox.norms().sqrt(), 2 * inbox.f * (inbox.k - inbox.f) // inbox.k
    return inbox.scaled(clipping_factors(norms, norms.kthvalue(inbox.k - clipped, dim=1, keepdim=True).values))


def clipping_factors(norms: Tensor, radius: Tensor | float | Literal["median"]) -> Tensor:
    """The factors that clip vectors of these `norms`. A broken vector is infinitely long, so its factor is zero."""
    if isinstance(radius, str):
        # The upper of two middle values, since a peer's own distance is zero. An honest majority still bounds it.
        radius = norms.kthvalue(norms.shape[1] // 2 + 1, dim=1, keepdim=True).values
    if isinstance(radius, Tensor):
        # Otherwise the NaN slope at a norm of zero would be summed into the radius's gradient.
        radius = radius.expand_as(norms)
    return torch.where(norms > radius, radius / norms, 1)
