"""Which methods are best in a column, and by how much the others fall short."""

from __future__ import annotations

import math
from dataclasses import replace

from monna_sweeps.reporting.analysis.comparison import Row
from monna_sweeps.reporting.analysis.differences import paired
from monna_sweeps.reporting.analysis.scores import Score
from monna_sweeps.reporting.tables.table import Entry
from monna_sweeps.spec.measure import Measure


def rivals(rows: list[Row]) -> list[int]:
    """The places of the rows that compete. A baseline that no one attacks does not, with methods under attack."""
    is_attacked = [row.trials.is_attacked for row in rows]
    places = [index for index, attacked in enumerate(is_attacked) if attacked == any(is_attacked)]
    places = [index for index in places if not rows[index].unmet]
    return places if len({row.setting for row in rows}) == 1 else []


def best_of(scores: dict[int, Score], measure: Measure) -> int | None:
    """None unless several have a mean, and all their trials are in."""
    merits = {index: measure.merit(score.mean) for index, score in scores.items() if score.mean is not None}
    if len(merits) < 2 or any(score.lacks.keys() - {"skipped"} for score in scores.values()):
        return None
    best = max(merits, key=merits.__getitem__)
    return best if merits[best] > -math.inf else None


def with_best(block: list[list[Entry]], rows: list[Row], measure: Measure) -> list[list[Entry]]:
    """Mark each column's best mean, and those that cannot be told from it."""
    marked, places = [list(line) for line in block], rivals(rows)
    for column in range(len(block[0])):
        scores = {index: block[index][column].score or Score() for index in places}
        if (best := best_of(scores, measure)) is not None:
            for index, score in scores.items():
                gap = paired(score, scores[best])
                marked[index][column] = replace(block[index][column], is_best=bool(gap and gap.may_be_zero))
    return marked
