"""Rules that drop the updates which stand apart, and average the rest."""

import numpy as np
import torch
from torch import Tensor

from monna import BatchedInbox, Count, Key, Mixture, NonNegative, PositiveShare, aggregator
from monna.components.aggregators.clustering import first_majority, largest_by_mean_shift
from monna.components.aggregators.iterative import centred_on
from monna.components.aggregators.pre import clipping_factors
from monna.ops import lowest, on_device, sorted_rows

_SHORTEST, _LONGEST = 0.1, 3.0


# Centring makes messages as good as updates, so all receivers are served at once, and share the draws.
@aggregator(bound="k > f", random=True, shortcuts=False, pure=True)
def dnc(inbox: BatchedInbox, *, coordinates: Count = 10_000, iterations: Count = 1) -> Mixture:
    """Drops the f updates that lie furthest out along the top singular vector, and takes the mean of the rest.

    This is divide and conquer, from Shejwalkar and Houmansadr (2021). It centres a random sample of the coordinates,
    and ranks the updates by their squared projection on its top singular vector. Among peers, all nodes use the same
    samples.

    On a model with more parameters than `coordinates`, the attack `{name: coordinate, z: 1e6}` gets past it, since a
    sample soon misses that coordinate.

    Args:
        coordinates: How many coordinates a sample has.
        iterations: How many samples are drawn. An update is kept if none of them drops it, but a sample that would
            leave no update is skipped.
    """
    kept = sound = ~inbox.broken()
    is_whole = coordinates >= inbox.layers.size
    for iteration in range(1 if is_whole else iterations):
        sample = inbox if is_whole else inbox.on_coordinates(_coordinates(inbox, coordinates, inbox.key(iteration)))
        left = kept & lowest(_outlyingness(sample.gram()[:, :-1, :-1], sound), inbox.k - inbox.f).bool()
        kept = torch.where(left.any(1, keepdim=True), left, kept)
    return inbox.mix(_shares(kept))


@aggregator(on_updates=True, random=True, shortcuts=False, pure=True)
def sign_guard(inbox: BatchedInbox, *, share: PositiveShare = 0.1) -> Mixture:
    """Takes the mean of the updates whose length and signs are like most others', clipped to the median length.

    From Xu et al. (2022). An update must pass two tests, and if none does, the result is zero.

    - Its length is 0.1 to 3 times the median length.
    - It lies in the largest cluster that mean shift finds. An update's features are its counts of positive, zero and
      negative entries on a sample of the coordinates, each divided by the largest such count.

    The bandwidth is the authors': the mean distance to the ⌊k/2⌋-th nearest point. A point beyond it from its mode is
    dropped. Their code samples a run of adjacent coordinates, and starts mean shift from a grid. Here the coordinates
    are drawn singly, and it starts from every point.

    Args:
        share: The share of the coordinates that is sampled.
    """
    lengths = lengths_of(inbox)
    median = _median(lengths)
    has_usual_length = (lengths >= _SHORTEST * median) & (lengths <= _LONGEST * median) & lengths.isfinite()
    drawn = _coordinates(inbox, max(1, int(share * inbox.layers.size)), inbox.key)
    counts = inbox.per_vector(lambda updates: _sign_counts(updates.index_select(1, drawn))).double()
    has_usual_signs = largest_by_mean_shift(counts / counts.amax(1, keepdim=True).clamp(min=1))
    return inbox.mix(_shares(has_usual_length & has_usual_signs) * clipping_factors(lengths, median))


@aggregator(tune={"noise": [0.001, 0.01]}, on_updates=True, shortcuts=False, pure=True)
def flame(inbox: BatchedInbox, *, noise: NonNegative = 0.001) -> Mixture:
    """Takes the mean update of the majority whose models point most alike, clipped to the median length, and adds
    noise.

    From Nguyen et al. (2022). The majority is the one cluster that HDBSCAN finds in the cosine distances between the
    models, with a least size of ⌊k/2⌋ + 1. The median length S is that of all k updates.

    Args:
        noise: The deviation of the Gaussian noise, as a multiple of S. The default was not checked against the paper.
    """
    lengths, previous = lengths_of(inbox), inbox.previous
    median = _median(lengths)
    kept = first_majority(_cosine_distances(inbox, previous)) & ~inbox.broken()
    mean = inbox.mix(_shares(kept) * clipping_factors(lengths, median))
    return (
        mean.plus((noise * median).to(previous.dtype) * inbox.key.normal(previous.shape, previous)) if noise else mean
    )


def lengths_of(inbox: BatchedInbox) -> Tensor:
    """Each vector's length (r, k), infinite if it is broken.

    Unlike `inbox.norms`, it is exact for a vector that is far shorter than the others.
    """
    lengths = inbox.per_vector(lambda vectors: torch.linalg.vector_norm(vectors, dim=1))
    return lengths.double().nan_to_num_(torch.inf, torch.inf)


def _outlyingness(gram: Tensor, sound: Tensor) -> Tensor:
    """Scores (r, k) that rank the vectors by their distance from the mean along the top singular vector."""
    gram, shares = gram * (sound[:, None] & sound[..., None]), _shares(sound)
    top = torch.linalg.eigh(centred_on(shares, gram) * (sound[:, None] & sound[..., None])).eigenvectors[..., -1]
    # Not the eigenvector's own entries, whose rounding would set equal updates apart.
    places = (gram * top[:, None]).sum(2)
    mean = (shares * places).sum(1, keepdim=True)
    # |place - mean| - |mean|, since a mean that an outlier has dragged far would round the places away.
    towards_mean = torch.where(mean < 0, -places, places)
    return torch.maximum(-towards_mean, towards_mean - 2 * mean.abs()).masked_fill_(~sound, torch.inf)


def _cosine_distances(inbox: BatchedInbox, previous: Tensor) -> Tensor:
    """The cosine distances between the models, from those of the updates: 1 - cosine would be mostly rounding."""
    products = inbox.per_vector(lambda updates: updates @ previous).double()
    squared = previous.double().square().sum() + 2 * products + inbox.norms()
    lengths, broken = squared.clamp_(min=0).sqrt_(), inbox.broken()
    across = inbox.distances() - (lengths[:, None] - lengths[..., None]).square()
    distances = (across / (2 * lengths[:, None] * lengths[..., None])).nan_to_num_(1, 1, 1).clamp_(0, 2)
    return distances.masked_fill_(broken[:, None] | broken[..., None], torch.inf)


def _coordinates(inbox: BatchedInbox, count: int, key: Key) -> Tensor:
    drawn = key.rng().choice(inbox.layers.size, count, replace=False, shuffle=False)
    return on_device(np.sort(drawn), inbox.ones())


def _sign_counts(vectors: Tensor) -> Tensor:
    return torch.stack([(vectors > 0).sum(1), (vectors == 0).sum(1), (vectors < 0).sum(1)], 1)


def _shares(kept: Tensor) -> Tensor:
    return kept.double() / kept.sum(1, keepdim=True).clamp(min=1)


def _median(values: Tensor) -> Tensor:
    ranked, k = sorted_rows(values), values.shape[1]
    return (ranked[:, (k - 1) // 2, None] + ranked[:, k // 2, None]) / 2
