"""What a report calls a method's score under the attack that hurt it most.

That score is the worst case only if all of the standard suite was run. Otherwise it is merely the lowest of those
tried, or the highest where the score is an error. Every table, figure and sentence takes its words from here.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from monna.config.suites import GRAPH_SUITES, STANDARD, SUITES
from monna_sweeps.reporting.analysis.scores import Seeds
from monna_sweeps.spec.measure import Measure
from monna_sweeps.spec.naming import spelt


def standard_attacks(trials: Seeds) -> list[str]:
    """Return the attacks of the suite that these trials are held to. Without attackers there are none."""
    attacked = [outcome.planned for outcome in trials.outcomes.values() if outcome.planned.f]
    if not attacked:
        return []
    suites = GRAPH_SUITES if any("topology" in planned.components for planned in attacked) else SUITES
    return list(map(spelt, suites[STANDARD]))


def not_run(trials: Seeds) -> list[str]:
    """Return those of the `standard_attacks` under which none of the trials has ended."""
    run = {attack for outcome in trials.done for attack in outcome.planned.suite_attacks}
    return [attack for attack in standard_attacks(trials) if attack not in run]


@dataclass(frozen=True)
class Wording:
    """The words of one report. A column has one header, so the row that met the fewest attacks decides for all."""

    is_worst_case: bool
    attacks: int
    """How many the report shows."""
    measure: Measure

    @classmethod
    def of(cls, rows: Iterable[Seeds], attacks: int, measure: Measure) -> Wording:
        attacked = list(filter(standard_attacks, rows))
        return cls(bool(attacked) and not any(map(not_run, attacked)), attacks, measure)

    @property
    def score_column(self) -> str:
        if self.attacks == 1:
            return f"net {self.measure.word}"  # only a backdoor sets it apart from the attack's own column
        return "worst case" if self.is_worst_case else self.measure.worst_end

    @property
    def attack_column(self) -> str:
        return "worst attack" if self.is_worst_case else f"{self.measure.worst_end} under"

    @property
    def of_score(self) -> str:
        """The adjective in "the lowest accuracy over 3 attacks"."""
        return "worst" if self.is_worst_case else self.measure.worst_end

    @property
    def of_attack(self) -> str:
        """The adjective in "under the most harmful of 3 attacks"."""
        return "worst" if self.is_worst_case else "most harmful"

    def quantity(self, score: str) -> str:
        """Return the name of a score, such as "test accuracy", once it is taken over the attacks."""
        if self.is_worst_case:
            return f"worst-case {score}"
        return f"{score} under the most harmful attack tried" if self.attacks > 1 else score

    @property
    def meaning(self) -> str:
        """The sentences that explain the `score_column`, where there are several attacks."""
        mean = f"the {self.measure.worst_end} mean over {self.attacks} attacks"
        bound = f"It is {'a lower' if self.measure.lower_is_better else 'an upper'} bound"
        if self.is_worst_case:
            return f"The worst case is {mean}, which include all of {STANDARD}. {bound}: another attack may do more."
        return (
            f"The table also gives {mean}. {bound}: not all of {STANDARD} was run, and another attack may do far more."
        )
