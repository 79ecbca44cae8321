"""`monna forget`: removing runs, with their files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from monna_sweeps.errors import InputError
from monna_sweeps.reporting.tables.rows import as_table
from monna_sweeps.search.standing import listing_of, standing_of
from monna_sweeps.spec import Plan, Sweep
from monna_sweeps.spec.picking import pick
from monna_sweeps.store import view
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.ledger import Ledger
from monna_sweeps.store.location import Location
from monna_sweeps.store.record import TRIAL_ID, Record
from monna_sweeps.store.signature import Signature


@dataclass(frozen=True)
class Forgotten:
    removed: int
    kept: int
    """Since another file or a script may need them, or an earlier release made them."""


def forget(
    sweep: Sweep, location: Location, trials: Sequence[str], agrees: Callable[[str], bool], *, everyones: bool = False
) -> Forgotten:
    """The runs of those trials or, with none, those that the file no longer uses, if the user `agrees` to their table.

    Without `everyones`, the runs that may not be this file's to remove are kept.
    """
    experiment = Experiment.require(location, sweep.name)
    if experiment.is_copy:
        experiment = Experiment.open(location, sweep.name)
    with experiment.lease.hold():
        ledger, signature = Ledger(experiment, sweep), Signature.of(sweep.file, location)
        standing = standing_of(sweep, ledger.outcome)
        if trials:
            asked = _named(standing.whole(), ledger, trials)
            own = [stored for stored in asked if not signature.shares(stored)]
        elif sweep.may_grow and not all(outcome.is_done for outcome in standing.outcomes):
            raise InputError(
                f"{sweep.file}: its search is unfinished, and may yet need runs that the file does not list. "
                "Finish it first, or name the trials to forget."
            )
        else:
            asked, duplicates = _unused(standing.whole(), ledger), _duplicates(standing.whole(), ledger)
            own = [stored for stored in asked if signature.owns(stored) or stored.run_id in duplicates]
        runs = asked if everyones else own
        if runs and agrees(as_table(list(map(_described, runs)))):
            for stored in runs:
                experiment.lease.check()
                experiment.remove(stored)
            if trials:
                experiment.mark_interrupted()
                listing_of(sweep, Ledger(experiment, sweep)).write(experiment)
        return Forgotten(len(runs), len(asked) - len(runs))


def _named(plan: Plan, ledger: Ledger, trials: Sequence[str]) -> list[Record]:
    """A whole trial id may also be one that the file no longer has."""
    runs: dict[str, Record] = {}
    for wanted in trials:
        if any(planned.id == wanted for planned in plan.trials):
            found = []
        else:
            found = [stored for stored in ledger.runs.values() if stored.tags[TRIAL_ID] == wanted]
        runs |= {stored.run_id: stored for stored in found or ledger.runs_of(pick(plan, wanted))}
    return list(runs.values())


def _unused(plan: Plan, ledger: Ledger) -> list[Record]:
    used = {outcome.record.run_id for outcome in map(ledger.outcome, plan.trials) if outcome.record}
    return [stored for stored in ledger.runs.values() if stored.run_id not in used]


def _duplicates(plan: Plan, ledger: Ledger) -> set[str]:
    """The runs that hold what their trial's current run holds, so that no file loses by their removal."""
    return {
        stored.run_id
        for outcome in map(ledger.outcome, plan.trials)
        if outcome.record
        for stored in ledger.runs_of(outcome.planned)
        if stored.progress == outcome.record.progress and not ledger.predates(stored, outcome.planned)
    }


def _described(stored: Record) -> dict[str, object]:
    name = stored.tags.get(view.NAME)
    return {"trial_id": stored.tags[TRIAL_ID], "state": stored.state.lower(), "round": stored.round, "trial": name}
