"""What a trial recorded of its senders: the weight of each over the rounds, and their updates in two dimensions."""

from __future__ import annotations

import math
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
from monna_sweeps.reporting.figures.drawing import (
    ATTACKER_COLOUR,
    GREY,
    HONEST_COLOUR,
    Drawing,
    Look,
    ReadArtifact,
    empty_panels,
    in_brackets,
    set_panel_title,
    wrapped,
)
from monna_sweeps.reporting.tables.table import footnotes

# Weights are in even shares, so a rule that picks one sender gives it k. Only no weight at all is white.
_LIGHTEST, _DARKEST = 1e-300, 2
_BLUES = ListedColormap(matplotlib.colormaps["Blues"](np.linspace(0.25, 1))).with_extremes(under="white", bad="#bdbdbd")
_DOTS: dict[str, Look] = {
    "honest": {"color": HONEST_COLOUR, "marker": "o", "markersize": 2.5, "markeredgewidth": 0, "alpha": 0.55},
    "attacker": {"color": ATTACKER_COLOUR, "marker": "x", "markersize": 3.5, "markeredgewidth": 0.8},
}


def draw_weights(plan: Examples, read: ReadArtifact) -> Drawing:
    figure, frames, notes = _draw_panels(plan, read, "sender_weights", _draw_weights, margin=0.9)
    shades = ScalarMappable(Normalize(_LIGHTEST, _DARKEST), _BLUES)
    figure.colorbar(shades, ax=frames, label="Weight, in even shares", extend="both", aspect=18, pad=0.02)
    where = in_brackets(plan.title)
    caption = f"Each sender's weight over the rounds{where}, as a mean over the receivers that heard it."
    notes.append("White: dropped. Grey: not heard. Attackers lie below the orange line.")
    return Drawing(figure, f"sender weights {plan.title}", caption, notes)


def draw_updates(plan: Examples, read: ReadArtifact) -> Drawing:
    figure, _, notes = _draw_panels(plan, read, "update_pca", _draw_updates, margin=0.2)
    handles = [Line2D([], [], linestyle="", **look) for look in _DOTS.values()]
    figure.legend(handles, list(_DOTS), loc="outside lower center", ncols=2, markerscale=2)
    caption = (
        f"The senders' updates of one class's row of the last layer{in_brackets(plan.title)}, standardised and "
        "projected on two principal components: a point for each sender and sampled round. "
        "After Tolpegin et al. (2020)."
    )
    return Drawing(figure, f"update pca {plan.title}", caption, notes)


def _draw_panels(
    plan: Examples, read: ReadArtifact, artifact: str, draw: Callable[[Axes, dict[str, Any]], None], margin: float
) -> tuple[Figure, list[Axes], list[str]]:
    """Draw each trial's artifact in a panel, and return the figure, its panels and its notes."""
    figure, frames = empty_panels(len(plan.panels), 3.0, 2.6, margin=(margin, 0.5))
    marks = ""
    for frame, (title, outcome) in zip(frames, plan.panels.items(), strict=True):
        mark = DIVERGED if outcome.status == "diverged" else ""
        set_panel_title(frame, title, mark)
        marks += mark
        if stored := read(outcome, artifact):
            draw(frame, stored)
        else:
            frame.text(0.5, 0.5, "not recorded", ha="center", color=GREY)
            frame.set_axis_off()
    if plan.title:
        figure.suptitle(wrapped(plan.title, int(12 * figure.get_figwidth())))
    return figure, frames, footnotes(marks)


def _draw_weights(frame: Axes, stored: dict[str, Any]) -> None:
    """Draw a row for each sender, with the attackers at the bottom."""
    attackers, n = stored["attackers"], len(stored["weights"])
    honest_senders = sorted(set(range(n)) - set(attackers))
    weights = np.array(stored["weights"], dtype=float)[honest_senders + attackers]
    honest, slots = len(honest_senders), weights.shape[1]
    extent = (0, slots * stored["width"], n - 0.5, -0.5)
    frame.imshow(weights, _BLUES, Normalize(_LIGHTEST, _DARKEST), aspect="auto", interpolation="nearest", extent=extent)
    frame.set(xlabel="Round", xlim=(0, stored["rounds"]))
    frame.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    frame.spines[:].set_visible(True)
    # About six senders are numbered, and none so near the attackers that the labels would overlap.
    numbered = range(0, honest - n // 20, math.ceil(honest / 6))
    labels = [str(honest_senders[row]) for row in numbered]
    if not attackers:
        frame.set_yticks(numbered, labels)
        frame.set_ylabel("Sender")
    else:
        frame.axhline(honest - 0.5, color=ATTACKER_COLOUR, linewidth=1.5)
        frame.set_yticks([*numbered, (honest + n - 1) / 2], [*labels, "attackers"])
        frame.get_yticklabels()[-1].set_color(ATTACKER_COLOUR)
        frame.set_ylabel("Sender", labelpad=-24)


def _draw_updates(frame: Axes, stored: dict[str, Any]) -> None:
    x, y, is_attacker = (np.array(stored[name]) for name in ("x", "y", "is_attacker"))
    frame.plot(x[~is_attacker], y[~is_attacker], linestyle="", **_DOTS["honest"])
    frame.plot(x[is_attacker], y[is_attacker], linestyle="", **_DOTS["attacker"])
    first, second = stored["explained"]
    frame.set(xlabel=f"Class {stored['class']}: component 1 ({first:.0%})", ylabel=f"Component 2 ({second:.0%})")
