"""The mean and deviation over seeds of one metric, as a function of another."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from monna_sweeps.reporting.analysis.comparison import Histories
from monna_sweeps.reporting.analysis.scores import DIVERGED, INCOMPLETE, Seeds, marked, stand_in
from monna_sweeps.store.outcomes import Outcome
from monna_sweeps.store.record import Point

ROUND = "round"


@dataclass(frozen=True)
class Band:
    """A curve's mean over the seeds, and its deviation, at each x."""

    x: np.ndarray
    mean: np.ndarray
    """It is infinite from where a seed has diverged, if the metric scores the model."""
    deviation: np.ndarray
    """It is NaN where only one seed counts."""
    seeds: np.ndarray
    """How many seeds count at each x."""
    marks: str
    ever_after: float | None
    """The infinite mean with which the curve goes on past its last x, if every seed diverged."""


@dataclass(frozen=True)
class _Trace:
    """One seed's curve."""

    x: list[float]
    y: list[float]
    has_diverged: bool
    ever_after: float | None = None
    """The infinite value of its last point, if it diverged and the metric scores the model."""

    def at(self, x: np.ndarray) -> np.ndarray:
        """Interpolate the curve at x, with NaN where it has no value."""
        count = len(self.x) if self.ever_after is None else len(self.x) - 1
        if count < 1:
            return np.full(len(x), self.ever_after or math.nan)
        values = np.interp(x, self.x[:count], self.y[:count])
        values[~np.isfinite(values)] = math.nan
        values[x > self.x[count - 1]] = self.ever_after or math.nan
        return values


def band(seeds: Seeds, histories: Histories, x: str, y: str) -> Band | None:
    """Average the seeds' curves. Those evaluated at different x are interpolated over the range that they share."""
    traces = [_trace(outcome, histories[outcome.planned.id], x, y) for outcome in seeds.done]
    whole = [trace for trace in traces if trace.x and not trace.has_diverged]
    diverged = [trace for trace in traces if trace.has_diverged]
    if whole:
        start, end = max(trace.x[0] for trace in whole), min(trace.x[-1] for trace in whole)
        grid = np.unique([at for trace in whole for at in trace.x if start <= at <= end])
        if not len(grid):
            # They share no range, as when each was evaluated once: their ends stand for them.
            grid = np.array([np.mean([trace.x[-1] for trace in whole])])
            whole = [_Trace(list(grid), trace.y[-1:], False) for trace in whole]
    elif len(diverged) == len(traces):
        # A seed that diverged before its first evaluation has no start to wait for.
        start = max((trace.x[0] for trace in diverged if len(trace.x) > 1), default=0)
        grid = np.unique([at for trace in diverged for at in trace.x if at >= start])
    else:
        return None
    if not len(grid):
        return None
    values = np.array([trace.at(grid) for trace in whole + diverged])
    finite = np.ma.masked_invalid(values)
    # A mean of the seeds that have not diverged would flatter.
    infinities = np.where(np.isinf(values), values, 0).sum(0)
    deviation = finite.std(0, ddof=1).filled(math.nan) if len(values) > 1 else np.full(len(grid), math.nan)
    return Band(
        x=grid,
        mean=np.where(infinities, infinities, finite.mean(0).filled(math.nan)),
        deviation=np.where(infinities, math.nan, deviation),
        seeds=(~np.isnan(values)).sum(0),
        marks=marked({INCOMPLETE: bool(seeds.lacks), DIVERGED: bool(diverged)}) + seeds.method_marks,
        ever_after=None if whole else diverged[0].ever_after,
    )


def _trace(outcome: Outcome, points: list[Point], x: str, y: str) -> _Trace:
    ys = {point.round: point.value for point in points if point.metric == y}
    has_diverged = outcome.status == "diverged"
    if has_diverged and (infinity := stand_in(outcome, y)) is not None:
        ys[outcome.round] = infinity
    xs = {at: float(at) for at in ys} if x == ROUND else {p.round: p.value for p in points if p.metric == x}
    if has_diverged and xs and outcome.round not in xs:
        # The round of divergence logs no cost, so its fall is dated just after the last evaluation.
        xs[outcome.round] = math.nextafter(max(xs.values()), math.inf)
    rounds = [at for at in ys if math.isfinite(xs.get(at, math.nan))]
    last = ys.get(outcome.round, 0)
    ever_after = last if has_diverged and math.isinf(last) else None
    return _Trace([xs[at] for at in rounds], [ys[at] for at in rounds], has_diverged, ever_after)
