"""Whether two methods can be told apart: the differences of their scores, seed by seed."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from monna_sweeps.reporting.analysis.scores import Score

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    """The mean over the seeds that both have, and Student's interval for it. One seed gives no interval."""

    mean: float
    low: float | None
    high: float | None
    seeds: int

    @property
    def may_be_zero(self) -> bool:
        if self.low is None or self.high is None:
            return self.mean == 0
        return self.low <= 0 <= self.high


def paired(score: Score, other: Score) -> Difference | None:
    """`score` less `other`. A seed decides the shards and the first model, so pairing takes their luck out."""
    gaps = [value - other.by_seed[seed] for seed, value in score.by_seed.items() if seed in other.by_seed]
    if not gaps:
        return None
    if len(gaps) == 1 or not all(map(math.isfinite, gaps)):
        return Difference(sum(gaps) / len(gaps), None, None, len(gaps))
    mean, error = statistics.fmean(gaps), statistics.stdev(gaps) / math.sqrt(len(gaps))
    # Student's quantile. `status` passes through this file, and SciPy is slow to import.
    from scipy.special import stdtrit

    reach = error * float(stdtrit(len(gaps) - 1, (1 + CONFIDENCE) / 2))
    return Difference(mean, mean - reach, mean + reach, len(gaps))
