"""Which trials' records of their senders a report shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from monna_sweeps.reporting.analysis.comparison import Comparison, Row
from monna_sweeps.spec.axes import described
from monna_sweeps.store.outcomes import Outcome

KEPT, DROPPED = "final_attackers_kept", "final_honest_dropped"


@dataclass(frozen=True)
class Examples:
    """The plan of one figure, with a panel for the first seed of each method in one setting."""

    title: str
    panels: dict[str, Outcome]


def has_weights(outcome: Outcome) -> bool:
    """Say whether the trial has weights worth a look. The plain mean of honest senders has none."""
    return DROPPED in outcome.metrics and bool(outcome.planned.attackers or outcome.planned.defends)


def weighed(comparison: Comparison) -> list[Examples]:
    """Pick trials under each data attack, which the score may not show, and under a method's worst other attack."""
    poisonings = comparison.poisonings()
    others = [attack for attack in comparison.attacks if attack not in poisonings]

    def shown(row: Row) -> dict[str, str]:
        worst_other = comparison.worst_case(row, others)[0] if others else None
        attacks = {} if worst_other is None else {"": worst_other}
        return attacks | {attack: attack for attack in poisonings}

    return _examples(comparison, shown, has_weights)


def poisoned(comparison: Comparison) -> list[Examples]:
    """Pick trials under each data attack."""
    attacks = {attack: attack for attack in comparison.poisonings()}
    return _examples(comparison, lambda _: attacks, lambda outcome: outcome.planned.poisons)


def _examples(
    comparison: Comparison, shown: Callable[[Row], dict[str, str]], is_fit: Callable[[Outcome], bool]
) -> list[Examples]:
    """`shown` gives a row's attack in each figure, by the attack that the figure's title names, if any."""
    figures: dict[str, dict[str, Outcome]] = defaultdict(dict)
    for row in comparison.rows:
        for named, attack in shown(row).items():
            if outcomes := list(filter(is_fit, row.attacks[attack].done)):
                first = min(outcomes, key=lambda outcome: outcome.planned.seed)
                planned, setting = first.planned, described(comparison.axes.settings, row.setting)
                under = "" if named else attack
                if not planned.f:
                    under = "no attack"
                panel = row.method + "\n" + ", ".join(filter(None, [under, f"seed {planned.seed}"]))
                figures[", ".join(filter(None, [setting, named]))][panel] = first
    return [Examples(title, panels) for title, panels in figures.items()]
