"""The look that all figures share, and how a figure is saved."""

from __future__ import annotations

import io
import itertools
import math
import re
import textwrap
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.ticker import NullFormatter
from matplotlib.transforms import Bbox

from monna_sweeps.reporting.figures import fonts
from monna_sweeps.spec.measure import Measure
from monna_sweeps.store.outcomes import Outcome

Look = dict[str, Any]
"""A line's colour, marker and dashes, as matplotlib's keyword arguments."""
ReadArtifact = Callable[[Outcome, str], Any]
"""A function that returns what a trial has stored under a name, or None."""

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers repeat the distinction for print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^DvPX*"
_DASHES = ("-", "-.", ":")
HONEST_COLOUR, ATTACKER_COLOUR = _COLOURS[:2]
DIVERGED_COLOUR = "#000000"
GREY = "#555555"
REFERENCE_LOOK: Look = {"color": GREY, "linestyle": (0, (4, 2))}

_STYLE = {
    "text.parse_math": False,  # a label's $ is a dollar
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.family": [fonts.FAMILY],
    "font.size": 10,
    "axes.titlesize": 11,
    "figure.titlesize": 11,
    "figure.labelsize": 10,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "figure.constrained_layout.w_pad": 0.08,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
}
_DOTS_PER_INCH = 200
_PANELS_A_ROW = 4
_UNBROKEN = "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}"


@dataclass(frozen=True)
class Drawing:
    """A matplotlib figure with its words, before it is saved."""

    figure: Figure
    name: str
    caption: str
    notes: list[str]
    """The lines of small print that go under it."""


@dataclass(frozen=True)
class Picture:
    """A saved figure."""

    name: str
    """The stem of its files."""
    caption: str
    png: bytes
    pdf: bytes
    inches: float
    """Its width."""
    lacking: str
    """The letters that it shows as boxes, since no font has them."""


def styled() -> AbstractContextManager[None]:
    """Draw and save figures within this, so that a user's matplotlib settings neither change them nor are changed."""
    return matplotlib.style.context(_STYLE, after_reset=True)


def looks(labels: list[str]) -> dict[str, Look]:
    """Give each line a look of its own. The dashes change when the colours run out."""
    each_colour_once = (dashes for dashes in _DASHES for _ in _COLOURS)
    styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS), itertools.cycle(each_colour_once))
    return {
        label: {"color": colour, "marker": marker, "linestyle": dashes}
        for label, (colour, marker, dashes) in zip(labels, styles, strict=False)
    }


def colour_scale(measure: Measure) -> Colormap:
    """Return colours that are dark at the worst scores, and light grey where there is no score."""
    return matplotlib.colormaps["viridis_r" if measure.lower_is_better else "viridis"].with_extremes(bad="#e6e6e6")


def empty_panels(count: int, width: float, height: float, margin: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """Make a figure of panels that each have this size in inches. `margin` is the room for what they share."""
    rows = math.ceil(count / _PANELS_A_ROW)
    columns = math.ceil(count / rows)
    figure = Figure(figsize=(columns * width + margin[0], rows * height + margin[1]), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def starts_a_row(frame: Axes) -> bool:
    place = frame.get_subplotspec()
    return place is None or place.is_first_col()


def wrapped(text: str, width: int) -> str:
    """Break text into lines of this many letters. A setting stays on one line with its value."""
    return textwrap.fill(text.replace(" = ", _UNBROKEN), width, break_on_hyphens=False).replace(_UNBROKEN, " = ")


def set_panel_title(frame: Axes, title: str, marks: str) -> None:
    """Title the panel of one trial. Its method and its seed each start a line."""
    frame.set_title("\n".join(wrapped(line, 32) for line in title.splitlines()) + marks, size=10)


def in_brackets(title: str) -> str:
    """Return a figure's title as its caption mentions it, if it has one."""
    return f" ({title})" if title else ""


def is_wide(low: float, high: float) -> bool:
    """Say whether the range reads better on a logarithmic scale."""
    return 0 < 20 * low < high


def label_plainly(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers. Its own labels are TeX, which is not parsed here."""
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def saved(drawing: Drawing) -> Picture:
    """Save the drawing as PNG and PDF. Neither holds a date, so the same store gives the same bytes."""
    figure, png, pdf = drawing.figure, io.BytesIO(), io.BytesIO()
    if drawing.notes:
        # They lie outside the layout, and the bounding box takes them in.
        text = "\n".join(wrapped(note, int(16 * figure.get_figwidth())) for note in drawing.notes)
        figure.text(0.01, -0.01, text, va="top", fontsize=8, color=GREY)
    lacking = _choose_fonts(figure)
    with warnings.catch_warnings():
        # The report names those letters once.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        box = _lay_out(figure)
        figure.savefig(pdf, format="pdf", bbox_inches=box, metadata={"CreationDate": None})
        figure.savefig(png, format="png", bbox_inches=box, dpi=_DOTS_PER_INCH)
    stem = re.sub(r"[^a-z0-9]+", "-", drawing.name.lower())[:100].strip("-")
    return Picture(stem, drawing.caption, png.getvalue(), pdf.getvalue(), box.width, lacking)


def _choose_fonts(figure: Figure) -> str:
    """Give the figure's texts the fonts that they need, and return the letters that no font has."""
    texts = figure.findobj(Text)
    families, lacking = fonts.covering("".join(text.get_text() for text in texts))
    for text in texts:
        text.set_fontfamily(families)
    return lacking


def _lay_out(figure: Figure) -> Bbox:
    """Place the figure's parts once for both files, and return the box around them in inches."""
    FigureCanvasAgg(figure)  # which measures the texts
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    for legend in figure.legends:  # or it would follow the bounding box down onto the notes
        legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
    return figure.get_tightbbox().padded(0.06)
