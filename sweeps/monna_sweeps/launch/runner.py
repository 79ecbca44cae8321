"""One trial: resume it, train it, and keep its run up to date. It knows nothing of Ray."""

from __future__ import annotations

import gc
import json
import platform
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

import torch

import monna
from monna import shipping
from monna.backends import cuda
from monna.usercode import files
from monna_sweeps.errors import ServiceError, Superseded
from monna_sweeps.launch.messages import Job, LiveStatus, Shared, Update
from monna_sweeps.spec.schema import Cadence
from monna_sweeps.store.checkpoint import Checkpoints, NewerFormat
from monna_sweeps.store.connection import Connection, RunDeleted
from monna_sweeps.store.location import without_secrets
from monna_sweeps.store.run import Run

_FLUSH_SECONDS = 5.0


class Runner:
    """A failure of the trial is recorded and returned. A failure of the store is raised, as a `ServiceError`."""

    def __init__(
        self,
        job: Job,
        shared: Shared,
        connection: Connection,
        load_data: Callable[[], monna.Data],
        device: str = "cpu",
        tags: dict[str, str] | None = None,
    ) -> None:
        self._job, self._shared, self._load_data, self._device = job, shared, load_data, device
        self._connection, self._tags = connection, tags or {}
        self._could_delete = connection.may_delete
        self._cadence = Cadence.model_validate(shared.checkpoint)
        self._run = Run.open(connection, shared.experiment_id, job.trial_id, job.name, is_new=job.is_new)
        self._simulation: monna.Simulation | None = None
        self._remarks: list[str] = []

    def advance(self, seconds: float, until: Callable[[], bool] = lambda: False) -> Update:
        """Train for about that long, or to the end of the first round after which `until` holds."""
        deadline = time.monotonic() + seconds
        try:
            return self._train(lambda: time.monotonic() >= deadline or until())
        except RunDeleted as error:
            update = Update(self._job.trial_id, "failed", message=str(error))
        except (ServiceError, Superseded):
            self._release()
            raise
        except (Exception, SystemExit) as error:
            if _found_no_room(error) and self._job.larger_share:
                update = Update(self._job.trial_id, "crowded")
            else:
                update = Update(self._job.trial_id, "failed", message=_explained(error))
                with suppress(RunDeleted):
                    self._run.fail(update.message)
        self._release()
        return update

    def pause(self) -> None:
        """Save the round that training has reached, because the sweep is stopping."""
        if self._simulation:
            with suppress(monna.SettingError):  # it has written to a copy, and fails when it does so again
                self._save(self._simulation)
            self._release()

    def _train(self, is_time_up: Callable[[], bool]) -> Update:
        simulation = self._simulation = self._simulation or self._begin()
        while not simulation.finished:
            if metrics := simulation.advance():
                self._run.log(simulation.round, _timing(simulation) | metrics)
            now = time.monotonic()
            if simulation.finished:
                break
            if self._cadence.is_due(simulation.round, now - self._saved_at):
                self._save(simulation)
            elif now - self._flushed_at >= _FLUSH_SECONDS:
                self._flush(simulation)
            if is_time_up():
                return self._update("running", simulation)
        self._finish(simulation)
        update = self._update("diverged" if simulation.diverged else "finished", simulation)
        del simulation
        self._release()
        return update

    def _begin(self) -> monna.Simulation:
        trial = shipping.unpacked(self._job.packed)
        params = {key: value for key, value in trial.flat().items() if key != "rounds"}
        self._run.begin(params, {**self._job.tags, **_machine(self._device), **self._tags})
        self._run.guard()
        for name in self._job.plugins:
            self._run.files.write(f"plugins/{name}", self._shared.plugins[name])
        self._checkpoints = Checkpoints(self._run, is_new=self._job.is_new)
        state = self._checkpoints.load(self._remarks.append)
        simulation = monna.Simulation(trial, device=self._device, data=self._load_data())
        if state is not None:
            simulation.load_state_dict(state)
        elif self._run.reached and not self._remarks:
            self._remarks.append(f"it had reached round {self._run.reached} but has no checkpoint, so it starts anew.")
        if not self._job.is_new:
            self._run.tag({"monna.resumed_from": str(simulation.round)})
        self._rounds = trial.rounds
        self._began_at = self._saved_at = self._flushed_at = time.monotonic()
        self._first_round = simulation.round
        return simulation

    def _flush(self, simulation: monna.Simulation) -> None:
        self._run.note_events(simulation.events)
        self._run.flush(simulation.round)
        self._flushed_at = time.monotonic()

    def _save(self, simulation: monna.Simulation) -> None:
        files.check_untouched(self._job.files)
        # Metrics first: the rounds before a checkpoint are never trained again.
        self._flush(simulation)
        self._checkpoints.save(simulation.round, simulation.state_dict(records=True))
        self._saved_at = time.monotonic()

    def _finish(self, simulation: monna.Simulation) -> None:
        keep = self._cadence.keep == "last"
        if keep:
            self._save(simulation)
            self._checkpoints.prune(keep=1)
        finals, records = simulation.evaluate(), simulation.records()
        files.check_untouched(self._job.files)
        self._run.log(simulation.round, finals | _of_all_rounds(records))
        for name, content in (records | simulation.artifacts()).items():
            self._run.files.write(f"{name}.json", json.dumps(content).encode())
        ending = "diverged" if simulation.diverged else "rounds" if simulation.round >= self._rounds else "time_limit"
        self._run.note_events(simulation.events)
        if ending != "diverged" and (trained := simulation.round - self._first_round):
            self._run.note_pace((time.monotonic() - self._began_at) / trained)
        self._run.finish(simulation.round, ending)
        if not keep:
            self._checkpoints.prune(keep=0)

    def _update(self, status: LiveStatus, simulation: monna.Simulation) -> Update:
        if self._could_delete and not self._connection.may_delete:
            self._could_delete = False
            self._remarks.append("the store does not let this user delete files, so old checkpoints stay.")
        message, self._remarks = " ".join(self._remarks), []
        return Update(self._job.trial_id, status, simulation.round, message)

    def _release(self) -> None:
        """The process goes on to another trial, and other processes may share its GPU."""
        self._simulation = None
        gc.collect()
        # After a CUDA error this raises too, and would hide the cause.
        with suppress(RuntimeError):
            torch.cuda.empty_cache()


