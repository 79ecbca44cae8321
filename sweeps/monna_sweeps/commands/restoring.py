"""`monna_sweeps.load`: a trial's simulation, from its checkpoint in the store."""

from __future__ import annotations

from pathlib import Path

import monna
from monna_sweeps.errors import InputError
from monna_sweeps.spec import PlannedTrial, Sweep
from monna_sweeps.store.checkpoint import NewerFormat, latest_state
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.ledger import Ledger
from monna_sweeps.store.location import Location


def simulation(
    sweep: Sweep, planned: PlannedTrial, location: Location, device: str, data_dir: Path | None
) -> monna.Simulation:
    """A trial that is done as it ended, and any other at its latest checkpoint."""
    experiment = Experiment.find(location, sweep.name)
    ledger = Ledger(experiment, sweep)
    outcome = ledger.outcome(planned)
    if outcome.predates:
        raise InputError(f"The run of `{planned.name}` predates the correction `{outcome.predates[0]}`. Run the sweep.")
    if not (experiment and outcome.record):
        raise InputError(f"The store at {location} has no run of `{planned.name}`. Run the sweep, or name its store.")
    stored = ledger.runs[outcome.record.run_id]
    try:
        state = latest_state(experiment.files(stored), outcome.round if outcome.status == "finished" else None)
    except NewerFormat as error:
        raise InputError(str(error)) from None
    if state is None and stored.round > outcome.round:
        raise InputError(
            f"The run of `{planned.name}` went on to round {stored.round}, and no longer has its models of round "
            f"{outcome.round}. Set `rounds` to {stored.round} to load the later ones, or train it in another store."
        )
    if state is None:
        raise InputError(f"The run of `{planned.name}` has no checkpoint, as after `keep: none` or in an export.")
    with sweep.blamed():
        loaded = monna.Simulation(sweep.trial(planned), device, data_dir=data_dir)
    loaded.load_state_dict(state)
    return loaded
