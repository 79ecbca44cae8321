"""Rules made for graphs. They heed the links' weights, and judge each neighbour from the receiver's own vector."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from monna import BatchedInbox, BoundError, Count, Mixture, NonNegative, Positive, Settings, Share, aggregator
from monna.components.aggregators.iterative import distances_from

# Sums of equal weights are rounded, and must still come to whole neighbours.
_ROUNDING = 1e-9


@aggregator(bound="k > 2f", sketchable=True, tables=False, rho=2)
def cs_plus(inbox: BatchedInbox) -> Mixture:
    """Clips each offset from the pivot to the longest left once weight 2b is taken from the far end.

    Gaucher et al. (2025).
    """
    distances, pulls = inbox.pivot_distances(), inbox.pulls()
    is_left = _left(pulls, distances, 2 * inbox.assumed_pull()) > 0
    return _clipped(inbox, pulls, distances, distances.where(is_left, 0).amax(1, keepdim=True))


@aggregator(bound="k > f", sketchable=True, tables=False, rho=4)
def gts(inbox: BatchedInbox) -> Mixture:
    """Drops weight b from the far end, and moves towards the rest. Gaucher et al. (2025)."""
    return _pulled(inbox, _left(inbox.pulls(), inbox.pivot_distances(), inbox.assumed_pull()))


@aggregator(bound="k > f", sketchable=True, tables=False)
def clipped_gossip(inbox: BatchedInbox) -> Mixture:
    """Clips each offset to τ, with τ² = Σ w d² / b over what `gts` would keep. He, Karimireddy and Jaggi (2022)."""
    distances, pulls, b = inbox.pivot_distances(), inbox.pulls(), inbox.assumed_pull()
    left = _left(pulls, distances, b)
    spread = (left * distances).where(left > 0, 0).sum(1, keepdim=True)
    return _clipped(inbox, pulls, distances, (spread / b).where(b > 0, torch.inf))


@aggregator(bound="k > f", sketchable=True)
def ios(inbox: BatchedInbox) -> Mixture:
    """f times, drops the vector furthest from the weighted mean of those left, but never its own. Wu et al. (2023)."""
    gram, broken = inbox.gram()[:, :-1, :-1].contiguous(), inbox.broken()
    weights = inbox.ones() if inbox.weights is None else inbox.weights
    may_go = inbox.ones().bool()
    may_go[:, 0] = not inbox.has_own
    for _ in range(inbox.f):
        sound = weights * ~broken
        distances = distances_from(sound / sound.sum(1, keepdim=True), gram).masked_fill_(broken, torch.inf)
        furthest = distances.masked_fill_(~may_go, -1).argmax(1, keepdim=True)
        weights, may_go = weights.scatter(1, furthest, 0), may_go.scatter(1, furthest, False)
    return inbox.mix(weights / weights.sum(1, keepdim=True))


def _among_peers(settings: Settings) -> None:
    if settings.protocol().has_server:
        problem = (
            f"balance compares with the receiver's own message, and the server of {settings.protocol.name} has none."
        )
        raise BoundError("aggregator", problem)


@aggregator(sketchable=True, tables=False, needs=_among_peers)
def balance(
    inbox: BatchedInbox, *, gamma: Positive = 0.3, kappa: NonNegative = 1.0, alpha: Share = 0.5, horizon: Count = 100
) -> Mixture:
    """α times its own x, and the rest the mean of those within γ exp(-κ t / horizon) ‖x‖ of it. Fang et al. (2024)."""
    reach = gamma * math.exp(-kappa * inbox.round / horizon)
    accepted = (inbox.pivot_distances() <= reach**2 * inbox.pivot_norms()).double()
    accepted = pad(accepted[:, 1:], (1, 0)) if inbox.has_own else accepted
    return _pulled(inbox, (1 - alpha) * accepted / accepted.sum(1, keepdim=True).clamp(min=1))


def _left(pulls: Tensor, distances: Tensor, taken: Tensor) -> Tensor:
    """What remains of the pulls once that much is `taken` from the furthest vectors, the last of them in part."""
    order = distances.argsort(dim=1, descending=True, stable=True)
    ranked = pulls.gather(1, order)
    beyond = ranked.cumsum(1) - taken
    left = beyond.minimum(ranked).where(beyond > _ROUNDING * taken, 0)
    return torch.empty_like(left).scatter_(1, order, left)


def _clipped(inbox: BatchedInbox, pulls: Tensor, distances: Tensor, radius: Tensor) -> Mixture:
    """Both lengths are squared. A broken vector shrinks to nothing."""
    factors = (radius / distances).sqrt_().where(distances > radius, 1)
    return _pulled(inbox, pulls * factors.where(distances.isfinite(), 0))


def _pulled(inbox: BatchedInbox, pulls: Tensor) -> Mixture:
    return inbox.mix(pulls, pivot_weight=1 - pulls.sum(1))
