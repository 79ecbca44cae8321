"""The report as one HTML page that needs no other file."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from importlib.metadata import version

import jinja2

from monna_sweeps.reporting.analysis.comparison import Comparison, compare
from monna_sweeps.reporting.figures.sections import Gallery
from monna_sweeps.reporting.finding import finding
from monna_sweeps.reporting.guide import guide
from monna_sweeps.reporting.tables.table import Table
from monna_sweeps.search.bisection import Breakdown
from monna_sweeps.search.standing import searched_tally
from monna_sweeps.spec import Sweep
from monna_sweeps.store.outcomes import Outcome


def render(
    sweep: Sweep,
    outcomes: list[Outcome],
    tables: list[Table],
    gallery: Gallery,
    warnings: list[str],
    comparison: Comparison | None = None,
    breakdowns: Sequence[Breakdown] = (),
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
        tally=searched_tally(sweep, outcomes),
        finding=finding(comparison, breakdowns),
        warnings=warnings,
        tables=tables,
        pictures=gallery.sections,
        guide=guide(sweep, comparison, tables),
        version=version("monna-sweeps"),
    )
