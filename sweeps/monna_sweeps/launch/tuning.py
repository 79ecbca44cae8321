"""In Ray's driver: a fresh Tune experiment, whose trials are the jobs that the launcher sends."""

from __future__ import annotations

import os
import pickle
import queue
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from monna_sweeps.errors import ServiceError
from monna_sweeps.launch import ray_internals
from monna_sweeps.launch.messages import STOP_SECONDS, Allocation, Job, Shared, Update
from monna_sweeps.launch.worker import Worker

MAX_DEATHS = 3
"""How often in a row a trial's process may die without the trial getting further."""

Tell = Callable[[Update | ServiceError], None]


def run(
    shared: Shared, allocation: Allocation, jobs: queue.Queue[Job], tell: Tell, wants_stop: threading.Event
) -> None:
    """It never returns, since only the launcher knows which job is the last. After a stop it raises SystemExit."""
    # Pending trials are what the autoscaler sees as demand, but each one costs Tune a placement group.
    pending = max(allocation.slots, allocation.most_slots - allocation.slots, 4)
    os.environ.setdefault("TUNE_MAX_PENDING_TRIALS_PG", str(pending))
    worker, feed = tune.with_parameters(Worker, shared=shared), Feed(jobs, allocation.gpus)

    def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": allocation.cpus, "GPU": config["job"].gpus}])

    tune.Tuner(
        tune.with_resources(worker, resources),
        tune_config=tune.TuneConfig(
            search_alg=feed,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="monna",
            storage_path=str(Path.cwd()),
            callbacks=[Relay(feed, tell, wants_stop)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    ).fit()


class Feed(Searcher):
    """Suggests the launcher's jobs to Tune, one after another. A grid and a search differ only in the launcher."""

    def __init__(self, jobs: queue.Queue[Job], gpus: float) -> None:
        super().__init__()
        self._jobs, self._gpus = jobs, gpus
        self._data: dict[str, ray.ObjectRef] = {}
        self.retries: list[Job] = []
        self.handed_out: dict[str, Job] = {}
        """By Tune's id, which is new for each attempt."""

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for `Tuner.restore`, which is never used."""
        return {}

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        try:
            # With no trial to watch, Tune would sleep for a whole second on being told to wait.
            job = self.retries.pop() if self.retries else self._jobs.get(block=not self.handed_out, timeout=1)
        except queue.Empty:
            return None
        self._data |= {key: ray.put(arrays) for key, arrays in job.arrays.items()}
        job = self.handed_out[trial_id] = replace(job, arrays={}, gpus=job.gpus or self._gpus)
        data = [(key, self._data[key]) for key in job.keys]
        return {"job": job, "data": data, "crash_file": str(_crash_file(trial_id))}

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """`Relay` keeps the books, as it also learns why a trial ended."""


class Relay(tune.Callback):
    """Tells the launcher what the trials do, tries again those that died or lacked room, and stops them when asked."""

    def __init__(self, feed: Feed, tell: Tell, wants_stop: threading.Event) -> None:
        self._feed, self._tell, self._wants_stop = feed, tell, wants_stop
        self._deaths: Counter[str] = Counter()
        self._furthest: Counter[str] = Counter()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks for `Tuner.restore`, which is never used."""
        return {}

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if job := self._feed.handed_out.get(trial.trial_id):
            self._tell(Update(job.trial_id, "started"))

    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **info: Any) -> None:
        update = pickle.loads(result["update"])
        if isinstance(update, Update) and update.status == "crowded":
            update = self._after_crowding(self._feed.handed_out.pop(trial.trial_id), update)
        self._tell(update)
        if isinstance(update, ServiceError) or update.has_ended:
            self._feed.handed_out.pop(trial.trial_id, None)
        elif update.round > self._furthest[update.trial_id]:
            self._furthest[update.trial_id], self._deaths[update.trial_id] = update.round, 0

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if (job := self._feed.handed_out.pop(trial.trial_id, None)) is None:
            return
        error = ray_internals.error_of(trial)
        self._deaths[job.trial_id] += 1
        if ray_internals.is_from_setup(error):
            remedy = "Every node needs monna, and the libraries that your code imports. `monna doctor` checks them."
            self._tell(ServiceError(f"A worker could not start: {error.splitlines()[-1]}\n{remedy}"))
        elif self._deaths[job.trial_id] < MAX_DEATHS:
            self._feed.retries.append(replace(job, is_new=False))
            message = "its process or node was lost; resuming from its checkpoint."
            self._tell(Update(job.trial_id, "pending", message=message))
        else:
            self._tell(Update(job.trial_id, "lost", message=_cause_of_death(trial, error)))

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self._wants_stop.is_set():
            running = [ray_internals.actor_of(trial) for trial in trials if trial.status == Trial.RUNNING]
            saves = [actor.cleanup.remote() for actor in running if actor]
            ray.wait(saves, num_returns=len(saves), timeout=STOP_SECONDS)
            raise SystemExit

    def _after_crowding(self, job: Job, update: Update) -> Update:
        """A trial that has a whole GPU may find that the process before it has not let go yet."""
        if not job.larger_share:
            self._deaths[job.trial_id] += 1
        if self._deaths[job.trial_id] >= MAX_DEATHS:
            return replace(update, status="lost", message=f"Another program fills or holds its GPU: {update.message}.")
        share = job.larger_share or job.gpus
        self._feed.retries.append(replace(job, is_new=False, gpus=share))
        return replace(update, status="pending", message=f"its GPU had no room; resuming with {share:.2g} GPU.")


def _crash_file(trial_id: str) -> Path:
    return Path.cwd() / f"{trial_id}.crash"


def _cause_of_death(trial: Trial, error: str) -> str:
    """Ray does not learn which signal ended a worker. One on this machine has written that down."""
    file, died = _crash_file(trial.trial_id), f"Its process died {MAX_DEATHS} times"
    if file.exists() and (last_words := file.read_text(errors="replace").partition("Extension modules")[0].strip()):
        signal = last_words.splitlines()[0].rpartition(": ")[2]
        return f"{last_words}\n{died} of a signal: {signal}. `monna status` shows where."
    return f"{error}\n{died}. If memory is short, raise `resources.cpus`, so that fewer trials share a machine."
