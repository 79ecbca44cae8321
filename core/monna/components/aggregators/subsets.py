"""Rules that try every subset of k - f vectors."""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from monna import BatchedInbox, BoundError, Mixture, aggregator
from monna.components.aggregators.iterative import centred_on
from monna.ops import on_device

MOST_SUBSETS = 100_000
_BLOCK_ELEMENTS = 1 << 21
# cuSOLVER is reported to refuse batches of about twice as many.
_MOST_MATRICES = 1 << 14


def _few_enough(k: int, f: int) -> None:
    # The first test spares working out an astronomical number.
    if min(f, k - f) > 20 or math.comb(k, f) > MOST_SUBSETS:
        raise BoundError("aggregator", f"k = {k} with f = {f} gives more than {MOST_SUBSETS:,} subsets to try.")


@aggregator(bound="k > 2f", check=_few_enough, sketchable=True, pure=True)
def mda(inbox: BatchedInbox) -> Mixture:
    """Takes the mean of the k - f vectors that have the least diameter.

    This is minimum-diameter averaging, from El Mhamdi et al. (2018). The krum library calls it `Brute`. It tries every
    subset, so it refuses more than 100,000 of them, and is slow well below that.
    """
    return _best_subset(inbox, inbox.distances(), lambda distances: distances.amax((2, 3)))


@aggregator(bound="k > 2f", check=_few_enough, sketchable=True, pure=True)
def smea(inbox: BatchedInbox) -> Mixture:
    """Takes the mean of the k - f vectors whose covariance has the least top eigenvalue.

    From Allouah et al. (2023). It tries every subset, so it refuses more than 100,000 of them, and is slow well below
    that. ByzFL estimates the eigenvalue by one power step from a random start.
    """

    def top_eigenvalue(gram: Tensor) -> Tensor:
        shares = gram.new_full(gram.shape[:-1], 1 / gram.shape[-1])
        return torch.linalg.eigvalsh(centred_on(shares, gram))[..., -1]

    return _best_subset(inbox, inbox.gram(), top_eigenvalue)


def _best_subset(inbox: BatchedInbox, table: Tensor, score: Callable[[Tensor], Tensor]) -> Mixture:
    """The mean of the subset with the lowest `score`, which gets their parts of `table` (r, subsets, size, size)."""
    size, broken = inbox.k - inbox.f, inbox.broken()
    subsets = on_device(_subsets(inbox.k, size), table)
    scores = [
        score(table[:, part[:, :, None], part[:, None, :]]).masked_fill_(broken[:, part].any(2), torch.inf)
        for part in subsets.split(max(1, min(_BLOCK_ELEMENTS // size**2, _MOST_MATRICES) // inbox.r))
    ]
    best = subsets[torch.cat(scores, 1).argmin(1)]
    return inbox.mix((inbox.ones() * 0).scatter_(1, best, 1 / size))


@lru_cache(maxsize=2)
def _subsets(k: int, size: int) -> np.ndarray:
    return np.array(list(combinations(range(k), size)))
