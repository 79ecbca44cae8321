"""What a sweep's experiment holds, and which of its runs is each trial's. Every command decides that here."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from monna.trial import code_id
from monna_sweeps.spec import PlannedTrial, Sweep
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import Outcome, outcome_of
from monna_sweeps.store.record import CODE_ID, TRIAL_ID, Point, Record


class Ledger:
    def __init__(self, experiment: Experiment | None, *, is_live: bool = False) -> None:
        self._experiment, self._is_live = experiment, is_live
        self.runs: dict[str, Record] = {}
        """By run id."""
        self._tagged: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._enter(experiment.trial_runs() if experiment else [])

    @classmethod
    def read(cls, location: Location, name: str) -> Ledger:
        experiment = Experiment.find(location, name)
        return cls(experiment, is_live=experiment is not None and experiment.lease.is_held())

    def runs_of(self, planned: PlannedTrial) -> list[Record]:
        """Those too that were made before the comments or the layout of its plug-ins changed."""
        run_ids = self._tagged[TRIAL_ID, planned.id]
        if planned.trial.plugin_files():
            run_ids = run_ids | self._tagged[CODE_ID, code_id(planned.trial)]
        return [self.runs[run_id] for run_id in sorted(run_ids)]

    def outcome(self, planned: PlannedTrial) -> Outcome:
        """Of its current run: the one that has its result, or else the one that got furthest."""
        candidates = [self._outcome_in(planned, stored) for stored in self.runs_of(planned)]
        return max(candidates, key=_precedence, default=outcome_of(planned, None))

    def refresh(self, trial_id: str) -> None:
        if self._experiment:
            self._enter(self._experiment.trial_runs(trial_id))

    def _enter(self, records: list[Record]) -> None:
        for stored in records:
            self.runs[stored.run_id] = stored
            for tag in {TRIAL_ID, CODE_ID} & stored.tags.keys():
                self._tagged[tag, stored.tags[tag]].add(stored.run_id)

    def _outcome_in(self, planned: PlannedTrial, stored: Record) -> Outcome:
        """A run that once ended at today's `rounds`, and has gone further since, is as it was then."""
        outcome = outcome_of(planned, stored, is_live=self._is_live)
        if outcome.is_past_rounds:
            points = self._histories.get(stored.run_id, [])
            if earlier := stored.as_it_ended(planned.trial.rounds, points):
                return replace(outcome, status="finished", record=earlier)
        return outcome

    @cached_property
    def _histories(self) -> dict[str, list[Point]]:
        return self._experiment.histories(self.runs.values()) if self._experiment else {}


def _precedence(outcome: Outcome) -> tuple[object, ...]:
    if outcome.record is None:
        return (False,)
    stored = outcome.record
    return (
        True,
        not outcome.is_past_rounds,
        outcome.is_done,
        stored.progress,
        not stored.has_later_files,
        stored.tags[TRIAL_ID] == outcome.planned.id,
        stored.run_id,
    )


def read_outcomes(sweep: Sweep, location: Location) -> list[Outcome]:
    """One outcome for each trial that the file lists, in its order. It changes nothing, and needs no store."""
    return list(map(Ledger.read(location, sweep.name).outcome, sweep.trials))
