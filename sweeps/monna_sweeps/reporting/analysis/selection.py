"""Choosing the tuned values as a defender could: on validation data, and before knowing the attack."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from monna_sweeps.reporting.analysis.scores import RULED_OUT, Score, Seeds, worst
from monna_sweeps.search.validation import Validation, Worst, can_count_backdoors
from monna_sweeps.spec.axes import Axes, Line, Values
from monna_sweeps.spec.measure import ACCURACY, VALIDATION_BACKDOOR, Measure

Candidates = dict[Values, dict[str, Seeds]]
"""For each combination of tuned values, the trials under each attack."""


@dataclass(frozen=True)
class Selection:
    """The choice among one row's candidates, and the scores that it rests on."""

    chosen: Values | None
    """The tuned values. It is None until some candidate has a result."""
    scores: dict[Values, Score]
    """Each candidate's validation score under its worst attack."""
    is_provisional: bool
    """Whether trials are still missing that could change the choice."""
    worst_attacks: dict[Values, str] = field(default_factory=dict)
    counts_backdoors: bool = True
    """It is False if a trial measured its backdoor on the test set only."""


def select(lines: dict[Line, Candidates], axes: Axes, measure: Measure = ACCURACY) -> dict[Line, Selection]:
    """Choose for each line. Lines that a defender cannot tell apart share one choice, made on all their attacks."""
    alike = defaultdict(list)
    for line in lines:
        alike[axes.known_to_defender(line)].append(line)
    selections: dict[Line, Selection] = {}
    for group in alike.values():
        threats: dict[Values, list[tuple[str, Seeds]]] = defaultdict(list)
        for line in group:
            for candidate, attacks in lines[line].items():
                threats[candidate] += attacks.items()
        selections |= dict.fromkeys(group, _best(threats, axes, measure))
    return selections


def _best(threats: dict[Values, list[tuple[str, Seeds]]], axes: Axes, measure: Measure) -> Selection:
    candidates = sorted(threats, key=lambda candidate: axes.order(axes.tuned, candidate))
    trials = {candidate: [seeds for _, seeds in threats[candidate]] for candidate in candidates}
    pools = {candidate: Seeds.pooled(trials[candidate]) for candidate in candidates}
    counts_backdoors = can_count_backdoors(_validations(Seeds.pooled(pools.values()), measure))

    def rank(candidate: Values) -> tuple[int, int, float]:
        met = Worst()
        for seeds in trials[candidate]:
            met = met.after(_validations(seeds, measure), measure)
        # Completeness comes first, or a candidate could win by not yet having met its worst attack.
        return len(pools[candidate].done), *met.rank(counts_backdoors)

    net_of = VALIDATION_BACKDOOR if counts_backdoors else None
    scores, worst_attacks = {}, {}
    for candidate in candidates:
        index, scores[candidate] = worst(trials[candidate], measure.validation, measure, net_of)
        if index is not None:
            worst_attacks[candidate] = threats[candidate][index][0]
    chosen = max(worst_attacks, key=rank, default=None)
    is_provisional = any(len(pool.done) < len(pool.outcomes) for pool in pools.values())
    for candidate, pool in pools.items():
        if pool.ruled_out and candidate == chosen:
            is_provisional = True
        elif pool.ruled_out:
            scores[candidate] = _as_bound(scores[candidate])
    return Selection(chosen, scores, is_provisional, worst_attacks, counts_backdoors)


def _validations(seeds: Seeds, measure: Measure) -> list[Validation]:
    return [Validation.of(outcome, measure) for outcome in seeds.done]


def _as_bound(score: Score) -> Score:
    """Mark the score of a candidate that a search ruled out. The trials that it spared are not missing."""
    if score.mean is None:
        return score
    return replace(score, is_bound=True, lacks=score.lacks - Counter({RULED_OUT: score.lacks[RULED_OUT]}))
