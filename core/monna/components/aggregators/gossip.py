"""Rules made for graphs. They heed the links' weights, and judge each neighbour from the receiver's own vector.

Under a protocol with no graph, the pivot stands in for that vector, and the plain mean's weights for the links'.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from monna import BatchedInbox, BoundError, Count, Mixture, NonNegative, Positive, Settings, Share, aggregator
from monna.components.aggregators.iterative import distances_from

# Sums of equal weights are rounded, and must still come to whole neighbours.
_ROUNDING = 1e-9


@aggregator(bound="k > 2f", sketchable=True, tables=False, rho=2, pure=True)
def cs_plus(inbox: BatchedInbox) -> Mixture:
    """Clips the differences to the neighbours, to the longest that is left once weight 2b is taken from the far end.

    From Gaucher et al. (2025), who prove it robust with ρ = 2. b is the weight of the links that a node assumes to be
    Byzantine. With equal weights, the radius is the (2f + 1)-th longest difference. A node whose links weigh 2b or less
    clips everything to zero, and so trains alone.
    """
    distances, pulls = inbox.pivot_distances(), inbox.pulls()
    is_left = _left(pulls, distances, 2 * inbox.assumed_pull()) > 0
    return _clipped(inbox, pulls, distances, distances.where(is_left, 0).amax(1, keepdim=True))


@aggregator(bound="k > f", sketchable=True, tables=False, rho=4, pure=True)
def gts(inbox: BatchedInbox) -> Mixture:
    """Drops neighbours of weight b from the far end, and moves towards the rest.

    This is the geometrically trimmed sum of Gaucher et al. (2025), who prove it robust with ρ = 4. b is the weight of
    the links that a node assumes to be Byzantine. The last neighbour may be dropped in part. The authors' code drops f
    + 1 neighbours.
    """
    return _pulled(inbox, _left(inbox.pulls(), inbox.pivot_distances(), inbox.assumed_pull()))


@aggregator(bound="k > f", sketchable=True, tables=False, pure=True)
def clipped_gossip(inbox: BatchedInbox) -> Mixture:
    """Clips the differences to the neighbours, to a radius that follows the spread of the nearer ones.

    From He, Karimireddy and Jaggi (2022). The radius τ has τ² = Σ w d² / b, where w and d are the weights and distances
    of the neighbours that `gts` would keep, and b is the weight that the node assumes to be Byzantine.
    """
    distances, pulls, b = inbox.pivot_distances(), inbox.pulls(), inbox.assumed_pull()
    left = _left(pulls, distances, b)
    spread = (left * distances).where(left > 0, 0).sum(1, keepdim=True)
    return _clipped(inbox, pulls, distances, (spread / b).where(b > 0, torch.inf))


@aggregator(bound="k > f", sketchable=True, pure=True)
def ios(inbox: BatchedInbox) -> Mixture:
    """Drops the vector furthest from the weighted mean f times over, and takes the weighted mean of the rest.

    This is the iterative outlier scissor of Wu et al. (2023). A node never drops its own vector. On a graph, that
    vector's weight is what the Metropolis weights leave of 1, or 1 under `unit` weights. The result is the new model,
    with no gossip step η.
    """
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


@aggregator(tune={"gamma": [0.3, 0.1]}, sketchable=True, tables=False, needs=_among_peers, pure=True)
def balance(
    inbox: BatchedInbox, *, gamma: Positive = 0.3, kappa: NonNegative = 1.0, alpha: Share = 0.5, horizon: Count = 100
) -> Mixture:
    """Mixes a node's own model with the mean of the neighbours' models that lie near it.

    From Fang et al. (2024). In round t, a node with the model x accepts those within
    `gamma * exp(-kappa * t / horizon) * ‖x‖` of it. If it accepts none, it keeps x. A server has no model of its own to
    compare with, so this rule needs peers.

    Args:
        gamma: The distance that is accepted at first, as a share of ‖x‖.
        kappa: How fast that distance shrinks.
        alpha: The weight of the node's own model. The mean of the accepted ones gets the rest.
        horizon: The number of rounds in which the distance shrinks by the factor `exp(-kappa)`.
    """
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
    """The pivot, pulled by each offset clipped to `radius`. That and `distances` are squared.

    A broken vector shrinks to nothing.
    """
    # Expanded, lest the NaN slope at a distance of zero be summed into the radius's gradient.
    factors = (radius.expand_as(distances) / distances).sqrt_().where(distances > radius, 1)
    return _pulled(inbox, pulls * factors.where(distances.isfinite(), 0))


def _pulled(inbox: BatchedInbox, pulls: Tensor) -> Mixture:
    return inbox.mix(pulls, pivot_weight=1 - pulls.sum(1))
