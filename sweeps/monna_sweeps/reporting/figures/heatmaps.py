"""Heat maps of the worst case over the settings, and of recall over the classes."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

import matplotlib
import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Rectangle

from monna_sweeps.reporting.analysis.backdoors import backdoored
from monna_sweeps.reporting.analysis.comparison import Comparison
from monna_sweeps.reporting.analysis.scores import DIVERGED, Score
from monna_sweeps.reporting.figures.drawing import LOST, Picture, finished, is_wide, label_plainly, panels, wrapped
from monna_sweeps.reporting.tables.table import Table, footnotes
from monna_sweeps.spec.axes import described
from monna_sweeps.spec.measure import ACCURACY, Measure

_MOST_NUMBERED_CELLS = 300
_MOST_TICKS = 40
_RECALL_ROWS = 20


@dataclass(frozen=True)
class Heatmap:
    name: str
    title: str
    quantity: str
    x_label: str
    y_label: str
    xs: list[str]
    ys: list[str]
    panels: dict[str, list[list[Score]]]
    """By title, a list for each y."""
    measure: Measure = ACCURACY
    notes: list[str] = field(default_factory=list)


def worst_cases(comparison: Comparison) -> list[Heatmap]:
    """A panel for each method over two settings, and a figure for each value of the others."""
    axes = comparison.axes
    if not axes.settings or not comparison.shown:
        return []
    count, measure = len(comparison.attacks), comparison.measure
    word = f"net test {measure.word}" if backdoored(comparison) else f"test {measure.word}"
    quantity = f"Worst {word} over {count} attacks" if count > 1 else word[0].upper() + word[1:]
    x, *others = sorted(axes.settings, key=lambda axis: (axis != "f", not axis.startswith("partition")))
    y, others = (others[0], others[1:]) if others else ("", [])
    scores: dict[str, dict[tuple[str, str, str], Score]] = defaultdict(dict)
    notes: dict[str, list[str]] = defaultdict(list)
    for row in comparison.rows:
        at = dict(zip(axes.settings, row.setting, strict=True))
        place = (row.method, at[y], at[x]) if y else ("", row.method, at[x])
        title = described(others, tuple(at[axis] for axis in others))
        scores[title][place] = comparison.worst_case(row)[1]
        notes[title] += comparison.fewer_attacks(row)
    xs, ys, titles = axes.values(x), axes.values(y) if y else comparison.methods, comparison.methods if y else [""]

    def filled(found: dict[tuple[str, str, str], Score]) -> dict[str, list[list[Score]]]:
        return {each: [[found.get((each, down, across), Score()) for across in xs] for down in ys] for each in titles}

    return [
        Heatmap(f"worst case {title}", title, quantity, x, y, xs, ys, filled(found), measure, notes[title])
        for title, found in scores.items()
    ]


def recalls(table: Table) -> list[Heatmap]:
    keys = table.numeric.index(True)
    classes = [index for index, title in enumerate(table.header) if index >= keys and title.startswith("class ")]
    rows = [row for row in table.rows if (score := row[keys].score) and (score.seeds or score.lacks)]
    varied = [index for index in range(keys) if len({row[index].text for row in rows}) > 1] or [keys - 1]

    def word(title: str, text: str) -> str:
        return text if title in ("method", "attack") else f"{title} = {text}"

    ys = [", ".join(word(table.header[index], row[index].text) for index in varied) for row in rows]
    scores = [[row[index].score or Score() for index in classes] for row in rows]
    fixed = [index for index in range(keys) if index not in varied]
    title = ", ".join(word(table.header[index], rows[0][index].text) for index in fixed)
    xs = [str(label) for label in range(len(classes))]
    parts = [slice(at, at + _RECALL_ROWS) for at in range(0, len(rows), _RECALL_ROWS)]
    return [Heatmap("recall", title, "Recall", "class", "", xs, ys[part], {"": scores[part]}) for part in parts]


def draw(heatmap: Heatmap) -> Picture:
    xs, ys = [wrapped(x, 22) for x in heatmap.xs], [wrapped(y, 44) for y in heatmap.ys]
    longest_x, longest_y = (max(len(line) for label in labels for line in label.splitlines()) for labels in (xs, ys))
    is_numbered = len(xs) * len(ys) <= _MOST_NUMBERED_CELLS
    width = max(2.0, len(xs) * max(0.74, 0.08 * longest_x)) if is_numbered else min(9, 2 + 0.1 * len(xs))
    height = max(1.0, len(ys) * (0.26 + 0.14 * max(y.count("\n") + 1 for y in ys))) if is_numbered else 6
    figure, frames = panels(len(heatmap.panels), width, height + 0.8, margin=(1.4 + 0.07 * longest_y, 0.3))
    measure, unit = heatmap.measure, 100 if heatmap.measure.is_share else 1
    colours = matplotlib.colormaps["viridis_r" if measure.lower_is_better else "viridis"].with_extremes(bad="#e6e6e6")
    low, high = (0, 100) if measure.is_share else _span(heatmap)
    norm = (LogNorm if is_wide(low, high) else Normalize)(low, high)
    across, down = (1 if is_numbered else math.ceil(len(labels) / _MOST_TICKS) for labels in (xs, ys))

    for frame, (title, scores) in zip(frames, heatmap.panels.items(), strict=True):
        means = np.array([[math.nan if score.mean is None else unit * score.mean for score in line] for line in scores])
        shades = np.where(np.isfinite(means), means.clip(low, high), math.nan)
        mesh = frame.pcolormesh(shades, cmap=colours, norm=norm, edgecolors="white", linewidth=is_numbered * 1)
        frame.invert_yaxis()
        frame.set_title(wrapped(title, int(11 * width)), y=1)
        frame.set_xlabel(heatmap.x_label)
        frame.set_xticks([at + 0.5 for at in range(len(xs))][::across], xs[::across], rotation=90 * (not is_numbered))
        frame.set_yticks([], [])
        if frame.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            frame.set_yticks([at + 0.5 for at in range(len(ys))][::down], ys[::down])
            frame.set_ylabel(heatmap.y_label)
        frame.tick_params(length=0)
        frame.spines[:].set_visible(False)
        for y, line in enumerate(scores):
            for x, score in enumerate(line):
                if score.is_lost:
                    frame.add_patch(Rectangle((x, y), 1, 1, facecolor=LOST, edgecolor="white", linewidth=is_numbered))
                if text := _cell_text(score, measure) if is_numbered else score.marks.replace(DIVERGED, ""):
                    shade = float(norm(shades[y, x])) if math.isfinite(shades[y, x]) else math.nan
                    is_dark = score.is_lost or (1 - shade if measure.lower_is_better else shade) < 0.55
                    ink = "white" if is_dark else "black"
                    frame.text(x + 0.5, y + 0.5, text, ha="center", va="center", color=ink, size=9, in_layout=False)

    quantity = wrapped(f"{heatmap.quantity} (%)" if measure.is_share else heatmap.quantity, 20)
    bar = figure.colorbar(mesh, ax=frames, label=quantity, aspect=14, pad=0.02)
    if is_wide(low, high):
        label_plainly(bar.ax.yaxis)
    if heatmap.title:
        figure.suptitle(wrapped(heatmap.title, 60))
    where = f" ({heatmap.title})" if heatmap.title else ""
    over = " and ".join(filter(None, [heatmap.x_label, heatmap.y_label]))
    cells = [score for scores in heatmap.panels.values() for line in scores for score in line]
    notes = footnotes("".join(score.marks for score in cells).replace(DIVERGED, ""))
    if any(score.is_lost for score in cells):
        notes.append("Black: diverged, which is worse than any score.")
    caption = f"{heatmap.quantity} by {over}{where}: the mean over seeds."
    return finished(figure, heatmap.name, caption, notes + heatmap.notes)


def _cell_text(score: Score, measure: Measure) -> str:
    if score.mean is None:
        return score.absence.replace(" ", "\n") + score.marks
    if score.is_lost:
        return "diverged" + score.marks.replace(DIVERGED, "")
    return (f"{100 * score.mean:.1f}" if measure.is_share else f"{score.mean:.3g}") + score.marks


def _span(heatmap: Heatmap) -> tuple[float, float]:
    scores = (score for panel in heatmap.panels.values() for line in panel for score in line)
    means = [score.mean for score in scores if score.mean is not None and math.isfinite(score.mean)] or [0.0]
    low, high = min(means), max(means)
    return low, high if high > low else low + 1
