"""The report as one HTML page that needs no other file."""

from __future__ import annotations

import base64
from importlib.metadata import version
from typing import Any

import jinja2

from monna_sweeps.reporting.figures.sections import Gallery
from monna_sweeps.reporting.tables.table import Table
from monna_sweeps.spec import Sweep
from monna_sweeps.store.outcomes import Outcome, tally


def render(sweep: Sweep, outcomes: list[Outcome], tables: list[Table], gallery: Gallery, warnings: list[str]) -> str:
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
        tally=tally(outcomes),
        warnings=warnings,
        tables=tables,
        pictures=gallery.sections,
        shared=_shared(sweep),
        version=version("monna-sweeps"),
    )


def _shared(sweep: Sweep) -> dict[str, Any]:
    first, *rest = (planned.trial.flat() for planned in sweep.trials)
    return {key: value for key, value in first.items() if value is not None and all(f.get(key) == value for f in rest)}
