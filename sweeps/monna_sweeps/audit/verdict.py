"""What an audit's trials say of one defence."""

from __future__ import annotations

import statistics
from collections import defaultdict
from dataclasses import dataclass

from monna import probes
from monna.config.choice import Choice
from monna.config.identity import identity_of
from monna_sweeps.audit.entrant import Entrant
from monna_sweeps.audit.frozen import method_label
from monna_sweeps.spec import Sweep
from monna_sweeps.spec.naming import spelt
from monna_sweeps.store.outcomes import Outcome
from monna_sweeps.store.record import Point

FLAGS = probes.FLAGS | {
    "search_at_limit": "A search ended at its largest z with the harm still growing, so a stronger attack exists.",
    "blind_attack_wins": "An attack that ignores the defence beat all that search it, so the search misjudges it.",
}
# Of accuracy. Less than this may be chance.
MARGIN = 0.02


@dataclass(frozen=True)
class Verdict:
    """Accuracies are final, on the test set, and means over the seeds. `clean` and `worst_case` are the lowest."""

    rule: str
    suite: str
    clean: float
    worst_case: float
    worst_attack: str
    worst_setting: str
    flags: list[str]
    accuracies: dict[str, dict[str, float]]
    """By setting and attack, with `none` for the clean runs."""


def judge(
    entrant: Entrant,
    suite: str,
    settings: list[str],
    sweep: Sweep,
    outcomes: list[Outcome],
    histories: dict[str, list[Point]],
    flags: list[str],
) -> Verdict:
    """All of the entrant's trials are done. `flags` are those of the probes."""
    by_id = {outcome.planned.id: outcome for outcome in outcomes}
    accuracies, flags = {}, list(flags)
    for setting in settings:
        labels = {method_label(entrant, setting, is_attacked) for is_attacked in (False, True)}
        trials = [
            by_id[key] for key in dict.fromkeys(cell.trial_id for cell in sweep.cells if cell.method in labels) if key
        ]
        accuracies[setting] = _by_attack(trials)
        if any(_is_at_limit(histories[outcome.planned.id]) for outcome in trials):
            flags.append("search_at_limit")
        if _blind_attack_wins(trials):
            flags.append("blind_attack_wins")
    attacked = [
        (accuracy, attack, setting)
        for setting, row in accuracies.items()
        for attack, accuracy in row.items()
        if attack != "none"
    ]
    clean, worst = min(row["none"] for row in accuracies.values()), min(attacked, key=lambda each: each[0])
    return Verdict(entrant.label, suite, clean, *worst, list(dict.fromkeys(flags)), accuracies)


def _by_attack(outcomes: list[Outcome]) -> dict[str, float]:
    seeds = defaultdict(list)
    for outcome in outcomes:
        # Spelt against the frozen defaults, so that an attack keeps its name in every verdict.
        seeds[spelt(identity_of(outcome.planned.trial.attack))].append(outcome.metrics["final_test_accuracy"])
    return {attack: statistics.fmean(values) for attack, values in seeds.items()}


def _is_at_limit(history: list[Point]) -> bool:
    return any(point.metric == "search_at_limit" and point.value > 0.5 for point in history)


def _blind_attack_wins(outcomes: list[Outcome]) -> bool:
    attacked = [outcome for outcome in outcomes if outcome.planned.trial.f]
    searched, blind = (
        min(_by_attack([each for each in attacked if _searches(each.planned.trial.attack) == kind]).values())
        for kind in (True, False)
    )
    return blind < searched - MARGIN


def _searches(attack: Choice) -> bool:
    return str(attack.options.get("z")).startswith("search")
