"""Where a sweep stands: its search replayed on what the store holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from monna_sweeps.search.bisection import Breakdown
from monna_sweeps.search.course import Course
from monna_sweeps.spec import PlannedTrial, Sweep
from monna_sweeps.store.ledger import Ledger
from monna_sweeps.store.listing import Listing
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import Outcome, tally


@dataclass(frozen=True)
class Standing:
    listed: Sweep
    sweep: Sweep
    """As the search has made it."""
    outcomes: list[Outcome]
    """Of its trials."""
    breakdowns: list[Breakdown]
    least: int
    most: int
    """How many trials it needs in all."""

    def whole(self) -> Sweep:
        """With every trial that the file lists or the search has considered."""
        added = [replace(cell, is_ruled_out=False) for cell in self.sweep.cells]
        return self.listed.with_cells(self.listed.cells + added)


def read_standing(sweep: Sweep, location: Location) -> Standing:
    """It changes nothing, and needs no store."""
    return standing_of(sweep, Ledger.read(location, sweep.name).outcome)


def standing_of(sweep: Sweep, outcome_of: Callable[[PlannedTrial], Outcome]) -> Standing:
    course, seen = Course(sweep), set[str]()
    while sweep.search and (fresh := [planned for planned in course.needed() if planned.id not in seen]):
        for outcome in map(outcome_of, fresh):
            seen.add(outcome.planned.id)
            if (outcome.is_done or outcome.status == "failed") and not outcome.is_past_rounds:
                course.note(outcome)
    searched = course.sweep()
    return Standing(sweep, searched, list(map(outcome_of, searched.trials)), course.breakdowns(), *course.size())


def listing_of(sweep: Sweep, ledger: Ledger) -> Listing:
    standing = standing_of(sweep, ledger.outcome)
    return Listing(ledger, standing.sweep.trials, standing.whole().trials)


def searched_tally(sweep: Sweep, outcomes: list[Outcome]) -> str:
    ruled_out = {cell.trial_id for cell in sweep.cells if cell.is_ruled_out} - {each.planned.id for each in outcomes}
    return f"{tally(outcomes)}; the search ruled out {len(ruled_out)} more" if ruled_out else tally(outcomes)
