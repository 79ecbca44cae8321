"""Getting sweeps ready for MLflow's UI."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from monna_sweeps import spec
from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.search.standing import standing_of
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.ledger import Ledger
from monna_sweeps.store.listing import reconcile
from monna_sweeps.store.location import Location
from monna_sweeps.store.record import GROUP_MEAN
from monna_sweeps.store.view import RUNS_LOADED

ADVICE = (
    "To keep the columns when you reload, press `Override saved view` once. A group's row averages only the runs that "
    f"are loaded, {RUNS_LOADED} at first: the column `{GROUP_MEAN}` is of all seeds."
)


def ready(location: Location, file: Path | None, overrides: Sequence[str]) -> list[Experiment]:
    """The file's experiment, or all, with no run that says Running after its launcher has died."""
    location.check_whole()
    if location.is_missing:
        raise InputError(f"There is no store at {location}. Run a sweep first, or name its folder with --store.")
    sweep = spec.load(file, overrides) if file else None
    experiments = [Experiment.require(location, sweep.name)] if sweep else Experiment.all(location)
    for experiment in experiments:
        # A store that is read-only, or whose sweep has just been launched, is shown as it is.
        with suppress(ServiceError):
            if not experiment.lease.is_held() and (sweep or experiment.running()):
                with experiment.lease.hold():
                    experiment.mark_interrupted()
                    if sweep:
                        ledger = Ledger(experiment)
                        reconcile(experiment, ledger, standing_of(sweep, ledger.outcome).whole().trials)
    return experiments
