"""What a launch builds on: a trial's own current run, or a copy of one that another sweep has finished."""

from __future__ import annotations

from collections import Counter, defaultdict

from monna.trial import code_id
from monna_sweeps.spec import PlannedTrial
from monna_sweeps.store.copying import copy_finished
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.ledger import Ledger
from monna_sweeps.store.outcomes import Outcome, corrections_after, outcome_of
from monna_sweeps.store.record import CODE_ID, COPIED_FROM, REPLACED, TRIAL_ID, Record
from monna_sweeps.store.run import Run
from monna_sweeps.store.signature import Signature


def hand_over(experiment: Experiment, ledger: Ledger, planned: PlannedTrial) -> None:
    """Leave an unfinished trial's current run, if it has one, as the only one that a worker finds by its id."""
    outcome = ledger.outcome(planned)
    if outcome.is_done:
        return
    runs = ledger.runs_of(planned)
    for stored in runs:
        if outcome.record and stored.run_id == outcome.record.run_id:
            reason = ""
        elif names := corrections_after(stored, planned):
            reason = f"predates {' '.join(names)}"
        else:
            reason = "its trial has another run"
        Run(experiment.connection, stored).tag({TRIAL_ID: planned.id, REPLACED: reason})
    if runs:
        ledger.refresh(planned.id)


def take_over(experiment: Experiment, outcomes: list[Outcome], signature: Signature) -> Counter[str]:
    """Copies them into the experiment, whose lease must be held. Returns how many came from each sweep, by its name."""
    others = {each.id: each for each in Experiment.all(experiment.connection.location) if each.id != experiment.id}
    if not others:
        return Counter()
    twins: dict[str, list[tuple[Outcome, Record]]] = defaultdict(list)
    for outcome in filter(_is_untrained, outcomes):
        planned = outcome.planned
        found = experiment.finished_in(list(others), TRIAL_ID, planned.id)
        if planned.trial.plugin_files():
            found += experiment.finished_in(list(others), CODE_ID, code_id(planned.trial))
        if twin := next((pair for pair in found if _is_the_same(outcome_of(planned, pair[1]))), None):
            twins[twin[0]].append((outcome, twin[1]))
    for source_id, pairs in twins.items():
        histories = others[source_id].histories(stored for _, stored in pairs)
        for outcome, stored in pairs:
            planned, is_new = outcome.planned, outcome.record is None
            run = Run.open(experiment.connection, experiment.id, planned.id, planned.name[:250], is_new=is_new)
            copy_finished(others[source_id], stored, histories[stored.run_id], run, planned)
            run.tag(signature.as_maker)
    return Counter({others[source_id].name: len(pairs) for source_id, pairs in twins.items()})


def _is_untrained(outcome: Outcome) -> bool:
    """Or its copy was cut short. Rounds trained here are never mixed with another machine's."""
    stored = outcome.record
    return stored is None or (stored.state != "FINISHED" and bool(stored.tags.get(COPIED_FROM)))


def _is_the_same(twin: Outcome) -> bool:
    """As training would give today."""
    return twin.is_done and not twin.is_past_rounds
