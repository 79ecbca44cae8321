"""Starting Ray's driver from the launcher, and talking to it.

The driver is a process of its own, in a session of its own. Ray takes over signal handlers and reads its
environment once, on import; this way it does neither to the caller, and all that it starts can be ended together.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.launch import ray_internals
from monna_sweeps.launch.messages import (
    STOP_SECONDS,
    Checkup,
    HeadStart,
    More,
    Notice,
    Order,
    Room,
    Started,
    Survey,
    Update,
)
from monna_sweeps.launch.session import end_session

_DEFAULTS = {
    # Until a worker knows its share of the cores. NumPy would start a thread for each core in each worker.
    "OMP_NUM_THREADS": "1",
    # A component that loops over a set of strings then gives the same digits in every launch.
    "PYTHONHASHSEED": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Data too large for shared memory is slower from a file, which is no reason to refuse it.
    "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    # MLflow is the record. Tune's snapshots, which grow with the sweep, would never be read.
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
}
# The path of a socket is limited to 103 bytes on macOS and 107 on Linux, and Ray adds 68 to its folder's.
_LONGEST_FOLDER = 35


class DriverProcess:
    """The launcher's end of Ray's driver."""

    def __init__(self, pipe: Connection, log: Path, close: Callable[[], None] = lambda: None) -> None:
        self._pipe, self._log = pipe, log
        self.close = close
        """Ends all of Ray's processes. It is harmless to repeat."""
        self.is_done = False

    def submit(self, order: HeadStart | Order | More | Checkup) -> None:
        with suppress(BrokenPipeError):  # `receive` explains it
            self._pipe.send(order)

    def receive(self, timeout: float) -> Update | Started | Notice | Room | Survey | None:
        try:
            if not self._pipe.poll(timeout):
                return None
            message = self._pipe.recv()
        except (EOFError, ConnectionError):
            self.is_done = True
            last_words = "\n".join(self._log.read_text(errors="replace").splitlines()[-12:])
            raise ServiceError(
                f"Ray stopped unexpectedly. Run the same command again to resume.\n{last_words}"
            ) from None
        if isinstance(message, InputError | ServiceError):
            raise message
        self.is_done = message is None
        return message

    def stop(self) -> None:
        """Ask the running trials to checkpoint, and wait for that a little."""
        deadline = time.monotonic() + STOP_SECONDS
        with suppress(OSError, InputError, ServiceError):
            self._pipe.send("stop")
            while not self.is_done and time.monotonic() < deadline:
                self.receive(0.1)


def chosen_address(option: str | None) -> str | None:
    """None stands for a Ray of the command's own."""
    address = option or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


@contextmanager
def start(address: str | None) -> Iterator[DriverProcess]:
    """On its first order the driver starts Ray here, or joins the cluster at `address`. Until then it only imports.

    No process outlives the context, or the caller.
    """
    with ExitStack() as stack:
        try:
            parent = gettempdir() if _has_room_for_sockets(Path(gettempdir(), "monna-12345678/t")) else "/tmp"
            scratch = Path(stack.enter_context(TemporaryDirectory("", "monna-", parent, ignore_cleanup_errors=True)))
            ours, theirs = Pipe()
            stack.enter_context(ours)
            with theirs, (scratch / "driver.log").open("wb") as log, _children_deaf_to_sigterm():
                process = subprocess.Popen(
                    [sys.executable, "-m", "monna_sweeps.launch.driver", str(theirs.fileno()), address or ""],
                    env=_environment(scratch, address),
                    cwd=scratch,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
        except OSError as error:
            raise ServiceError(f"Ray could not be started: {error}") from None
        stack.callback(process.wait)
        stack.callback(end_session, process.pid)
        yield DriverProcess(ours, Path(log.name), stack.close)


@contextmanager
def _children_deaf_to_sigterm() -> Iterator[None]:
    """A scheduler signals all processes at once, and Ray's would take the workers down before those had saved."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _environment(scratch: Path, address: str | None) -> dict[str, str]:
    environment = _DEFAULTS | ray_internals.WORKER_SETTINGS | os.environ | ray_internals.TUNES_VARIABLES
    environment["PYTHONPATH"] = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    if address:
        return environment
    environment.pop("RAY_ADDRESS", None)
    environment["RAY_TMPDIR"] = str(_folder_for_ray(scratch))
    (scratch / ray_internals.BOOTSTRAP_FILE).write_text("{}")
    return environment | ray_internals.LOOPBACK_ONLY | {"HOME": str(scratch), "MONNA_REAL_HOME": str(Path.home())}


def _folder_for_ray(scratch: Path) -> Path:
    """The user's RAY_TMPDIR, through a link if its path is too long, or else `scratch`."""
    if not (wish := os.environ.get("RAY_TMPDIR")):
        return scratch
    folder = Path(wish).expanduser().absolute()
    try:
        (folder / "ray").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"RAY_TMPDIR is {wish}, where Ray cannot keep its files: {error.strerror}.") from None
    if _has_room_for_sockets(folder):
        return folder
    (link := scratch / "t").symlink_to(folder)
    return link


def _has_room_for_sockets(folder: Path) -> bool:
    return len(bytes(folder)) <= _LONGEST_FOLDER
