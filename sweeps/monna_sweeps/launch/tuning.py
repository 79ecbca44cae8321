"""A fresh Ray Tune experiment over just the unfinished trials."""

from __future__ import annotations

import os
import pickle
import queue
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from monna_sweeps.errors import ServiceError
from monna_sweeps.launch import cluster, ray_internals, surveying
from monna_sweeps.launch.allocation import allocate, without_gpus
from monna_sweeps.launch.messages import STOP_SECONDS, Job, More, Notice, Order, Room, Started, Update
from monna_sweeps.launch.pipe import PipeToLauncher
from monna_sweeps.launch.shared_store import require_shared_store
from monna_sweeps.launch.worker import Worker

MAX_DEATHS = 3
"""How often in a row a trial's process may die without the trial getting further."""

_WAITING_SECONDS = 30.0
_ANSWER_SECONDS = 1.0


class Queue(Searcher):
    """Tune's side of the search: it suggests the jobs that the launcher has asked for, one after another.

    The launcher decides, since it holds the sweep and the store. Tune's own grid search would copy the whole grid for
    each trial.
    """

    def __init__(self, jobs: list[Job], more: queue.Queue[More] | None = None) -> None:
        super().__init__(metric="round", mode="max")
        self.waiting = deque(jobs)
        self.handed_out: dict[str, Job] = {}
        self._more = more
        self._data: dict[str, ray.ObjectRef] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for `Tuner.restore`, which is never used."""
        return {}

    @property
    def is_spent(self) -> bool:
        return not (self.waiting or self.handed_out or self._more)

    def share(self, data: dict[str, dict[str, Any]]) -> None:
        """Move the arrays to Ray's object store."""
        self._data |= {key: ray.put(arrays) for key, arrays in data.items()}
        data.clear()

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        if self._more and not self.waiting:
            # With no trial to watch, Tune would sleep for a whole second on being told to wait.
            with suppress(queue.Empty):
                more = self._more.get(block=not self.handed_out, timeout=_ANSWER_SECONDS)
                self.share(more.data)
                self.waiting += more.jobs
        if not self.waiting:
            return None
        job = self.handed_out[trial_id] = self.waiting.popleft()
        data = [(key, self._data[key]) for key in job.keys]
        return {"job": job, "data": data, "crash_file": str(_crash_file(trial_id))}

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """`Relay` keeps the books, as it also learns why a trial ended."""


