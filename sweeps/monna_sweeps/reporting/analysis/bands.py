"""The mean and deviation over seeds of one metric, as a function of another."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from monna_sweeps.reporting.analysis.comparison import Histories
from monna_sweeps.reporting.analysis.scores import DIVERGED, INCOMPLETE, Seeds, chance
from monna_sweeps.store.outcomes import Outcome
from monna_sweeps.store.record import Point

ROUND = "round"


@dataclass(frozen=True)
class Band:
    x: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    """NaN where only one seed counts."""
    seeds: np.ndarray
    marks: str
    ever_after: float | None
    """Chance, if every seed diverged: the curve then has no end."""


@dataclass(frozen=True)
class _Trace:
    x: list[float]
    y: list[float]
    has_diverged: bool
    chance: float | None

    def at(self, x: np.ndarray) -> np.ndarray:
        after = math.nan if self.chance is None else self.chance
        return np.interp(x, self.x, self.y, right=after) if self.x else np.full(len(x), after)


def band(seeds: Seeds, histories: Histories, x: str, y: str) -> Band | None:
    """Seeds evaluated at different x are interpolated linearly, over the range that they share."""
    traces = [_trace(outcome, histories[outcome.planned.id], x, y) for outcome in seeds.done]
    whole = [trace for trace in traces if trace.x and not trace.has_diverged]
    diverged = [trace for trace in traces if trace.has_diverged]
    if whole:
        start, end = max(trace.x[0] for trace in whole), min(trace.x[-1] for trace in whole)
        grid = np.unique([at for trace in whole for at in trace.x if start <= at <= end])
        if not len(grid):
            # They share no range, as when each was evaluated once: their ends stand for them.
            grid = np.array([np.mean([trace.x[-1] for trace in whole])])
            whole = [_Trace(list(grid), trace.y[-1:], False, None) for trace in whole]
    elif len(diverged) == len(traces):
        # A seed that diverged before its first evaluation has no start to wait for.
        start = max((trace.x[0] for trace in diverged if trace.x[1:]), default=0)
        grid = np.unique([at for trace in diverged for at in trace.x if at >= start])
    else:
        return None
    if not len(grid):
        return None
    values = np.ma.masked_invalid([trace.at(grid) for trace in whole + diverged])
    # An infinite score stays so, and a mean of the other seeds would flatter.
    for trace in diverged:
        if trace.y and math.isinf(trace.y[-1]):
            values[:, grid >= trace.x[-1]] = np.ma.masked
    return Band(
        x=grid,
        mean=values.mean(0).filled(math.nan),
        deviation=values.std(0, ddof=1).filled(math.nan) if len(values) > 1 else np.full(len(grid), math.nan),
        seeds=values.count(0),
        marks=INCOMPLETE * bool(seeds.lacks) + DIVERGED * bool(diverged) + seeds.method_marks,
        ever_after=None if whole else diverged[0].chance,
    )


def _trace(outcome: Outcome, points: list[Point], x: str, y: str) -> _Trace:
    ys = {point.round: point.value for point in points if point.metric == y}
    blind = chance(outcome, y) if outcome.status == "diverged" else None
    if blind is not None:
        ys[outcome.round] = blind
    xs = {at: float(at) for at in ys} if x == ROUND else {p.round: p.value for p in points if p.metric == x}
    if outcome.status == "diverged" and xs and outcome.round not in xs:
        # The round of divergence logs no cost, so its fall is dated just after the last evaluation.
        xs[outcome.round] = math.nextafter(max(xs.values()), math.inf)
    rounds = [at for at in ys if math.isfinite(xs.get(at, math.nan))]
    return _Trace([xs[at] for at in rounds], [ys[at] for at in rounds], outcome.status == "diverged", blind)
