"""What a choice of tuned values reads of the trials, and how it ranks them. A search and a report share this."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from monna_sweeps.spec.measure import TEST_BACKDOOR, VALIDATION_BACKDOOR, Measure, mean_of
from monna_sweeps.store.outcomes import Outcome


@dataclass(frozen=True)
class Validation:
    """Of a trial that is done."""

    score: float
    """As logged. A diverged trial logs that of a blind guess."""
    has_diverged: bool
    backdoor_success: float | None
    """0 without a backdoor. None if the trial has one, and measured it on the test set only."""

    @classmethod
    def of(cls, outcome: Outcome, measure: Measure) -> Validation:
        metrics = outcome.metrics
        success = metrics.get(VALIDATION_BACKDOOR) if TEST_BACKDOOR in metrics else 0.0
        return cls(metrics.get(measure.validation, math.nan), outcome.status == "diverged", success)


@dataclass(frozen=True)
class Worst:
    """The worst that a candidate has met so far. A further attack can only worsen each part."""

    diverged: int = 0
    """The most seeds that diverged under one attack."""
    logged: float = math.inf
    """The lowest merit of a mean over seeds."""
    net: float = math.inf
    """The same, net of backdoors."""

    def after(self, seeds: Sequence[Validation], measure: Measure) -> Worst:
        """`seeds` are the trials under one more attack."""
        if not seeds:
            return self
        logged = mean_of([seed.score for seed in seeds])
        net = mean_of([measure.net(seed.score, seed.backdoor_success or 0) for seed in seeds])
        return Worst(
            diverged=max(self.diverged, sum(seed.has_diverged for seed in seeds)),
            logged=min(self.logged, measure.merit(logged)),
            net=min(self.net, measure.merit(net)),
        )

    def merit(self, counts_backdoors: bool) -> float:
        return self.net if counts_backdoors else self.logged

    def rank(self, counts_backdoors: bool) -> tuple[int, float]:
        """Higher is better. No score makes up for a diverged seed."""
        return -self.diverged, self.merit(counts_backdoors)


def can_count_backdoors(trials: Sequence[Validation]) -> bool:
    """Only if all measured theirs, or the candidates that did not would seem to have none."""
    return all(trial.backdoor_success is not None for trial in trials)
