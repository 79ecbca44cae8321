"""A sweep's rows and trials, read without changing its store."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from monna_sweeps.errors import InputError
from monna_sweeps.reporting.analysis.comparison import compare
from monna_sweeps.search.standing import Standing, read_standing
from monna_sweeps.spec import Plan, PlannedTrial
from monna_sweeps.spec.picking import pick
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import each_history, flat_rows


def rows(standing: Standing) -> list[dict[str, Any]]:
    """One for each trial. `chosen` says whether a report shows it, and is None where the sweep can have no report."""
    plan, outcomes = standing.plan, standing.outcomes
    try:
        chosen = {outcome.planned.id for outcome in compare(plan, outcomes, None).shown} if outcomes else set()
    except InputError:
        return [row | {"chosen": None} for row in flat_rows(outcomes)]
    return [row | {"chosen": row["trial_id"] in chosen} for row in flat_rows(outcomes)]


def points(standing: Standing, location: Location) -> Iterator[dict[str, Any]]:
    """One row for each trial, round and metric."""
    for trial_id, history in each_history(standing.plan, location, standing.outcomes):
        yield from ({"trial_id": trial_id, **point._asdict()} for point in history)


def picked(plan: Plan, location: Location, wanted: str) -> PlannedTrial:
    """The store is read only where a search may have added trials."""
    return pick(read_standing(plan, location).whole() if plan.may_grow else plan, wanted)
