"""How one defence did in an audit, and whether that sets it apart from another."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from monna import probes
from monna_sweeps.reporting.analysis.differences import mean_gap

FLAGS = probes.FLAGS | {
    "search_at_limit": "A search ended at its largest z with the harm still growing, so a stronger attack exists.",
    "blind_attack_wins": "An attack that ignores the defence beat all that search it, so the search misjudges it.",
}
CLEAN = "none"
"""The attack of a clean run."""
# A difference in accuracy of less than this may be chance.
MARGIN = 0.02


@dataclass(frozen=True)
class Result:
    """What the rule's chosen candidate did in one setting. Each list has a final test score for each seed."""

    scores: dict[str, list[float]]
    """The accuracies, by attack. Under a backdoor they are net of its success."""
    chosen: dict[str, Any] = field(default_factory=dict)
    """The tuned values."""
    solo: list[float] = field(default_factory=list)
    """The accuracies of training alone."""
    backdoor_success: dict[str, list[float]] = field(default_factory=dict)

    @property
    def attacked(self) -> dict[str, list[float]]:
        return {attack: seeds for attack, seeds in self.scores.items() if attack != CLEAN}

    @property
    def worst_attack(self) -> str:
        return min(self.attacked, key=lambda attack: fmean(self.scores[attack]))

    @property
    def worst_case(self) -> float:
        return fmean(self.scores[self.worst_attack])

    @property
    def is_below_solo(self) -> bool:
        return bool(self.solo) and self.worst_case < fmean(self.solo)

    @property
    def worst_backdoor(self) -> str | None:
        return max(self.backdoor_success, key=lambda attack: fmean(self.backdoor_success[attack]), default=None)


@dataclass(frozen=True)
class Verdict:
    """How one rule did in one audit. Its figures are means over the seeds, and the lowest of the ranked settings."""

    rule: str
    suite: str
    """The name of the audit, as `--suite` takes it."""
    flags: list[str]
    results: dict[str, Result]
    """By setting."""
    ranked_on: list[str]
    """The settings that the worst case and the place rest on."""
    cannot_run: dict[str, str] = field(default_factory=dict)
    """The reason, for each setting that has no result."""

    @property
    def accuracies(self) -> dict[str, dict[str, float]]:
        """By ranked setting and attack."""
        return {
            setting: {attack: fmean(seeds) for attack, seeds in self.results[setting].scores.items()}
            for setting in self.ranked_on
        }

    @property
    def clean(self) -> float:
        return min(row[CLEAN] for row in self.accuracies.values())

    @property
    def worst_setting(self) -> str:
        return min(self.ranked_on, key=lambda setting: self.results[setting].worst_case)

    @property
    def worst_attack(self) -> str:
        return self.results[self.worst_setting].worst_attack

    @property
    def worst_case(self) -> float:
        return self.results[self.worst_setting].worst_case

    @property
    def interval(self) -> tuple[float, float] | None:
        """Of the worst case."""
        return interval_of(self.results[self.worst_setting].scores[self.worst_attack])

    @property
    def below_solo(self) -> list[str]:
        """The settings in which the attacked nodes would have done better alone."""
        return [setting for setting, result in self.results.items() if result.is_below_solo]

    def on(self, settings: list[str]) -> Verdict:
        """Return the verdict that ranks on those settings, which must have results."""
        return replace(self, ranked_on=settings)

    def is_surely_above(self, other: Verdict) -> bool:
        """Whether its worst case is clearly higher, and the seeds agree.

        The seeds are compared by their lowest accuracies. Comparing them under each rule's worst attack would test
        the very numbers by which that attack was picked.
        """
        gap = mean_gap([mine - theirs for mine, theirs in zip(self._lowest(), other._lowest(), strict=True)])
        return self.worst_case > other.worst_case + MARGIN and gap.low is not None and gap.low > 0

    def _lowest(self) -> list[float]:
        """Each seed's lowest accuracy under any attack."""
        rows = [seeds for setting in self.ranked_on for seeds in self.results[setting].attacked.values()]
        return [min(column) for column in zip(*rows, strict=True)]


def interval_of(shares: list[float]) -> tuple[float, float] | None:
    """Return Student's interval for the mean over seeds, within 0 and 1. One seed gives none."""
    mean = mean_gap(shares)
    if mean.low is None or mean.high is None:
        return None
    return max(mean.low, 0.0), min(mean.high, 1.0)
