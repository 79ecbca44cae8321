"""The Ray actor that runs one trial after another."""

from __future__ import annotations

import faulthandler
import gc
import io
import os
import pickle
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from threadpoolctl import threadpool_limits

from monna_sweeps.errors import ServiceError, Superseded
from monna_sweeps.launch import environment
from monna_sweeps.launch.messages import STOP_SECONDS, Job, Shared, Update

if TYPE_CHECKING:
    import monna
    from monna.shipping import Parcel
    from monna_sweeps.launch.runner import Runner

_SLICE_SECONDS = 1.0
_LONGEST_PRINT = 10_000


class Worker(tune.Trainable):
    """A class rather than a function, since Tune lets only a class save itself when it is stopped.

    The simulator and the store are imported in its methods: the driver needs this class, but not them.
    """

    def setup(self, config: dict[str, Any], shared: Shared) -> None:  # type: ignore[override]
        """An error here stops the sweep, since no trial could run on this node."""
        environment.adopt(shared)
        gc.disable()
        import torch

        import monna_sweeps.launch.runner  # noqa: F401
        from monna.backends import cuda
        from monna_sweeps.store.connection import OUTAGE_SECONDS, Connection

        self._shared = shared
        self._parcel: Parcel = pickle.loads(shared.parcel)
        self._parcel.install()
        # In Ray's session. Workers share none, so that what one trial writes there reaches no other.
        self._copies = Path(self.logdir).parent / f"files-{os.getpid()}"

        context = ray.get_runtime_context()
        # On a node with GPUs a CPU trial sees them all, so the allocation decides.
        gpus = ray.get_gpu_ids()
        problem = cuda.problem() if gpus else ""
        # A GPU that other processes have filled or taken is no reason to stop the sweep.
        self._no_room = problem if cuda.means_no_room(problem) else ""
        if problem and not (self._no_room or shared.has_logical_gpus):
            raise RuntimeError(f"torch cannot use the GPU of {ray.util.get_node_ip_address()}: {problem}.")
        self._device = "cuda" if gpus and not problem else "cpu"
        threads = max(1, int(context.get_assigned_resources()["CPU"]))
        os.environ["OMP_NUM_THREADS"] = str(threads)
        threadpool_limits(threads, user_api="blas")
        torch.set_num_threads(threads)
        self._tags = {
            "monna.node": context.get_node_id(),
            "monna.gpus": ",".join(map(str, gpus)),
            "monna.gpu_mode": cuda.mode() if self._device == "cuda" else "",
            "monna.threads": str(threads),
            "monna.pid": str(os.getpid()),
        }
        self._connection = Connection(shared.location, OUTAGE_SECONDS)
        self._is_spoilt = self._is_training = self._is_leaving = False
        self.reset_config(config)
        signal.signal(signal.SIGTERM, self._on_sigterm)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        # The libraries' objects last for good. Left out of every collection, they slow neither start nor trials.
        gc.freeze()
        gc.enable()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._job: Job = new_config["job"]
        self._data: dict[str, ray.ObjectRef] = dict(new_config["data"])
        self._runner: Runner | None = None
        # The driver's folder, which another machine lacks.
        with suppress(OSError):
            self._crash_file = Path(new_config["crash_file"]).open("w")  # noqa: SIM115
            faulthandler.enable(self._crash_file, all_threads=False)
        return True

    def step(self) -> dict[str, Any]:
        """Train for about a second. Tune copies and flattens a result, so the update travels in it as bytes."""
        if self._is_spoilt:
            raise RuntimeError("After a CUDA error the process is useless, and Tune replaces one that raises.")
        # What a plug-in prints goes to the launcher this way. Ray's own forwarding would bring its logs along.
        printed = io.StringIO()
        try:
            with redirect_stdout(printed), redirect_stderr(printed), self._whole_rounds():
                update = self._advance()
        except ServiceError as error:
            return {"update": pickle.dumps(error), "done": True}
        update = replace(update, printed=printed.getvalue()[-_LONGEST_PRINT:].rstrip())
        self._is_spoilt = update.status in ("failed", "crowded") and bool(self._job.gpus)
        return {"update": pickle.dumps(update), "done": update.has_ended and not self._is_spoilt}

    def _advance(self) -> Update:
        from monna_sweeps.launch.runner import Runner

        if self._no_room:
            return Update(self._job.trial_id, "crowded", message=self._no_room)
        # Tune enters a folder of its own for each trial.
        environment.enter_folder(self._shared)
        if self._runner is None:
            self._runner = Runner(self._job, self._shared, self._connection, self._load_data, self._device, self._tags)
        return self._runner.advance(_SLICE_SECONDS, until=lambda: self._is_leaving)

    def cleanup(self) -> None:
        if self._runner:
            self._connection.hurry.set()
            with suppress(ServiceError, Superseded), self._whole_rounds():
                self._runner.pause()
        shutil.rmtree(self._copies, ignore_errors=True)

    def _on_sigterm(self, number: int, frame: object) -> None:
        """Ray's own handler raises SystemExit, in the middle of a round and as if the trial had."""
        if self._is_leaving:
            return
        self._is_leaving = True
        self._connection.hurry.set()
        threading.Timer(STOP_SECONDS, os._exit, [128 + number]).start()
        if not self._is_training:
            self._leave()

    @contextmanager
    def _whole_rounds(self) -> Iterator[None]:
        """Within this, SIGTERM waits."""
        self._is_training = True
        try:
            yield
        finally:
            self._is_training = False
            if self._is_leaving:
                self._leave()

    def _leave(self) -> None:
        """Tune takes it for a death, and the trial resumes elsewhere."""
        try:
            if self._runner:
                self._runner.pause()
        finally:
            os._exit(128 + signal.SIGTERM)

    def _load_data(self) -> monna.Data:
        """Also lays out the trial's files, and bars the user's code that its id does not cover."""
        import monna
        from monna.usercode import files

        for digest, name in self._job.files:
            files.keep_copy(digest, name, ray.get(self._data[digest]), self._copies)
        self._parcel.confine(self._job.covered, self._copies)
        return monna.Data(**ray.get(self._data[self._job.data_key]))
