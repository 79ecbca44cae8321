"""The report as one HTML page that needs no other file."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from importlib.metadata import version

import jinja2

from monna_sweeps.reporting.analysis.attacks import NOTATION
from monna_sweeps.reporting.analysis.comparison import Comparison, compare
from monna_sweeps.reporting.analysis.coverage import skipped
from monna_sweeps.reporting.figures.drawing import Picture
from monna_sweeps.reporting.figures.sections import Gallery
from monna_sweeps.reporting.finding import finding
from monna_sweeps.reporting.guide import guide
from monna_sweeps.reporting.tables import widths
from monna_sweeps.reporting.tables.table import Table
from monna_sweeps.search.bisection import Breakdown
from monna_sweeps.search.standing import searched_tally
from monna_sweeps.spec import Sweep
from monna_sweeps.store.outcomes import Outcome

# At this scale, a figure's text is 9 pixels high.
_LEAST_PIXELS_AN_INCH = 66


def render(
    sweep: Sweep,
    outcomes: list[Outcome],
    tables: list[Table],
    gallery: Gallery,
    warnings: list[str],
    comparison: Comparison | None = None,
    breakdowns: Sequence[Breakdown] = (),
    widenings: Sequence[str] = (),
) -> str:
    comparison = comparison or compare(sweep, outcomes, None)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("monna_sweeps", "reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return templates.get_template("page.html").render(
        name=sweep.name,
        tally=_tally(sweep, outcomes),
        skipped=skipped(sweep),
        widenings=widenings,
        finding=finding(comparison, breakdowns),
        warnings=warnings,
        tables=tables,
        pictures=gallery.sections,
        guide=guide(sweep, comparison, tables),
        notation=NOTATION,
        version=version("monna-sweeps"),
        pieces=widths.pieces,
        least_ems=widths.least_ems,
        least_pixels=_least_pixels,
        least_widths=sorted({_least_pixels(picture) for each in gallery.sections.values() for picture in each}),
    )


def _tally(sweep: Sweep, outcomes: list[Outcome]) -> str:
    tally, count = searched_tally(sweep, outcomes), sum(bool(cell.skipped) for cell in sweep.cells)
    return f"{tally}; {count} of the grid's {len(sweep.cells)} cells skipped" if count else tally


def _least_pixels(picture: Picture) -> int:
    return int(_LEAST_PIXELS_AN_INCH * picture.inches)