def _timing(simulation: monna.Simulation) -> dict[str, float]:
    """The one metric that a second run does not repeat."""
    seconds = simulation.defence_seconds
    return {} if seconds is None else {"defence_seconds": seconds}


def _of_all_rounds(records: dict[str, Any]) -> dict[str, float]:
    """The final metrics among the records. Of only some rounds, they could not be compared with other trials'."""
    shares = {f"detection_{name}": share for name, share in records.get("detection", {}).items()}
    if (weights := records.get("sender_weights")) and not weights["missed"]:
        shares |= {name: weights[name] for name in ("attackers_kept", "honest_dropped")}
    return {f"final_{name}": share for name, share in shares.items() if share is not None}


@cache
def _machine(device: str) -> dict[str, str]:
    packages = {f"monna.version.{name}": version(name) for name in ("monna-sweeps", "torch", "numpy", "ray", "mlflow")}
    return packages | {
        "monna.version.python": platform.python_version(),
        "monna.device": device,
        "monna.hardware": torch.cuda.get_device_name(device) if device != "cpu" else platform.machine(),
        "monna.host": platform.node(),
    }


def _found_no_room(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or (cuda.is_fault(error) and cuda.means_no_room(str(error)))


def _explained(error: BaseException) -> str:
    """The traceback, ending in the line that says most."""
    if isinstance(error, NewerFormat):
        return str(error)
    text = without_secrets("".join(traceback.format_exception(error))).rstrip()
    if _found_no_room(error):
        remedy = "Lower `n` or `batch_size`, or set `resources.gpus` to 0."
        return f"{text}\nOut of GPU memory, though no other trial shared its GPU. {remedy}"
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
        remedy = "Raise `resources.cpus`, so that fewer trials share a machine, or lower `n` or `batch_size`."
        return f"{text}\nOut of memory. {remedy}"
    if missing := next((each for each in (error, error.__cause__) if isinstance(each, FileNotFoundError)), None):
        remedy = "Give the plug-in a `Path` option for it: the launcher sends those files."
        return f"{text}\nThe worker has no file {missing.filename}. {remedy}"
    return text
