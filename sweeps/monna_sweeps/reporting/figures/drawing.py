"""The look that all figures share, and their files."""

from __future__ import annotations

import io
import itertools
import math
import os
import pickle
import re
import textwrap
import warnings
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import NullFormatter
from matplotlib.transforms import Bbox
from PIL import Image

from monna_sweeps.reporting.figures import fonts, matplotlib_internals
from monna_sweeps.store.outcomes import Outcome

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers repeat the distinction for print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^DvPX*"
_DASHES = ("-", "-.", ":")
LOST = "#000000"
"""Of what diverged, on a colour scale whose worst end is dark."""
HONEST, ATTACKER = _COLOURS[:2]
REFERENCE = {"color": "#555555", "linestyle": (0, (4, 2))}

_STYLE = {
    "text.parse_math": False,  # a label's $ is a dollar
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.family": fonts.FAMILIES,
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
_USUAL_TICKS = 7
_UNBROKEN = "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}"

Artifacts = Callable[[Outcome, str], Any]
"""Gives what a trial has stored under a name, or None."""


@dataclass(frozen=True)
class Picture:
    name: str
    """The stem of its files."""
    caption: str
    png: bytes
    pdf: bytes
    inches: float
    lacking: str = ""
    """The letters that it shows as boxes."""


def styled() -> AbstractContextManager[None]:
    """Figures are drawn within this, so that a user's own matplotlib settings neither change them nor are changed."""
    fonts.install()
    return matplotlib.style.context(_STYLE, after_reset=True)


def looks(labels: list[str]) -> dict[str, dict[str, Any]]:
    styles = zip(
        itertools.cycle(_COLOURS), itertools.cycle(_MARKERS), itertools.cycle(d for d in _DASHES for _ in _COLOURS)
    )
    return {
        label: {"color": colour, "marker": marker, "linestyle": dashes}
        for label, (colour, marker, dashes) in zip(labels, styles, strict=False)
    }


def panels(count: int, width: float, height: float, margin: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """At most four a row, each of that size in inches. `margin` is the room for what they share."""
    rows = math.ceil(count / 4)
    columns = math.ceil(count / rows)
    _, pickled = _blank(rows, columns, count)
    figure = pickle.loads(pickled)
    figure.set_size_inches(columns * width + margin[0], rows * height + margin[1])
    return figure, figure.axes


@cache
def _blank(rows: int, columns: int, count: int) -> tuple[Figure, bytes]:
    """Empty panels with their ticks, which are six times as quick to unpickle as to make.

    The original must live on: a copy's transforms know each other by its ids, which no new object may take.
    """
    with styled():
        figure = Figure(layout="constrained")
        for index in range(count):
            frame = figure.add_subplot(rows, columns, index + 1)
            frame.xaxis.get_major_ticks(_USUAL_TICKS)
            frame.yaxis.get_major_ticks(_USUAL_TICKS)
    return figure, pickle.dumps(figure)


def wrapped(text: str, width: int) -> str:
    """A setting stays on one line with its value."""
    return textwrap.fill(text.replace(" = ", _UNBROKEN), width, break_on_hyphens=False).replace(_UNBROKEN, " = ")


def label_plainly(axis: Axis) -> None:
    """A logarithmic axis' own labels are TeX, which is not parsed here."""
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def finished(figure: Figure, name: str, caption: str, notes: list[str]) -> Picture:
    if notes:
        # Outside the layout, and taken in by the bounding box.
        text = "\n".join(wrapped(note, int(16 * figure.get_figwidth())) for note in notes)
        figure.text(0.01, -0.01, text, va="top", fontsize=8, color="#555555")
    canvas, png, pdf = FigureCanvasAgg(figure), io.BytesIO(), io.BytesIO()
    lacking = _fit_fonts(figure)
    with matplotlib_internals.measuring_once(), warnings.catch_warnings():
        # The report names those letters once.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        box = _laid_out(figure)
        figure.savefig(pdf, format="pdf", bbox_inches=box, metadata={"CreationDate": None})
        # Only for the pixels that this leaves on the canvas.
        figure.savefig(os.devnull, format="rgba", dpi=_DOTS_PER_INCH, bbox_inches=box)
    # Without alpha and by run lengths, it takes about half the time.
    pixels = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    pixels.save(png, "png", dpi=(_DOTS_PER_INCH, _DOTS_PER_INCH), compress_type=zlib.Z_RLE)
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:100].strip("-")
    return Picture(stem, caption, png.getvalue(), pdf.getvalue(), box.width, lacking)


def _fit_fonts(figure: Figure) -> str:
    """Returns the letters that no font has."""
    texts = figure.findobj(Text)
    families, lacking = fonts.covering("".join(text.get_text() for text in texts))
    if families != fonts.FAMILIES:
        for text in texts:
            text.set_fontfamily(families)
    return lacking


def _laid_out(figure: Figure) -> Bbox:
    """Returns the box around all of it, in inches."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    # With any engine left, even the one called "none", each saving would draw the figure twice.
    figure.set_layout_engine(None)
    for legend in figure.legends:  # or it would follow the bounding box down onto the notes
        legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
    return figure.get_tightbbox().padded(0.06)


def is_wide(low: float, high: float) -> bool:
    """Whether the range reads better on a logarithmic scale."""
    return 0 < 20 * low < high
