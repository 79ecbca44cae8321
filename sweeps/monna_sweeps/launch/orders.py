"""What the launcher hands to Ray's driver: a job for each trial, what the jobs share, and their data."""

from __future__ import annotations

import pickle
from dataclasses import replace
from pathlib import Path

from monna_sweeps.launch import environment
from monna_sweeps.launch.messages import Job, More, Shared
from monna_sweeps.spec import PlannedTrial, Sweep
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.listing import labels
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import Outcome


class Supplies:
    """Jobs, with the data that the driver does not have yet."""

    def __init__(self, sweep: Sweep, data_dir: Path | None, loaded: dict[str, dict]) -> None:
        self._sweep, self._data_dir, self._loaded = sweep, data_dir, loaded
        self._sent: set[str] = set()

    def for_unfinished(self, outcomes: list[Outcome]) -> More:
        unfinished = [outcome for outcome in outcomes if not outcome.is_done]
        lacking = [outcome.planned for outcome in unfinished if outcome.planned.trial.data_key not in self._sent]
        data = load_data(self._sweep, lacking, self._data_dir, self._loaded)
        self._loaded.clear()
        self._sent |= data.keys()
        return More([job_for(outcome, self._data_dir) for outcome in unfinished], data)


def job_for(outcome: Outcome, data_dir: Path | None) -> Job:
    planned, trial = outcome.planned, outcome.planned.trial
    tags = {**labels(planned), "rounds": str(trial.rounds)}
    if notes := trial.notes(data_dir):
        tags["monna.notes"] = " ".join(notes)
    sources = [choice.entry.source for choice in trial.components() if choice.entry.source]
    plugins = sorted({name for source in sources for name in source.files()})
    name = tags["mlflow.runName"]
    return Job(planned.id, name, trial.settings(), tags, trial.data_key, plugins, is_new=outcome.record is None)


def shared_for(sweep: Sweep, experiment: Experiment) -> Shared:
    reaching = shared_to_reach(experiment.connection.location, experiment.artifact_uri, sweep)
    return replace(reaching, experiment_id=experiment.id, checkpoint=sweep.checkpoint.model_dump())


def shared_to_reach(location: Location, artifact_uri: str | None, sweep: Sweep | None) -> Shared:
    """Enough for a worker to start, and to reach the store."""
    variables = environment.variables(artifact_uri)
    plugins, sources = (sweep.plugins, sweep.sources) if sweep else ({}, [])
    certificates = environment.certificates(variables)
    return Shared(location, "", {}, plugins, variables, pickle.dumps(sources), str(Path.cwd()), certificates)


def load_data(sweep: Sweep, trials: list[PlannedTrial], data_dir: Path | None, loaded: dict) -> dict[str, dict]:
    """Each data set once, here, so that no worker needs the files or races another to download them."""
    arrays = dict(loaded)
    with sweep.blamed():
        for planned in trials:
            if planned.trial.data_key not in arrays:
                arrays[planned.trial.data_key] = planned.trial.load_data(data_dir).arrays()
    return arrays
