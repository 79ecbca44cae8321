"""Whether two methods can be told apart: the differences of their scores, seed by seed."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import stdtrit

from monna_sweeps.reporting.analysis.scores import Score

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    """A mean difference over the seeds that both methods have, with Student's interval if there are several."""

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
    """Return `score` less `other`. A seed decides the shards and the first model, so pairing takes out their luck."""
    gaps = [value - other.by_seed[seed] for seed, value in score.by_seed.items() if seed in other.by_seed]
    return mean_gap(gaps) if gaps else None


def mean_gap(gaps: Sequence[float]) -> Difference:
    """Return the mean of one gap for each seed, with its interval."""
    if len(gaps) == 1 or not all(map(math.isfinite, gaps)):
        return Difference(sum(gaps) / len(gaps), None, None, len(gaps))
    mean, error = statistics.fmean(gaps), statistics.stdev(gaps) / math.sqrt(len(gaps))
    students_quantile = float(stdtrit(len(gaps) - 1, (1 + CONFIDENCE) / 2))
    reach = error * students_quantile
    return Difference(mean, mean - reach, mean + reach, len(gaps))
