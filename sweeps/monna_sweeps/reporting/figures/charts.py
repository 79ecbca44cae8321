"""Drawing a chart: lines with their bands of one standard deviation."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from rich.cells import cell_len

from monna_sweeps.reporting.analysis.bands import ROUND, Band
from monna_sweeps.reporting.analysis.scores import MARKS
from monna_sweeps.reporting.figures.curves import Chart, Kind, Panel
from monna_sweeps.reporting.figures.drawing import (
    REFERENCE_LOOK,
    Drawing,
    Look,
    empty_panels,
    in_brackets,
    is_wide,
    label_plainly,
    starts_a_row,
    wrapped,
)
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
# The vertical axis ends at this multiple of the typical line's highest value.
_MOST_RISE = 1e3
# The strip of diverged lines adds this share to the vertical axis.
_STRIP_SHARE = 0.2


@dataclass(frozen=True)
class _Scale:
    """The ranges that all panels of a chart share."""

    first: float
    last: float
    low: float
    high: float
    infinity: float | None
    """The mean of the lines that have diverged, if any has. They go on in a strip past that end of the axis."""

    def strip(self, share: float) -> float:
        """Return the height at this share of the way through the strip, from its inner edge outwards."""
        assert self.infinity is not None
        far, near = (self.low, self.high) if self.infinity > 0 else (self.high, self.low)
        reach = 1 + share * _STRIP_SHARE
        return far * (near / far) ** reach if is_wide(self.low, self.high) else far + reach * (near - far)


def draw(chart: Chart, looks: dict[str, Look]) -> Drawing:
    kind, is_alone = chart.kind, len(chart.panels) == 1
    titles = [wrapped(panel.title, 56 if is_alone else 28) for panel in chart.panels]
    title_inches = max(len(line) for title in titles for line in title.split("\n")) / _TITLE_LETTERS_AN_INCH
    size = (4.8, 3.0) if is_alone else (max(2.6, title_inches), 2.5)
    figure, frames = empty_panels(len(titles), *size, margin=(0.5, 0.7))
    scale = _scale(chart)

    marks: dict[str, str] = defaultdict(str)
    for frame, panel, title in zip(frames, chart.panels, titles, strict=True):
        frame.set_title(title)
        for line, band in panel.bands.items():
            _draw_band(frame, kind, band, looks[line])
            _draw_line(frame, kind, band, scale, line, looks)
            marks[line] += band.marks
        _draw_theory(frame, panel, looks)
        _draw_y_axis(frame, kind, scale)
        _draw_x_axis(frame, kind, scale)

    lines = [line for line in looks if line in marks]
    labels = [wrapped(line, 48) + "".join(mark for mark in MARKS if mark in marks[line]) for line in lines]
    _draw_legend(figure, labels, [looks[line] for line in lines])
    if chart.title:
        figure.suptitle(wrapped(chart.title, int(figure.get_figwidth() * _LETTERS_AN_INCH)))
    subject = f"{kind.y_label} against {kind.x.replace('_', ' ')}{in_brackets(chart.title)}"
    caption = f"{subject}: mean ± standard deviation over seeds."
    notes = footnotes("".join(marks.values())) + _notes_on_absences(chart) + _notes_on_theory(chart.panels[0])
    return Drawing(figure, f"{kind.y} by {kind.x} {chart.title}", caption, notes)


def _scale(chart: Chart) -> _Scale:
    bands = [band for panel in chart.panels for band in panel.bands.values()]
    first, last = min(band.x[0] for band in bands), max(band.x[-1] for band in bands)
    # The axis reaches out to a bound of theory, unless that would squeeze the results into less than half of it.
    theory = [f for panel in chart.panels for f in (*panel.bounds.values(), panel.limit) if f is not None]
    last = max([last, *(f for f in theory if f <= 2 * last)])
    low, high = _range_in_percent(bands) if chart.kind.is_share else _range_of_means(bands)
    infinity = next((mean for band in bands for mean in band.mean if math.isinf(mean)), None)
    return _Scale(first, last, low, high, infinity)


def _range_in_percent(bands: list[Band]) -> tuple[float, float]:
    """Return the whole tens of percent that hold every band, with a little air."""
    edges = np.concatenate([band.mean + side * np.nan_to_num(band.deviation) for band in bands for side in (-1, 1)])
    edges = edges[np.isfinite(edges)] if np.isfinite(edges).any() else np.array([0, 1])
    low = 10 * np.clip(np.floor(10 * edges.min()), 0, 9)
    high = np.clip(10 * np.ceil(10 * edges.max()), low + 10, 100)
    air = (high - low) / 50
    return low - air, high + air


def _range_of_means(bands: list[Band]) -> tuple[float, float]:
    """Return the range of the means, with a little air. A line on its way to infinity leaves the picture."""
    finite = [band.mean[np.isfinite(band.mean)] for band in bands]
    means = [each for each in finite if len(each)] or [np.array([0, 1])]
    low, high = min(each.min() for each in means), max(each.max() for each in means)
    if low > 0:
        high = min(high, _MOST_RISE * np.median([each.max() for each in means]))
    if is_wide(low, high):
        air = max(1.3, (high / low) ** 0.04)
        return low / air, high * air
    air = (high - low) / 20 or 1
    if low > 0:
        return max(low - air, low / 2), high + air
    return low - air, high + air


def _draw_band(frame: Axes, kind: Kind, band: Band, look: Look) -> None:
    """Shade the mean ± the deviation. matplotlib leaves a gap where either is unknown."""
    edges = np.array([band.mean - band.deviation, band.mean + band.deviation])
    lower, upper = (100 * edges).clip(0, 100) if kind.is_share else edges
    frame.fill_between(band.x, lower, upper, color=look["color"], alpha=0.16, linewidth=0)


def _draw_line(frame: Axes, kind: Kind, band: Band, scale: _Scale, line: str, looks: dict[str, Look]) -> None:
    x, y = band.x, 100 * band.mean if kind.is_share else band.mean
    look, rank = looks[line], list(looks).index(line)
    if band.ever_after is not None and x[-1] < scale.last:
        onward = np.linspace(x[-1], scale.last, _MARKERS_A_LINE + 1)[1:]
        x, y = np.append(x, onward), np.append(y, np.full_like(onward, band.ever_after))
    if scale.infinity is not None:
        # Each line has a height of its own in the strip, so that none hides another.
        y = np.where(np.isinf(y), scale.strip((rank + 1) / (len(looks) + 1)), y)
    if len(x) == 1:
        look = {"marker": "_"} | look  # or a reference's lone point would not show
    if kind.x != "f" and len(x) > 3:
        # Staggered markers keep lines apart that coincide. Against f, each point is a result and has a marker.
        stride = max(2, math.ceil(len(x) / _MARKERS_A_LINE))
        look = look | {"markevery": (rank % stride, stride)}
    frame.plot(x, y, zorder=2 + 1 / (2 + rank), **look)  # the first method lies on top


def _draw_theory(frame: Axes, panel: Panel, looks: dict[str, Look]) -> None:
    for line, f in panel.bounds.items():
        frame.axvline(f, linewidth=1.3, zorder=1, color=looks[line]["color"], linestyle=":")
    if panel.limit is not None:
        frame.axvline(panel.limit, linewidth=1.3, zorder=1, **REFERENCE_LOOK)


def _draw_y_axis(frame: Axes, kind: Kind, scale: _Scale) -> None:
    if is_wide(scale.low, scale.high):
        frame.set_yscale("log")
        label_plainly(frame.yaxis)
    frame.set_ylim(scale.low, scale.high)
    if scale.infinity is not None:
        _draw_strip(frame, scale)
    frame.grid(axis="y")
    if starts_a_row(frame):
        frame.set_ylabel(f"{kind.y_label} (%)" if kind.is_share else kind.y_label)
    else:
        frame.tick_params(which="both", labelleft=False)


def _draw_strip(frame: Axes, scale: _Scale) -> None:
    inner, middle, outer = map(scale.strip, (0, 0.5, 1))
    ticks = [tick for tick in frame.get_yticks() if scale.low <= tick <= scale.high]
    frame.set_yticks([*ticks, middle], [*(f"{tick:g}" for tick in ticks), "diverged"])
    frame.set_yticks([], minor=True)
    frame.axhspan(inner, outer, color="#f6e3e0", linewidth=0, zorder=1.5)
    frame.set_ylim(min(scale.low, outer), max(scale.high, outer))


def _draw_x_axis(frame: Axes, kind: Kind, scale: _Scale) -> None:
    frame.set_xlabel(_X_LABELS[kind.x])
    if kind.x == "f":
        frame.set_xlim(scale.first - 0.4, scale.last + 0.4)
        frame.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    elif kind.x not in (ROUND, "simulated_time") and is_wide(scale.first, scale.last):
        frame.set(xscale="log", xlim=(scale.first / 1.2, scale.last * 1.2))
        label_plainly(frame.xaxis)
    else:
        frame.set_xlim(0, 1.02 * scale.last or 1)
        frame.xaxis.set_major_locator(MaxNLocator(5, integer=kind.x == ROUND, steps=[1, 2, 2.5, 5, 10]))
    if kind.x.endswith("_bits"):
        frame.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_legend(figure: Figure, labels: list[str], looks: list[Look]) -> None:
    """Put the legend under the panels, in as few rows as fit, and make the figure higher for them."""
    widths = [max(map(cell_len, label.splitlines())) + 7 for label in labels]
    room = figure.get_figwidth() * _LETTERS_AN_INCH * 1.15
    rows = 1 if sum(widths) <= room else math.ceil(len(labels) / max(1, room // max(widths)))
    lines_of_text = rows * max(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.22 * (lines_of_text - 1))
    handles = [Line2D([], [], **look) for look in looks]
    columns = math.ceil(len(labels) / rows)
    legend = figure.legend(handles, ["-" for _ in labels], loc="outside lower center", ncols=columns, columnspacing=1.4)
    # The labels are set afterwards, since a legend may drop those that start with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def _notes_on_absences(chart: Chart) -> list[str]:
    titles = defaultdict(list)
    for panel in chart.panels:
        for absence in panel.absent:
            titles[absence].append(panel.title)
    return [
        absence if len(where) == len(chart.panels) else f"{absence} ({'; '.join(where)})"
        for absence, where in titles.items()
    ]


def _notes_on_theory(panel: Panel) -> list[str]:
    notes = []
    if panel.bounds:
        covered = "; ".join(f"{line} {f}" for line, f in panel.bounds.items())
        notes.append(f"Dotted: the largest f that theory covers ({covered}).")
    if panel.limit is not None:
        notes.append(f"Dashed: past f = {panel.limit}, no rule is safe on all graphs of this connectivity.")
    return notes
