"""Taking over the trials that another sweep of the same store has finished."""

from __future__ import annotations

from collections import Counter, defaultdict

from monna_sweeps.store.copying import copy_finished
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.outcomes import Outcome, outcome_of
from monna_sweeps.store.record import COPIED_FROM, Record
from monna_sweeps.store.run import Run


def take_over(experiment: Experiment, outcomes: list[Outcome]) -> Counter[str]:
    """Copies them into the experiment, whose lease must be held. Returns how many came from each sweep, by its name."""
    others = {other.id: other for other in Experiment.all(experiment.connection.location) if other.id != experiment.id}
    twins: dict[str, list[tuple[Outcome, Record]]] = defaultdict(list)
    for outcome in filter(_is_untrained, outcomes if others else []):
        found = experiment.finished_in(list(others), outcome.planned.id)
        if twin := next((pair for pair in found if _is_the_same(outcome_of(outcome.planned, pair[1]))), None):
            twins[twin[0]].append((outcome, twin[1]))
    for source_id, pairs in twins.items():
        histories = others[source_id].histories(stored for _, stored in pairs)
        for outcome, stored in pairs:
            planned, is_new = outcome.planned, outcome.record is None
            run = Run.open(experiment.connection, experiment.id, planned.id, planned.name[:250], is_new=is_new)
            copy_finished(others[source_id], stored, histories[stored.run_id], run)
    return Counter({others[source_id].name: len(pairs) for source_id, pairs in twins.items()})


def _is_untrained(outcome: Outcome) -> bool:
    """Or its copy was cut short. Rounds trained here are never mixed with another machine's."""
    stored = outcome.record
    return stored is None or (stored.state != "FINISHED" and bool(stored.tags.get(COPIED_FROM)))


def _is_the_same(twin: Outcome) -> bool:
    """As training would give today."""
    return twin.is_done and not twin.is_past_rounds and not twin.predates
