"""ε for repeated Gaussian releases, from the Rényi accountant of the `dp-accounting` library.

The unit protected is one client's whole shard, and adjacent data sets differ by replacing that shard. The clipped
update can then move by twice `clip`, so the accountant is given half the noise multiplier.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from monna.errors import SettingError

_LEAST_NOISE, _MOST_NOISE = 0.01, 1000.0


def epsilon(noise_multiplier: float, rounds: int, delta: float, population: int, sampled: int) -> float:
    """After `rounds` releases, each over `sampled` of `population` clients drawn without replacement."""
    from dp_accounting import rdp

    orders, per_round = _one_round(noise_multiplier, population, sampled)
    return float(rdp.compute_epsilon(orders, rounds * per_round, delta)[0])


@lru_cache(maxsize=1024)
def calibrated(budget: float, rounds: int, delta: float, population: int, sampled: int) -> float:
    """The least noise multiplier, to a thousandth, whose ε stays within the budget."""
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


@lru_cache(maxsize=4096)
def _one_round(noise_multiplier: float, population: int, sampled: int) -> tuple[Any, Any]:
    import dp_accounting as dp

    def spent(event: Any) -> Any:
        return dp.rdp.RdpAccountant(neighboring_relation=dp.NeighboringRelation.REPLACE_ONE).compose(event)

    release = dp.GaussianDpEvent(noise_multiplier / 2)
    plain = spent(release)
    if sampled == population:
        return plain.orders, plain.rdp
    # Both are valid bounds, and the sampled one is the looser when most clients take part.
    return plain.orders, np.fmin(
        plain.rdp, spent(dp.SampledWithoutReplacementDpEvent(population, sampled, release)).rdp
    )
