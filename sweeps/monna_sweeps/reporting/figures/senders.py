"""What a trial recorded of its senders: the weight of each over the rounds, and their updates in two dimensions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from monna_sweeps.reporting.analysis.scores import DIVERGED
from monna_sweeps.reporting.analysis.senders import Examples
from monna_sweeps.reporting.figures.drawing import ATTACKER, HONEST, Artifacts, Picture, finished, panels, wrapped
from monna_sweeps.reporting.tables.table import footnotes

# In even shares. A rule that picks one sender gives it k.
_DARKEST = 2
# Only no weight at all is white.
_SHADES = ListedColormap(matplotlib.colormaps["Blues"](np.linspace(0.25, 1))).with_extremes(
    under="white", bad="#bdbdbd"
)
_LEAST = 1e-300
_DOTS: dict[str, dict[str, Any]] = {
    "honest": {"color": HONEST, "marker": "o", "markersize": 2.5, "markeredgewidth": 0, "alpha": 0.55},
    "attacker": {"color": ATTACKER, "marker": "x", "markersize": 3.5, "markeredgewidth": 0.8},
}


def draw_weights(plan: Examples, read: Artifacts) -> Picture:
    figure, frames, notes = _panels(plan, read, "sender_weights", 0.9, _weights)
    shades = ScalarMappable(Normalize(_LEAST, _DARKEST), _SHADES)
    figure.colorbar(shades, ax=frames, label="Weight, in even shares", extend="both", aspect=18, pad=0.02)
    caption = f"Each sender's weight over the rounds{_where(plan)}, as a mean over the receivers that heard it."
    notes.append("White: dropped. Grey: not heard. Attackers lie below the orange line.")
    return finished(figure, f"sender weights {plan.title}", caption, notes)


def draw_updates(plan: Examples, read: Artifacts) -> Picture:
    figure, _, notes = _panels(plan, read, "update_pca", 0.2, _updates)
    handles = [Line2D([], [], linestyle="", **look) for look in _DOTS.values()]
    figure.legend(handles, list(_DOTS), loc="outside lower center", ncols=2, markerscale=2)
    caption = (
        f"The senders' updates of one class's row of the last layer{_where(plan)}, standardised and projected on two "
        "principal components: a point for each sender and sampled round. After Tolpegin et al. (2020)."
    )
    return finished(figure, f"update pca {plan.title}", caption, notes)


def _panels(
    plan: Examples, read: Artifacts, artifact: str, margin: float, draw: Callable[[Axes, dict[str, Any]], None]
) -> tuple[Figure, list[Axes], list[str]]:
    figure, frames = panels(len(plan.panels), 3.0, 2.6, margin=(margin, 0.5))
    marks = ""
    for frame, (title, outcome) in zip(frames, plan.panels.items(), strict=True):
        marks += (mark := DIVERGED * (outcome.status == "diverged"))
        stored = read(outcome, artifact)
        title_lines = "\n".join(wrapped(line, 32) for line in title.splitlines())
        # Without a height, a title is slowly checked against the numbers of its axes.
        frame.set_title(title_lines + mark, size=10, y=None if stored else 1)
        if stored:
            draw(frame, stored)
        else:
            frame.text(0.5, 0.5, "not recorded", ha="center", color="#555555")
            frame.set_axis_off()
    if plan.title:
        figure.suptitle(wrapped(plan.title, int(12 * figure.get_figwidth())))
    return figure, frames, footnotes(marks)


def _weights(frame: Axes, stored: dict[str, Any]) -> None:
    weights = np.array(stored["weights"], dtype=float)
    (n, slots), honest = weights.shape, len(weights) - len(stored["attackers"])
    extent = (0, slots * stored["width"], n - 0.5, -0.5)
    frame.imshow(weights, _SHADES, Normalize(_LEAST, _DARKEST), aspect="auto", interpolation="nearest", extent=extent)
    frame.set(xlabel="Round", xlim=(0, stored["rounds"]))
    frame.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    ticks: dict[float, str] = {at: str(at) for at in range(0, honest - n // 20, -(-honest // 6))}
    if honest < n:
        frame.axhline(honest - 0.5, color=ATTACKER, linewidth=1.5)
        ticks[(honest + n - 1) / 2] = "attackers"
    frame.set_yticks(list(ticks), list(ticks.values()))
    frame.get_yticklabels()[-1].set_color(ATTACKER if honest < n else "black")
    frame.set_ylabel("Sender", labelpad=-24 if honest < n else 4)
    frame.spines[:].set_visible(True)


def _updates(frame: Axes, stored: dict[str, Any]) -> None:
    x, y, is_attacker = (np.array(stored[name]) for name in ("x", "y", "is_attacker"))
    for look, is_shown in zip(_DOTS.values(), (~is_attacker, is_attacker), strict=True):
        frame.plot(x[is_shown], y[is_shown], linestyle="", **look)
    first, second = stored["explained"]
    frame.set(xlabel=f"Class {stored['class']}: component 1 ({first:.0%})", ylabel=f"Component 2 ({second:.0%})")


def _where(plan: Examples) -> str:
    return f" ({plan.title})" if plan.title else ""
