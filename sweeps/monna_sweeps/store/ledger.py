"""What a sweep's experiment holds, looked up one trial at a time."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from monna_sweeps.spec import PlannedTrial, Sweep
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import Outcome, outcome_of
from monna_sweeps.store.record import Point


class Ledger:
    def __init__(self, experiment: Experiment | None, *, is_live: bool = False) -> None:
        self._experiment, self._is_live = experiment, is_live
        self.records = experiment.records() if experiment else {}

    @classmethod
    def read(cls, location: Location, name: str) -> Ledger:
        experiment = Experiment.find(location, name)
        return cls(experiment, is_live=experiment is not None and experiment.lease.is_held())

    def outcome(self, planned: PlannedTrial) -> Outcome:
        """A trial that once ended at today's `rounds`, and has gone further since, is as it was then."""
        outcome = outcome_of(planned, self.records.get(planned.id), is_live=self._is_live)
        if outcome.record and outcome.is_past_rounds:
            points = self._histories.get(outcome.record.run_id, [])
            if earlier := outcome.record.as_it_ended(planned.trial.rounds, points):
                return replace(outcome, status="finished", record=earlier)
        return outcome

    def refresh(self, trial_id: str) -> None:
        if self._experiment and (stored := self._experiment.record(trial_id)):
            self.records[trial_id] = stored

    @cached_property
    def _histories(self) -> dict[str, list[Point]]:
        return self._experiment.histories(self.records.values()) if self._experiment else {}


def read_outcomes(sweep: Sweep, location: Location) -> list[Outcome]:
    """One outcome for each trial that the file lists, in its order. It changes nothing, and needs no store."""
    return list(map(Ledger.read(location, sweep.name).outcome, sweep.trials))
