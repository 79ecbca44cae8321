"""What the launcher hands to Ray's driver: a job for each trial, what the jobs share, and their data."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import monna
from monna import shipping
from monna.capture import Capture
from monna.usercode.files import PinnedPath
from monna_sweeps.launch import environment
from monna_sweeps.launch.messages import Job, Shared
from monna_sweeps.spec import PlannedTrial, Sweep
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.listing import labels
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import Outcome


class Supplies:
    """Makes the jobs of one launch, and loads their data.

    Each data set and file is loaded once, here, so that no worker needs this machine's disk or races another to
    download. It then travels with the first job that needs it.
    """

    def __init__(self, sweep: Sweep, data_dir: Path | None) -> None:
        self._sweep, self._data_dir = sweep, data_dir
        self._sizes: dict[str, int] = {}
        self._unsent: dict[str, dict[str, Any]] = {}

    @property
    def data_bytes(self) -> int:
        """Of all that has been loaded."""
        return sum(self._sizes.values())

    def load(self, trials: Iterable[PlannedTrial]) -> None:
        with self._sweep.blamed():
            for trial in map(self._sweep.trial, trials):
                if trial.data_key not in self._sizes:
                    self._keep(trial.data_key, trial.load_data(self._data_dir).arrays())
                for snapshot in _files_of(trial):
                    if snapshot.digest not in self._sizes:
                        # As arrays, which the workers of one machine share.
                        contents = snapshot.contents().items()
                        self._keep(snapshot.digest, {name: np.frombuffer(data, np.uint8) for name, data in contents})

    def job_for(self, outcome: Outcome) -> Job:
        self.load([outcome.planned])
        with self._sweep.blamed():
            job = job_for(self._sweep, outcome, self._data_dir)
        return replace(job, arrays={key: self._unsent.pop(key) for key in job.keys if key in self._unsent})

    def most_memory(self, trials: Iterable[PlannedTrial]) -> int:
        """The bytes that the largest of these trials needs."""
        with self._sweep.blamed():
            return max(trial.footprint(self._data_dir).memory_bytes for trial in map(self._sweep.trial, trials))

    def _keep(self, key: str, arrays: dict[str, Any]) -> None:
        self._unsent[key] = arrays
        self._sizes[key] = sum(getattr(array, "nbytes", 0) for array in arrays.values())


def job_for(sweep: Sweep, outcome: Outcome, data_dir: Path | None) -> Job:
    planned, trial = outcome.planned, sweep.trial(outcome.planned)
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


def shared_to_reach(location: Location, artifact_uri: str, sweep: Sweep | None) -> Shared:
    """Enough for a worker to start, and to reach the store."""
    variables = environment.for_workers(artifact_uri)
    return Shared(
        location,
        artifact_uri,
        plugins=sweep.plugins if sweep else {},
        parcel=pickle.dumps(sweep.parcel if sweep else shipping.Parcel.of(Capture(Path.cwd()), [])),
        folder=str(Path.cwd()),
        environment=variables,
        certificates=environment.certificates(variables),
    )


def _files_of(trial: monna.Trial) -> list[PinnedPath]:
    """The files that its options name, except the data set's, whose arrays are sent instead."""
    others = [choice for choice in trial.components() if choice is not trial.dataset]
    return [snapshot for choice in others if choice.pinned for snapshot in choice.pinned.files.values()]
