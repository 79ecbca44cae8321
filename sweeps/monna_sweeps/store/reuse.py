"""What a launch builds on: a trial's own current run, or a copy of one that another sweep has finished."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from monna_sweeps.spec import Plan, PlannedTrial
from monna_sweeps.store import view
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.ledger import Ledger
from monna_sweeps.store.listing import labels
from monna_sweeps.store.outcomes import Outcome, outcome_of
from monna_sweeps.store.record import COPIED_FROM, REPLACED, SWEEP_FILES, TRIAL_ID, Point, Record
from monna_sweeps.store.run import ERROR_FILE, Run
from monna_sweeps.store.signature import Signature

_OWN_TAGS = (view.METHOD, REPLACED, SWEEP_FILES)
"""They tell of a run's part in its own experiment."""


def hand_over(experiment: Experiment, ledger: Ledger, planned: PlannedTrial) -> None:
    """Leave an unfinished trial's current run, if it has one, as the only one that a worker finds by its id."""
    outcome = ledger.outcome(planned)
    if outcome.is_done:
        return
    runs = ledger.runs_of(planned)
    for stored in runs:
        if outcome.record and stored.run_id == outcome.record.run_id:
            reason = ""
        elif names := ledger.predates(stored, planned):
            reason = f"predates {' '.join(names)}"
        else:
            reason = "its trial has another run"
        Run(experiment.connection, stored).tag({TRIAL_ID: planned.id, REPLACED: reason})
    if runs:
        ledger.refresh(planned.id)


class Twins:
    """The finished runs of the store's other sweeps. Only the holder of the experiment's lease may have this."""

    def __init__(self, experiment: Experiment, plan: Plan, signature: Signature) -> None:
        self._experiment, self._plan, self._signature = experiment, plan, signature

    def take_over(self, outcomes: list[Outcome]) -> Counter[str]:
        """Copy a twin for each untrained trial that has one. Returns how many came from each sweep, by its name."""
        copied = Counter[str]()
        for outcome in filter(_is_untrained, outcomes):
            if twin := self._twin_of(outcome.planned):
                source, stored = twin
                self._copy(source, stored, outcome)
                copied[source.name] += 1
        return copied

    @cached_property
    def _others(self) -> list[tuple[Experiment, Ledger]]:
        experiments = Experiment.all(self._experiment.connection.location)
        return [(each, Ledger(each, self._plan)) for each in experiments if each.id != self._experiment.id]

    def _twin_of(self, planned: PlannedTrial) -> tuple[Experiment, Record] | None:
        """A run that is as training would make it today."""
        for source, ledger in self._others:
            for trial_id in sorted({stored.tags[TRIAL_ID] for stored in ledger.runs_of(planned)}):
                # Read again, since that sweep may have gone on while this one ran.
                for stored in source.trial_runs(trial_id):
                    twin = outcome_of(planned, stored)
                    if twin.is_done and not twin.is_past_rounds and not ledger.predates(stored, planned):
                        return source, stored
        return None

    def _copy(self, source: Experiment, stored: Record, outcome: Outcome) -> None:
        planned, target = outcome.planned, self._experiment
        run = Run.open(target.connection, target.id, planned.id, planned.name[:250], is_new=outcome.record is None)
        copy_finished(source, stored, source.history(stored), run, planned)
        run.tag(self._signature.as_maker)


def copy_finished(
    source: Experiment,
    stored: Record,
    points: Iterable[Point],
    target: Run,
    planned: PlannedTrial,
    *,
    skipped: tuple[str, ...] = (),
) -> None:
    """With all files but those in the `skipped` folders. A copy that was cut short is completed by the next."""
    tags = {key: value for key, value in stored.tags.items() if not (key in _OWN_TAGS or key.startswith("mlflow."))}
    target.begin(stored.params, tags | labels(planned) | {TRIAL_ID: planned.id, COPIED_FROM: stored.run_id})
    for point in points:
        if point.round <= stored.round:
            target.log(point.round, {point.metric: point.value})
    # Metrics first, as in training: the rounds before a checkpoint are never trained again.
    target.flush(stored.round)
    files = source.files(stored)
    for name in files.names():
        # An error is of a later attempt, to which the trial had been raised.
        is_of_this_end = name.startswith("plugins/") or not (stored.has_later_files or name == ERROR_FILE)
        if is_of_this_end and name.partition("/")[0] not in skipped:
            target.files.write(name, files.read(name))
    target.finish(stored.round, stored.ending)


def _is_untrained(outcome: Outcome) -> bool:
    """Or its copy was cut short. Rounds trained here are never mixed with another machine's."""
    stored = outcome.record
    return stored is None or (stored.state != "FINISHED" and bool(stored.tags.get(COPIED_FROM)))
