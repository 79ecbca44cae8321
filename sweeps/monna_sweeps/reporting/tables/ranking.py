"""Which methods are best, and whether the best deserves the word."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from monna_sweeps.reporting.analysis.backdoors import WORKING, highest_success, never_begins
from monna_sweeps.reporting.analysis.classes import majority_share
from monna_sweeps.reporting.analysis.comparison import Comparison, Row
from monna_sweeps.reporting.analysis.scores import Score, worst
from monna_sweeps.spec.measure import Measure

Flaw = Literal["diverged", "backdoor", "majority"]


@dataclass(frozen=True)
class Ranking:
    """The order of two or more methods in one setting."""

    rows: list[Row]
    """The methods' rows, with the best first."""
    scores: list[Score]
    leaders: list[Row]
    """The first row, and those whose means print as its mean does."""
    flaw: Flaw | None
    """Why not even the first is called best."""

    @property
    def winner(self) -> Row | None:
        return None if self.flaw or len(self.leaders) > 1 else self.rows[0]

    def is_bold(self, row: Row) -> bool:
        is_ahead_of_some = len(self.leaders) < len(self.rows)
        return not self.flaw and is_ahead_of_some and any(row is leader for leader in self.leaders)


def by_worst_case(comparison: Comparison, rows: list[Row]) -> Ranking | None:
    """Rank the rows by their worst case, or return None if they cannot be ranked."""
    scored = _best_first([(row, comparison.worst_case(row)[1]) for row in _rivals(rows)], comparison.measure)
    if not scored:
        return None
    first, measure = scored[0][0], comparison.measure
    _, without_backdoor = worst(first.attacks.values(), measure.final, measure)
    flaw = _flaw(first, without_backdoor, measure)
    if not flaw and (highest_success(first).mean or 0) >= WORKING:
        flaw = "backdoor"
    return _ranking(scored, flaw, measure)


def by_column(rows: list[Row], scores: list[Score], measure: Measure) -> Ranking | None:
    """Rank the rows by one score each, or return None if they cannot be ranked."""
    rivals = {row.method for row in _rivals(rows)}
    pairs = [(row, score) for row, score in zip(rows, scores, strict=True) if row.method in rivals]
    scored = _best_first(pairs, measure)
    if not scored:
        return None
    first, score = scored[0]
    return _ranking(scored, _flaw(first, score, measure), measure)


def _rivals(rows: list[Row]) -> list[Row]:
    """Return the rows that compete. A baseline that no one attacks is no rival of methods under attack."""
    if len({row.setting for row in rows}) > 1:
        return []
    attacked = [row for row in rows if row.trials.is_attacked and not never_begins(row)]
    return [row for row in attacked or rows if not row.unmet]


def _best_first(scored: list[tuple[Row, Score]], measure: Measure) -> list[tuple[Row, Score]]:
    """Sort the rows that have a mean. Return none unless there are several, and all their trials are in."""
    known = [(row, score) for row, score in scored if score.mean is not None]
    if len(known) < 2 or any(score.lacks.keys() - {"skipped"} for _, score in scored):
        return []
    return sorted(known, key=lambda pair: pair[1].rank(measure), reverse=True)


def _flaw(row: Row, score: Score, measure: Measure) -> Flaw | None:
    if score.is_lost:
        return "diverged"
    majority = majority_share(row)
    if measure.is_share and majority and round(score.mean or 0, 3) <= round(majority, 3):
        return "majority"
    return None


def _ranking(scored: list[tuple[Row, Score]], flaw: Flaw | None, measure: Measure) -> Ranking:
    printed = [measure.printed(score.mean or 0) for _, score in scored]
    leaders = [row for (row, _), text in zip(scored, printed, strict=True) if text == printed[0]]
    return Ranking([row for row, _ in scored], [score for _, score in scored], leaders, flaw)
