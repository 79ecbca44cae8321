"""Choosing the tuned values as a defender could: on validation data, and before knowing the attack."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from monna_sweeps.reporting.analysis.scores import RULED_OUT, Score, Seeds, worst
from monna_sweeps.spec.axes import Axes, Line, Values
from monna_sweeps.spec.measure import ACCURACY, Measure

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
    for line in lines:
        alike[axes.known_to_defender(line)].append(line)
    selections: dict[Line, Selection] = {}
    for group in alike.values():
        threats: dict[Values, list[Seeds]] = defaultdict(list)
        for line in group:
            for candidate, attacks in lines[line].items():
                threats[candidate] += attacks.values()
        selections |= dict.fromkeys(group, _best(threats, axes, measure))
    return selections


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
    chosen = max(ranks, key=ranks.__getitem__, default=None)
    scores |= {each: _as_bound(scores[each]) for each in candidates if pools[each].ruled_out and each != chosen}
    return Selection(chosen, scores, is_provisional or (chosen is not None and bool(pools[chosen].ruled_out)))


def _as_bound(score: Score) -> Score:
    if score.mean is None:
        return score
    return replace(score, is_bound=True, lacks=score.lacks - Counter({RULED_OUT: score.lacks[RULED_OUT]}))
