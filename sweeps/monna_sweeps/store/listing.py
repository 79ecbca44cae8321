"""Making MLflow's list of runs say what `monna results` says."""

from __future__ import annotations

import itertools
from collections import defaultdict

import monna
from monna.config.trial import code_id
from monna_sweeps.spec import PlannedTrial
from monna_sweeps.spec.measure import Measure, mean_of
from monna_sweeps.store import view
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.ledger import Ledger
from monna_sweeps.store.outcomes import Outcome
from monna_sweeps.store.record import CODE_ID, GROUP_MEAN, STATUS, TRIAL_ID, Record
from monna_sweeps.store.run import Run

_LONGEST_NAME = 250
_NAME = "mlflow.runName"


def labels(planned: PlannedTrial) -> dict[str, str]:
    method = {"method": planned.method} if planned.method else {}
    code = {CODE_ID: code_id(planned.trial)} if planned.trial.plugin_files() else {}
    return {_NAME: planned.name[:_LONGEST_NAME], "group": planned.group, **method, **code}


def reconcile(experiment: Experiment, ledger: Ledger, trials: list[PlannedTrial]) -> None:
    """Only the holder of the lease may call this, while none of its trials runs."""
    experiment.renew_view()
    outcomes = [outcome for outcome in map(ledger.outcome, trials) if outcome.record]
    means = _group_means(outcomes) if len(ledger.runs) >= view.RUNS_LOADED else {}
    others = dict(ledger.runs)
    for outcome in outcomes:
        assert outcome.record
        planned, stored = outcome.planned, others.pop(outcome.record.run_id)
        run = Run(experiment.connection, stored)
        state = {STATUS: outcome.status, GROUP_MEAN: means.get(planned.group, ""), TRIAL_ID: planned.id}
        run.tag(labels(planned) | state | {"rounds": str(max(planned.trial.rounds, outcome.round))})
        run.mark_waiting(outcome.status == "pending")
    _set_apart(experiment, list(others.values()), trials)


def _group_means(outcomes: list[Outcome]) -> dict[str, str]:
    """Of the final test score, over all finished seeds."""
    scores = defaultdict(list)
    for outcome in outcomes:
        if (score := outcome.metrics.get(Measure.of(outcome.planned.trial).final)) is not None:
            scores[outcome.planned.group].append(score)
    return {group: f"{mean_of(each):.4g} over {len(each)} seeds" for group, each in scores.items() if each[1:]}


def _set_apart(experiment: Experiment, records: list[Record], trials: list[PlannedTrial]) -> None:
    """Runs of settings that the file had before, which would be averaged with today's of the same `group`."""
    groups, current = {planned.group: planned.trial for planned in trials}, {planned.id for planned in trials}
    taken = {stored.tags.get("group") for stored in records}
    for stored in records:
        trial_id, group = stored.tags[TRIAL_ID], stored.tags.get("group", "")
        if group not in groups or (trial_id not in current and _is_other_seed(trial_id, stored, groups[group])):
            continue
        suffixes = (f" (superseded {number})" for number in itertools.count(1))
        suffix = next(suffix for suffix in suffixes if group + suffix not in taken)
        names = {key: stored.tags[key] for key in (_NAME, "method") if key in stored.tags}
        renamed = {key: name[: _LONGEST_NAME - len(suffix)] + suffix for key, name in names.items()}
        Run(experiment.connection, stored).tag(renamed | {"group": group + suffix})


def _is_other_seed(trial_id: str, stored: Record, trial: monna.Trial) -> bool:
    try:
        return monna.Trial(**trial.settings() | {"seed": int(stored.params.get("seed", 0))}).id == trial_id
    except monna.SettingError:
        return False
