"""Drawing learning curves."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from rich.cells import cell_len

from monna_sweeps.reporting.analysis.bands import ROUND, Band
from monna_sweeps.reporting.analysis.scores import MARKS
from monna_sweeps.reporting.figures.curves import Chart, Curves, Panel
from monna_sweeps.reporting.figures.drawing import REFERENCE, Picture, finished, is_wide, label_plainly, panels, wrapped
from monna_sweeps.reporting.tables.table import footnotes

_X_LABELS = {
    ROUND: "Round",
    "f": "Attackers, f",
    "simulated_time": "Simulated time",
    "uplink_bits": "Uplink bits",
    "downlink_bits": "Downlink bits",
    "epsilon": "Privacy spent, ε",
}
_MARKERS_A_LINE = 6
_LETTERS_AN_INCH, _TITLE_LETTERS_AN_INCH = 12, 10
_MOST_RISE = 1e3
_STRIP_SHARE = 0.2


@dataclass(frozen=True)
class _Strip:
    """Past the worst end of the vertical axis, for the lines that have diverged."""

    inner: float
    outer: float
    is_logarithmic: bool

    @classmethod
    def beyond(cls, heights: tuple[float, float], bands: list[Band]) -> _Strip | None:
        infinities = [mean for curve in bands for mean in curve.mean if math.isinf(mean)]
        if not infinities:
            return None
        far, near = heights if infinities[0] > 0 else heights[::-1]
        is_logarithmic = is_wide(*heights)
        return cls(near, _between(far, near, 1 + _STRIP_SHARE, is_logarithmic), is_logarithmic)

    def level(self, rank: int, lines: int) -> float:
        """Each line has its own, so that none hides another."""
        return _between(self.inner, self.outer, (rank + 1) / (lines + 1), self.is_logarithmic)

    def draw(self, frame: Axes, heights: tuple[float, float]) -> None:
        ticks = [tick for tick in frame.get_yticks() if heights[0] <= tick <= heights[1]]
        frame.set_yticks([*ticks, self.level(0, 1)], [*(f"{tick:g}" for tick in ticks), "diverged"])
        frame.set_yticks([], minor=True)
        frame.axhspan(self.inner, self.outer, color="#f6e3e0", linewidth=0, zorder=1.5)
        frame.set_ylim(min(*heights, self.outer), max(*heights, self.outer))


def _between(start: float, end: float, share: float, is_logarithmic: bool) -> float:
    return start * (end / start) ** share if is_logarithmic else start + share * (end - start)


def draw(kind: Curves, chart: Chart, looks: dict[str, dict[str, Any]]) -> Picture:
    is_alone = len(chart.panels) == 1
    titles = [wrapped(panel.title, 56 if is_alone else 28) for panel in chart.panels]
    title_inches = max(len(line) for title in titles for line in title.split("\n")) / _TITLE_LETTERS_AN_INCH
    size = (4.8, 3.0) if is_alone else (max(2.6, title_inches), 2.5)
    figure, frames = panels(len(titles), *size, margin=(0.5, 0.7))
    bands = [curve for panel in chart.panels for curve in panel.bands.values()]
    first, last = min(curve.x[0] for curve in bands), max(curve.x[-1] for curve in bands)
    last = max([last, *(x for panel in chart.panels for x in panel.bounds.values() if x <= 2 * last)])
    unit, heights = (100, _percent_heights(bands)) if kind.is_share else (1, _plain_heights(bands))
    strip = _Strip.beyond(heights, bands)

    for frame, panel, title in zip(frames, chart.panels, titles, strict=True):
        _shade(frame, panel, looks, unit)
        for line, curve in panel.bands.items():
            rank = list(looks).index(line)
            _plot(frame, curve, looks[line], rank, last, unit, strip.level(rank, len(looks)) if strip else math.nan)
        for bounded, x in panel.bounds.items():
            look = REFERENCE if bounded is None else {"color": looks[bounded]["color"], "linestyle": ":"}
            frame.axvline(x, linewidth=1.3, zorder=1, **look)
        # Percentages have no multiplier above their axis, for which a title would have to make room.
        frame.set_title(title, y=1 if kind.is_share else None)
        if is_wide(*heights):
            frame.set_yscale("log")
            label_plainly(frame.yaxis)
        frame.set(xlabel=_X_LABELS[kind.x], ylim=heights)
        if strip:
            strip.draw(frame, heights)
        _scale(frame, kind.x, first, last)
        frame.grid(axis="y")
        if frame.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            frame.set_ylabel(f"{kind.y_label} (%)" if kind.is_share else kind.y_label)
        else:
            frame.tick_params(which="both", labelleft=False)

    marks = {line: "".join(p.bands[line].marks for p in chart.panels if line in p.bands) for line in looks}
    drawn = [line for line in looks if any(line in panel.bands for panel in chart.panels)]
    labels = [wrapped(line, 48) + "".join(mark for mark in MARKS if mark in marks[line]) for line in drawn]
    _legend(figure, labels, [looks[line] for line in drawn])
    if chart.title:
        figure.suptitle(wrapped(chart.title, int(figure.get_figwidth() * _LETTERS_AN_INCH)))
    where = f" ({chart.title})" if chart.title else ""
    caption = f"{kind.y_label} against {kind.x.replace('_', ' ')}{where}: mean ± standard deviation over seeds."
    notes = footnotes("".join(marks.values())) + _absences(chart) + _bounds(chart.panels[0])
    return finished(figure, f"{kind.y} by {kind.x} {chart.title}", caption, notes)


def _percent_heights(bands: list[Band]) -> tuple[float, float]:
    """The whole tens of percent that hold every band, and a little air."""
    edges = np.concatenate([curve.mean + side * np.nan_to_num(curve.deviation) for curve in bands for side in (-1, 1)])
    edges = edges[np.isfinite(edges)] if np.isfinite(edges).any() else np.array([0, 1])
    low = 10 * np.clip(np.floor(10 * edges.min()), 0, 9)
    high = np.clip(10 * np.ceil(10 * edges.max()), low + 10, 100)
    return low - (high - low) / 50, high + (high - low) / 50


def _plain_heights(bands: list[Band]) -> tuple[float, float]:
    """The range of the means, and a little air. A run on its way to infinity leaves the picture."""
    means = [finite for curve in bands if len(finite := curve.mean[np.isfinite(curve.mean)])] or [np.array([0, 1])]
    low, high = min(each.min() for each in means), max(each.max() for each in means)
    if low > 0:
        high = min(high, _MOST_RISE * np.median([each.max() for each in means]))
    if is_wide(low, high):
        air = max(1.3, (high / low) ** 0.04)
        return low / air, high * air
    air = (high - low) / 20 or 1
    return max(low - air, low / 2) if low > 0 else low - air, high + air


def _absences(chart: Chart) -> list[str]:
    titles = defaultdict(list)
    for panel in chart.panels:
        for absence in panel.absent:
            titles[absence].append(panel.title)
    return [
        absence if len(where) == len(chart.panels) else f"{absence} ({'; '.join(where)})"
        for absence, where in titles.items()
    ]


def _bounds(panel: Panel) -> list[str]:
    covered = "; ".join(f"{line} {x}" for line, x in panel.bounds.items() if line is not None)
    notes = [f"Dotted: the largest f that theory covers ({covered})."] if covered else []
    if None in panel.bounds:
        notes.append(f"Dashed: past f = {panel.bounds[None]}, no rule is safe on all graphs of this connectivity.")
    return notes


def _shade(frame: Axes, panel: Panel, looks: dict[str, dict[str, Any]], unit: int) -> None:
    """All bands as one collection, which is much quicker to make and to draw than a `fill_between` for each."""
    shapes = [
        (outline, looks[line]["color"]) for line, curve in panel.bands.items() for outline in _outlines(curve, unit)
    ]
    outlines, colours = [outline for outline, _ in shapes], [colour for _, colour in shapes]
    frame.add_collection(PolyCollection(outlines, facecolors=colours, alpha=0.16, linewidths=0), autolim=False)


def _outlines(curve: Band, unit: int) -> Iterator[np.ndarray]:
    """Of mean ± deviation, one for each stretch where both are known."""
    mean, deviation = unit * curve.mean, unit * curve.deviation
    edges = np.array([mean - deviation, mean + deviation])
    edges = edges.clip(0, 100) if unit > 1 else edges
    lower, upper = (np.column_stack([curve.x, edge]) for edge in edges)
    for stretch in np.ma.clump_unmasked(np.ma.masked_where(~np.isfinite(edges).all(axis=0), curve.x)):
        yield np.concatenate([lower[stretch], upper[stretch][::-1]])


def _plot(frame: Axes, curve: Band, look: dict[str, Any], rank: int, last: float, unit: int, lost: float) -> None:
    """`lost` is the height at which it goes on once it has diverged."""
    x, mean = curve.x, unit * curve.mean
    if curve.ever_after is not None and x[-1] < last:
        onward = np.linspace(x[-1], last, _MARKERS_A_LINE + 1)[1:]
        x, mean = np.r_[x, onward], np.r_[mean, [unit * curve.ever_after] * len(onward)]
    mean = np.where(np.isinf(mean), lost, mean)
    # Staggered markers keep lines that coincide apart, and the first method lies on top.
    stride = max(math.ceil(len(x) / _MARKERS_A_LINE), 1 + (len(x) > 3))
    lone = {"marker": look.get("marker", "_")} if len(x) == 1 else {}
    marked = None if x.dtype.kind == "i" else (rank % stride, stride)  # each f is a result of its own
    frame.plot(x, mean, markevery=marked, zorder=2 + 1 / (2 + rank), **look | lone)


def _scale(frame: Axes, x: str, first: float, last: float) -> None:
    if x == "f":
        frame.set_xlim(first - 0.4, last + 0.4)
        frame.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    elif x not in (ROUND, "simulated_time") and is_wide(first, last):
        frame.set(xscale="log", xlim=(first / 1.2, last * 1.2))
        label_plainly(frame.xaxis)
    else:
        frame.set_xlim(0, 1.02 * last or 1)
        frame.xaxis.set_major_locator(MaxNLocator(5, integer=x == ROUND, steps=[1, 2, 2.5, 5, 10]))
    if x.endswith("_bits"):
        frame.xaxis.set_major_formatter(EngFormatter(sep=""))


def _legend(figure: Figure, labels: list[str], looks: list[dict[str, Any]]) -> None:
    widths = [max(map(cell_len, label.splitlines())) + 7 for label in labels]
    room = figure.get_figwidth() * _LETTERS_AN_INCH * 1.15
    rows = 1 if sum(widths) <= room else math.ceil(len(labels) / max(1, room // max(widths)))
    figure.set_figheight(figure.get_figheight() + 0.22 * rows * max(label.count("\n") + 1 for label in labels) - 0.22)
    handles = [Line2D([], [], **look) for look in looks]
    columns = math.ceil(len(labels) / rows)
    legend = figure.legend(handles, ["-"] * len(labels), loc="outside lower center", ncols=columns, columnspacing=1.4)
    # Set afterwards, as a legend may drop labels that start with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
