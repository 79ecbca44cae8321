"""The report as one HTML page that needs no other file."""

from __future__ import annotations

import base64
from importlib.metadata import version

import jinja2

from monna_sweeps.reporting.analysis.comparison import Comparison
from monna_sweeps.reporting.analysis.coverage import skipped
from monna_sweeps.reporting.figures.drawing import Picture
from monna_sweeps.reporting.figures.gallery import Gallery
from monna_sweeps.reporting.finding import finding
from monna_sweeps.reporting.guide import guide
from monna_sweeps.reporting.tables import widths
from monna_sweeps.reporting.tables.table import Table
from monna_sweeps.search.standing import Standing, searched_tally
from monna_sweeps.spec.attack_texts import NOTATION

# At this scale, a figure's text is 9 pixels high.
_LEAST_PIXELS_AN_INCH = 66


def render(
    standing: Standing,
    comparison: Comparison,
    tables: list[Table],
    gallery: Gallery,
    warnings: list[str],
    widenings: list[str],
) -> str:
    """Fill in page.html. The template escapes every value, so a user's label stays text."""
    plan = standing.plan
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("monna_sweeps", "reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return templates.get_template("page.html").render(
        name=plan.name,
        tally=_tally(standing),
        skipped=skipped(plan),
        widenings=widenings,
        finding=finding(comparison, standing.breakdowns),
        warnings=warnings,
        tables=tables,
        pictures=gallery.sections,
        guide=guide(plan, comparison, tables),
        notation=NOTATION,
        version=version("monna-sweeps"),
        pieces=widths.pieces,
        least_ems=widths.least_ems,
        least_pixels=_least_pixels,
        least_widths=sorted({_least_pixels(picture) for picture in gallery.pictures}),
    )


def _tally(standing: Standing) -> str:
    cells = standing.plan.cells
    tally = searched_tally(standing.plan, standing.outcomes)
    if count := sum(1 for cell in cells if cell.skipped):
        tally += f"; {count} of the grid's {len(cells)} cells skipped"
    return tally


def _least_pixels(picture: Picture) -> int:
    """Return the width below which the picture scrolls, and shrinks no further."""
    return int(_LEAST_PIXELS_AN_INCH * picture.inches)
