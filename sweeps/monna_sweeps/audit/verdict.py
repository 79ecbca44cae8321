"""What an audit's trials say of one defence."""

from __future__ import annotations

import statistics
from collections import defaultdict
from dataclasses import dataclass

from monna import probes
from monna.config.choice import Choice
from monna.config.identity import identity_of
from monna_sweeps.audit.entrant import Entrant
from monna_sweeps.audit.frozen import Audit, method_label
from monna_sweeps.spec import Sweep
from monna_sweeps.spec.naming import spelt
from monna_sweeps.store.outcomes import Outcome
from monna_sweeps.store.record import Point

FLAGS = probes.FLAGS | {
    "search_at_limit": "A search ended at its largest z with the harm still growing, so a stronger attack exists.",
    "blind_attack_wins": "An attack that ignores the defence beat all that search it, so the search misjudges it.",
}
# A difference in accuracy of less than this may be chance.
MARGIN = 0.02


@dataclass(frozen=True)
class Verdict:
    """How one rule did in one audit.

    Accuracies are final, on the test set, and means over the seeds. `clean` and `worst_case` are the lowest of all.
    """

    rule: str
    suite: str
    """The name of the audit, as `--suite` takes it."""
    clean: float
    worst_case: float
    worst_attack: str
    worst_setting: str
    flags: list[str]
    accuracies: dict[str, dict[str, float]]
    """All of them, by setting and attack. The clean runs have the attack `none`."""


def judge(
    entrant: Entrant,
    audit: Audit,
    sweep: Sweep,
    outcomes: list[Outcome],
    histories: dict[str, list[Point]],
    probed: list[str],
) -> Verdict:
    """Sum up the entrant's trials, which must all be done. `probed` are the flags that the probes raised."""
    by_id = {outcome.planned.id: outcome for outcome in outcomes}
    accuracies, flags = {}, list(probed)
    for setting in audit.settings:
        labels = {method_label(entrant, setting, is_attacked) for is_attacked in (False, True)}
        ids = dict.fromkeys(cell.trial_id for cell in sweep.cells if cell.method in labels and cell.trial_id)
        trials = [by_id[trial_id] for trial_id in ids]
        accuracies[setting] = _by_attack(sweep, trials)
        if any(_is_at_limit(histories[outcome.planned.id]) for outcome in trials):
            flags.append("search_at_limit")
        if _blind_attack_wins(sweep, trials):
            flags.append("blind_attack_wins")
    attacked = [
        (accuracy, attack, setting)
        for setting, row in accuracies.items()
        for attack, accuracy in row.items()
        if attack != "none"
    ]
    clean = min(row["none"] for row in accuracies.values())
    worst_case, attack, setting = min(attacked, key=lambda each: each[0])
    flags = list(dict.fromkeys(flags))
    return Verdict(entrant.label, audit.name, clean, worst_case, attack, setting, flags, accuracies)


def _by_attack(sweep: Sweep, outcomes: list[Outcome]) -> dict[str, float]:
    seeds = defaultdict(list)
    for outcome in outcomes:
        # Spelt against the frozen defaults, so that an attack keeps its name in every verdict.
        seeds[spelt(identity_of(sweep.trial(outcome.planned).attack))].append(outcome.metrics["final_test_accuracy"])
    return {attack: statistics.fmean(values) for attack, values in seeds.items()}


def _is_at_limit(history: list[Point]) -> bool:
    return any(point.metric == "search_at_limit" and point.value > 0.5 for point in history)


def _blind_attack_wins(sweep: Sweep, outcomes: list[Outcome]) -> bool:
    attacked = [outcome for outcome in outcomes if outcome.planned.f]
    searching = [outcome for outcome in attacked if _searches(sweep.trial(outcome.planned).attack)]
    blind = [outcome for outcome in attacked if not _searches(sweep.trial(outcome.planned).attack)]
    return min(_by_attack(sweep, blind).values()) < min(_by_attack(sweep, searching).values()) - MARGIN


def _searches(attack: Choice) -> bool:
    return str(attack.options.get("z")).startswith("search")
