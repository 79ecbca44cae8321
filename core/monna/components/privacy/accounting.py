"""ε for repeated Gaussian releases, from the Rényi accountant of the `dp-accounting` library.

The unit protected is one client's whole shard, and adjacent data sets differ by replacing that shard. The clipped
update can then move by twice `clip`, so the accountant is given half the noise multiplier.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from monna import SettingError

_LEAST_NOISE, _MOST_NOISE = 0.01, 1000.0


def epsilon(noise_multiplier: float, rounds: int, delta: float, population: int, sampled: int) -> float:
    """After `rounds` releases, each over `sampled` of `population` clients drawn without replacement."""
    from dp_accounting.rdp import rdp_privacy_accountant as rdp

    best = math.inf
    for order in rdp.DEFAULT_RDP_ORDERS:
        divergence = rounds * _one_round(noise_multiplier, population, sampled, order)
        best = min(best, float(rdp.compute_epsilon([order], [divergence], delta)[0]))
        # The high orders are dear. Divergences grow with the order, and ε falls short of them by this much at most.
        if divergence - (1 + math.log(order)) / (order - 1) > best:
            break
    return best


@lru_cache(maxsize=1024)
def calibrated(budget: float, rounds: int, delta: float, population: int, sampled: int) -> float:
    """The least noise multiplier, to a thousandth, whose ε stays within the budget.

    The library's own calibration stops at other values, so it would change results under the same ids.
    """
    low, high = _LEAST_NOISE, _MOST_NOISE
    if (least := epsilon(high, rounds, delta, population, sampled)) > budget:
        problem = (
            f"{budget} cannot be reached in {rounds} rounds: even a noise multiplier of {high:g} gives {least:.3g}."
        )
        raise SettingError("privacy.epsilon", problem)
    while high > 1.001 * low:
        middle = (low * high) ** 0.5
        low, high = (middle, high) if epsilon(middle, rounds, delta, population, sampled) > budget else (low, middle)
    return high


@lru_cache(maxsize=65536)
def _one_round(noise_multiplier: float, population: int, sampled: int, order: float) -> float:
    import dp_accounting as dp

    def spent(event: Any) -> float:
        return dp.rdp.RdpAccountant([order], dp.NeighboringRelation.REPLACE_ONE).compose(event).rdp[0]

    release = dp.GaussianDpEvent(noise_multiplier / 2)
    if sampled == population:
        return spent(release)
    # Both are valid bounds, and the sampled one is the looser when most clients take part.
    return np.fmin(spent(release), spent(dp.SampledWithoutReplacementDpEvent(population, sampled, release)))
