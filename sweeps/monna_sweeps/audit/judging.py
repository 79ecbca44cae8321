"""From an audit's finished trials to a verdict."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any

from monna.config.identity import identity_of
from monna_sweeps.audit.frozen import Audit, method_labels, solo_label
from monna_sweeps.audit.verdict import MARGIN, Result, Verdict
from monna_sweeps.search.course import Course
from monna_sweeps.spec import Cell, Plan, Sweep
from monna_sweeps.spec.measure import ACCURACY, TEST_BACKDOOR
from monna_sweeps.spec.naming import spelt
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import Outcome, each_history
from monna_sweeps.store.record import Point

_AT_LIMIT = "search_at_limit"


class Judge:
    """Reads a sweep whose trials are all done. Of a method that was tuned, it sees only the chosen candidate."""

    def __init__(self, sweep: Sweep, location: Location, outcomes: list[Outcome]) -> None:
        self._sweep, self._location = sweep, location
        self._outcomes = {outcome.planned.id: outcome for outcome in outcomes}
        self._cells: dict[str | None, list[Cell]] = defaultdict(list)
        for cell in _chosen_cells(sweep, outcomes):
            self._cells[cell.method].append(cell)

    def verdict(self, rule: str, audit: Audit, probed: list[str]) -> Verdict:
        """Sum up one rule. `probed` are the flags that the probes raised."""
        results, cannot_run, flags = {}, {}, list(probed)
        for name, setting in audit.settings.items():
            attacked, clean = method_labels(rule, name)
            cells = self._cells[clean] + self._cells[attacked]
            if reasons := [cell.skipped for cell in cells if cell.skipped]:
                cannot_run[name] = reasons[0]
                continue
            trials, chosen = self._trials(clean, attacked), tuned_values(self._sweep, cells[0])
            if setting.backdoors:
                success = self._by_attack([each for each in trials if each.planned.f], _backdoor_success)
                results[name] = Result(self._by_attack(trials, _net_accuracy), chosen, backdoor_success=success)
                continue
            results[name] = Result(self._by_attack(trials, _accuracy), chosen, self.accuracies(solo_label(name)))
            if setting.is_ranked:
                flags += self._flags(trials, results[name])
        ranked_on = [name for name in audit.ranked if name in results]
        return Verdict(rule, audit.name, list(dict.fromkeys(flags)), results, ranked_on, cannot_run)

    def accuracies(self, method: str) -> list[float]:
        """Return the final test accuracy of each of a method's trials."""
        return list(map(_accuracy, self._trials(method)))

    def _trials(self, *methods: str) -> list[Outcome]:
        ids = dict.fromkeys(cell.trial_id for method in methods for cell in self._cells[method])
        return [self._outcomes[trial_id] for trial_id in ids if trial_id]

    def _by_attack(self, trials: list[Outcome], score: Callable[[Outcome], float]) -> dict[str, list[float]]:
        scores = defaultdict(list)
        for outcome in sorted(trials, key=lambda outcome: outcome.planned.seed):
            scores[self._attack(outcome)].append(score(outcome))
        return dict(scores)

    def _attack(self, outcome: Outcome) -> str:
        """Spelt against the frozen defaults, so that an attack keeps its name in every verdict."""
        return spelt(identity_of(self._sweep.trial(outcome.planned).attack))

    def _flags(self, trials: list[Outcome], result: Result) -> list[str]:
        histories = dict(each_history(self._sweep, self._location, trials))
        flags = [_AT_LIMIT] if any(map(is_at_limit, histories.values())) else []
        searching = {self._attack(each) for each in trials if _searches(each, histories[each.planned.id])}
        if blind_attack_wins(result, searching):
            flags.append("blind_attack_wins")
        return flags


def tuned_values(plan: Plan, cell: Cell) -> dict[str, Any]:
    tuned = (plan.search.tune or []) if plan.search else []
    return {axis: cell.values[axis] for axis in plan.axes_of(cell) if axis in tuned}


def is_at_limit(history: list[Point]) -> bool:
    return any(point.metric == _AT_LIMIT and point.value > 0.5 for point in history)


def blind_attack_wins(result: Result, searching: Iterable[str]) -> bool:
    lowest = min((fmean(result.scores[attack]) for attack in searching), default=0.0)
    return result.worst_case < lowest - MARGIN


def _chosen_cells(sweep: Sweep, outcomes: list[Outcome]) -> list[Cell]:
    if not sweep.search:
        return sweep.cells
    course = Course(sweep)
    for outcome in outcomes:
        course.note(outcome)
    return [cell for contest in course.contests() for cell in contest.leader.cells]


def _searches(outcome: Outcome, history: list[Point]) -> bool:
    """Whether its attack has a strength to search for, or logged a search of its own."""
    has_strength = str(outcome.planned.settings.get("attack.z")).startswith("search")
    return has_strength or any(point.metric == _AT_LIMIT for point in history)


def _accuracy(outcome: Outcome) -> float:
    return outcome.metrics[ACCURACY.final]


def _backdoor_success(outcome: Outcome) -> float:
    """A model that has diverged has withstood nothing."""
    return 1.0 if outcome.status == "diverged" else outcome.metrics[TEST_BACKDOOR]


def _net_accuracy(outcome: Outcome) -> float:
    return ACCURACY.net(_accuracy(outcome), _backdoor_success(outcome) if outcome.planned.f else 0.0)
