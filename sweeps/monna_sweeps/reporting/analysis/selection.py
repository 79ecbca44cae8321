"""Choosing the tuned values as a defender could: on validation data, and before knowing the attack."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from monna_sweeps.reporting.analysis.axes import Axes, Values
from monna_sweeps.reporting.analysis.measure import ACCURACY, Measure
from monna_sweeps.reporting.analysis.scores import Score, Seeds, worst

Line = tuple[Values, str]
"""A setting and a method."""
Candidates = dict[Values, dict[str, Seeds]]
"""For each combination of tuned values, the trials under each attack."""


@dataclass(frozen=True)
class Selection:
    chosen: Values | None
    """None until some candidate has a result."""
    scores: dict[Values, Score]
    """Each candidate's validation score under its worst attack."""
    is_provisional: bool


def select(lines: dict[Line, Candidates], axes: Axes, measure: Measure = ACCURACY) -> dict[Line, Selection]:
    alike = defaultdict(list)
    for line, candidates in lines.items():
        alike[_known_to_defender(line, candidates, axes)].append(line)
    selections: dict[Line, Selection] = {}
    for group in alike.values():
        threats: dict[Values, list[Seeds]] = defaultdict(list)
        for line in group:
            for candidate, attacks in lines[line].items():
                threats[candidate] += attacks.values()
        selections |= dict.fromkeys(group, _best(threats, axes, measure))
    return selections


def _known_to_defender(line: Line, candidates: Candidates, axes: Axes) -> tuple[object, ...]:
    """A defender knows `f_declared`, not f. The two are equal unless the file sets `f_declared`."""
    setting, method = line
    trials = Seeds.pooled(seeds for attacks in candidates.values() for seeds in attacks.values()).outcomes.values()
    declared = frozenset(outcome.planned.trial.f_declared for outcome in trials)
    return method, declared, *(value for axis, value in zip(axes.settings, setting, strict=True) if axis != "f")


def _best(threats: dict[Values, list[Seeds]], axes: Axes, measure: Measure) -> Selection:
    candidates = sorted(threats, key=lambda candidate: axes.order(axes.tuned, candidate))
    scores = {candidate: worst(threats[candidate], measure.validation, measure)[1] for candidate in candidates}
    pools = {candidate: Seeds.pooled(threats[candidate]) for candidate in candidates}
    # Completeness comes first, or a candidate could win by not yet having met its worst attack.
    ranks = {
        candidate: (len(pools[candidate].done), measure.merit(score.mean))
        for candidate, score in scores.items()
        if score.mean is not None
    }
    is_provisional = any(len(pool.done) < len(pool.outcomes) for pool in pools.values())
    return Selection(max(ranks, key=ranks.__getitem__, default=None), scores, is_provisional)
