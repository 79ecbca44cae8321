"""What the launcher hands to Ray's driver: a job for each trial, what the jobs share, and their data."""

from __future__ import annotations

import pickle
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

import monna
from monna import shipping
from monna.capture import Capture
from monna.usercode.files import Snapshot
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
        trials = [outcome.planned for outcome in unfinished]
        data = load_data(self._sweep, trials, self._data_dir, self._loaded, self._sent)
        self._loaded.clear()
        self._sent |= data.keys()
        with self._sweep.blamed():
            return More([job_for(outcome, self._data_dir) for outcome in unfinished], data)


def job_for(outcome: Outcome, data_dir: Path | None) -> Job:
    planned, trial = outcome.planned, outcome.planned.trial
    tags = {**labels(planned), "rounds": str(trial.rounds)}
    if notes := trial.notes(data_dir):
        tags["monna.notes"] = " ".join(notes)
    sources = trial.sources()
    return Job(
        trial_id=planned.id,
        name=tags["mlflow.runName"],
        packed=shipping.packed(trial),
        tags=tags,
        data_key=trial.data_key,
        plugins=sorted({name for source in sources for name in source.files()}),
        is_new=outcome.record is None,
        covered=frozenset(source.digest for source in sources),
        files=frozenset((snapshot.digest, snapshot.path.name) for snapshot in _files_of(trial)),
    )


def shared_for(sweep: Sweep, experiment: Experiment) -> Shared:
    reaching = shared_to_reach(experiment.connection.location, experiment.artifact_uri, sweep)
    return replace(reaching, experiment_id=experiment.id, checkpoint=sweep.checkpoint.model_dump())


def shared_to_reach(location: Location, artifact_uri: str | None, sweep: Sweep | None) -> Shared:
    """Enough for a worker to start, and to reach the store."""
    variables = environment.variables(artifact_uri)
    plugins, parcel = (sweep.plugins, sweep.parcel) if sweep else ({}, shipping.Parcel.of(Capture(Path.cwd()), []))
    certificates = environment.certificates(variables)
    return Shared(location, "", {}, plugins, variables, pickle.dumps(parcel), str(Path.cwd()), certificates)


def load_data(
    sweep: Sweep, trials: list[PlannedTrial], data_dir: Path | None, loaded: dict, sent: Collection[str] = ()
) -> dict[str, dict]:
    """Each data set and file once, here, so that no worker needs this machine's disk or races another to download."""
    data = dict(loaded)
    with sweep.blamed():
        for trial in (planned.trial for planned in trials):
            if (key := trial.data_key) not in data and key not in sent:
                data[key] = trial.load_data(data_dir).arrays()
            for snapshot in _files_of(trial):
                if snapshot.digest not in data and snapshot.digest not in sent:
                    # As arrays, which the workers of one machine share.
                    contents = snapshot.contents().items()
                    data[snapshot.digest] = {name: np.frombuffer(content, np.uint8) for name, content in contents}
    return data


def _files_of(trial: monna.Trial) -> list[Snapshot]:
    """But for the data set's, whose arrays are sent instead."""
    others = [choice for choice in trial.components() if choice is not trial.dataset]
    return [snapshot for choice in others if choice.pinned for snapshot in choice.pinned.files.values()]
