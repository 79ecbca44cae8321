"""`monna forget`: removing runs, with their files."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from monna_sweeps.errors import InputError
from monna_sweeps.reporting.tables.rows import as_table
from monna_sweeps.search.standing import standing_of
from monna_sweeps.spec import Sweep
from monna_sweeps.spec.picking import pick
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.ledger import Ledger
from monna_sweeps.store.location import Location
from monna_sweeps.store.record import TRIAL_ID, Record


def forget(sweep: Sweep, location: Location, trials: Sequence[str], agrees: Callable[[str], bool]) -> int:
    """The runs of those trials or, with none, of all that the file does not name, if the user `agrees` to their table.

    Returns how many there were to remove.
    """
    experiment = Experiment.require(location, sweep.name)
    if experiment.is_copy:
        experiment = Experiment.open(location, sweep.name)
    with experiment.lease.hold():
        standing = standing_of(sweep, Ledger(experiment).outcome)
        if sweep.may_grow and not trials and not all(outcome.is_done for outcome in standing.outcomes):
            raise InputError(
                f"{sweep.file}: its search is unfinished, and may yet need runs that the file does not list. "
                "Finish it first, or name the trials to forget."
            )
        whole = standing.whole()
        wanted, named = {pick(whole, trial).id for trial in trials}, {planned.id for planned in whole.trials}
        runs = [
            stored
            for stored in experiment.trial_runs()
            if (stored.tags[TRIAL_ID] in wanted if trials else stored.tags[TRIAL_ID] not in named)
        ]
        if runs and agrees(as_table(list(map(_described, runs)))):
            for stored in runs:
                experiment.lease.check()
                experiment.remove(stored)
        return len(runs)


def _described(stored: Record) -> dict[str, object]:
    name = stored.tags.get("mlflow.runName")
    return {"trial_id": stored.tags[TRIAL_ID], "state": stored.state.lower(), "round": stored.round, "trial": name}
