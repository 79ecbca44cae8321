"""Taking over the trials that the store has finished for another sweep, or before a plug-in's comments changed."""

from __future__ import annotations

from collections import Counter, defaultdict

from monna.config.trial import code_id
from monna_sweeps.store.copying import copy_finished
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.outcomes import Outcome, outcome_of
from monna_sweeps.store.record import CODE_ID, COPIED_FROM, TRIAL_ID, Record
from monna_sweeps.store.run import Run


def take_over(experiment: Experiment, outcomes: list[Outcome]) -> Counter[str]:
    """Copies them into the experiment, whose lease must be held. Returns how many came from each sweep, by its name."""
    every = {each.id: each for each in [experiment, *Experiment.all(experiment.connection.location)]}
    others = [each for each in every if each != experiment.id]
    twins: dict[str, list[tuple[Outcome, Record]]] = defaultdict(list)
    for outcome in filter(_is_untrained, outcomes):
        planned = outcome.planned
        found = experiment.finished_in(others, TRIAL_ID, planned.id) if others else []
        if planned.trial.plugin_files():
            found += experiment.finished_in(list(every), CODE_ID, code_id(planned.trial))
        if twin := next((pair for pair in found if _is_the_same(outcome_of(planned, pair[1]))), None):
            twins[twin[0]].append((outcome, twin[1]))
    for source_id, pairs in twins.items():
        histories = every[source_id].histories(stored for _, stored in pairs)
        for outcome, stored in pairs:
            planned, is_new = outcome.planned, outcome.record is None
            run = Run.open(experiment.connection, experiment.id, planned.id, planned.name[:250], is_new=is_new)
            copy_finished(every[source_id], stored, histories[stored.run_id], run, planned)
    return Counter({every[source_id].name: len(pairs) for source_id, pairs in twins.items()})


def _is_untrained(outcome: Outcome) -> bool:
    """Or its copy was cut short. Rounds trained here are never mixed with another machine's."""
    stored = outcome.record
    return stored is None or (stored.state != "FINISHED" and bool(stored.tags.get(COPIED_FROM)))


def _is_the_same(twin: Outcome) -> bool:
    """As training would give today."""
    return twin.is_done and not twin.is_past_rounds and not twin.predates