class KeepingWorkers(FIFOScheduler):
    """Keeps the workers through the moments when a search waits for a score."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._count = count

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        ray_internals.keep_idle_actors(tune_controller, trial, self._count)
        self._count = 0


class Relay(tune.Callback):
    """Tells the launcher what the trials do, and tries again those whose process died."""

    def __init__(self, queue: Queue, launcher: PipeToLauncher) -> None:
        self._queue, self._launcher = queue, launcher
        self._deaths: Counter[str] = Counter()
        self._furthest: Counter[str] = Counter()
        self._heard_at = time.monotonic()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks for `Tuner.restore`, which is never used."""
        return {}

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if job := self._queue.handed_out.get(trial.trial_id):
            self._launcher.send(Started(job.trial_id))

    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **info: Any) -> None:
        self._heard_at = time.monotonic()
        if result["printed"]:
            self._launcher.send(Notice(result["printed"]))
        update = pickle.loads(result["update"])
        self._launcher.send(update)
        if isinstance(update, ServiceError) or update.status != "running":
            self._queue.handed_out.pop(trial.trial_id, None)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if (job := self._queue.handed_out.pop(trial.trial_id, None)) is None:
            return
        error = ray_internals.error_of(trial)
        if ray_internals.is_from_setup(error):
            remedy = "Every node needs monna, and the libraries that your code imports. `monna doctor` checks them."
            self._launcher.send(ServiceError(f"A worker could not start: {error.splitlines()[-1]}\n{remedy}"))
            return
        if (reached := trial.last_result.get("round", 0)) > self._furthest[job.trial_id]:
            self._furthest[job.trial_id], self._deaths[job.trial_id] = reached, 0
        self._deaths[job.trial_id] += 1
        if self._deaths[job.trial_id] < MAX_DEATHS:
            self._queue.waiting.appendleft(replace(job, is_new=False))
            message = "its process or node was lost; resuming from its checkpoint."
            self._launcher.send(Update(job.trial_id, "pending", reached, message))
            return
        self._launcher.send(Update(job.trial_id, "lost", message=_cause_of_death(trial, error)))

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self._launcher.wants_stop.is_set():
            # Tune's own stop would keep the actors for reuse, and then write out all of its state.
            running = [ray_internals.actor_of(trial) for trial in trials if trial.status == Trial.RUNNING]
            pauses = [actor.cleanup.remote() for actor in running if actor]
            ray.wait(pauses, num_returns=len(pauses), timeout=STOP_SECONDS)
            self._leave()
        if self._queue.is_spent:
            self._leave()
        if time.monotonic() - self._heard_at > _WAITING_SECONDS:
            self._heard_at = time.monotonic()
            if not any(trial.status == Trial.RUNNING for trial in trials):
                self._launcher.send(
                    Notice("No trial is running: waiting for a node with room, or for a worker to start.")
                )

    def _leave(self) -> None:
        """The launcher ends this process, and Ray frees a dead driver's actors. That saves seconds of tidying."""
        self._launcher.send(None)
        while True:
            time.sleep(60)


def _crash_file(trial_id: str) -> Path:
    return Path.cwd() / f"{trial_id}.crash"


def _cause_of_death(trial: Trial, error: str) -> str:
    """Ray does not learn which signal ended a worker. One on this machine has written that down."""
    file, died = _crash_file(trial.trial_id), f"Its process died {MAX_DEATHS} times"
    if file.exists() and (last_words := file.read_text(errors="replace").partition("Extension modules")[0].strip()):
        signal = last_words.splitlines()[0].rpartition(": ")[2]
        return f"{last_words}\n{died} of a signal: {signal}. `monna status` shows where."
    return f"{error}\n{died}. If memory is short, raise `resources.cpus`, so that fewer trials share a machine."


def run(order: Order, launcher: PipeToLauncher) -> None:
    present, startable = cluster.present_nodes(), cluster.startable_nodes()
    require_shared_store(order, present, startable)
    if order.gpus and not order.shared.has_logical_gpus and (unusable := surveying.unusable_gpus()):
        order, warning = without_gpus(order, unusable)
        launcher.send(Notice(warning))
    allocation = allocate(order, present, startable)
    share = f"{allocation.cpus:g} CPU" + (f" and {allocation.gpus:g} GPU" if allocation.gpus else "")
    if allocation.slots:
        launcher.send(Notice(f"Ray has room for {allocation.slots} trials at a time, with {share} each."))
    else:
        launcher.send(Notice(f"Waiting for the autoscaler to start a node: a trial needs {share}."))
    launcher.send(Room(allocation.slots))
    # Pending trials are what the autoscaler sees as demand, but each one costs Tune a placement group.
    pending = max(allocation.slots, allocation.most_slots - allocation.slots, 4)
    os.environ.setdefault("TUNE_MAX_PENDING_TRIALS_PG", str(pending))

    worker = tune.with_parameters(Worker, shared=order.shared)
    searcher = Queue(order.jobs, None if order.is_whole else launcher.more)
    searcher.share(order.data)
    launcher.is_tuning = True
    tune.Tuner(
        tune.with_resources(worker, {"cpu": allocation.cpus, "gpu": allocation.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=None if order.is_whole else KeepingWorkers(allocation.slots),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="monna",
            storage_path=str(Path.cwd()),
            callbacks=[Relay(searcher, launcher)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    ).fit()
