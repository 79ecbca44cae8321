"""Starting Ray's driver from the launcher, and talking to it.

The driver is a process of its own, in a session of its own, since the launcher may be a user's script or notebook:

- A process has one Ray, which reads its settings on import. The user's program may have one already.
- Ray takes over signal handlers, needs another HOME to stay on loopback, and ends its driver when the cluster dies.
- After kill -9 of the launcher, something must live to end Ray's processes. Some of them would linger for a minute.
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
from tempfile import TemporaryFile
from typing import IO, Any

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.launch import environment
from monna_sweeps.launch.messages import STOP_SECONDS, Allocation, Cluster, Job, Shared
from monna_sweeps.launch.session import end_session

_POLL_SECONDS = 0.2


class Driver:
    """The launcher's end of the pipe to Ray's driver."""

    def __init__(self, pipe: Connection, log: IO[bytes], address: str | None) -> None:
        self._pipe, self._log, self._address = pipe, log, address

    def connect(
        self, shared: Shared, data_bytes: int, meanwhile: Callable[[], None], *, is_thorough: bool = False
    ) -> Cluster:
        """Have it start Ray or join the cluster, and describe the nodes. This comes first, and once."""
        self._send((shared, self._address, data_bytes, is_thorough))
        return self.receive(meanwhile)

    def send(self, *messages: Allocation | Job) -> None:
        for message in messages:
            self._send(message)

    def receive(self, meanwhile: Callable[[], None]) -> Any:
        """Wait for its next message, and call `meanwhile` several times a second. An error that it sends is raised."""
        meanwhile()
        while not self._pipe.poll(_POLL_SECONDS):
            meanwhile()
        try:
            message = self._pipe.recv()
        except (EOFError, OSError):
            self._log.seek(0)
            last_words = "\n".join(self._log.read().decode(errors="replace").splitlines()[-12:])
            raise ServiceError(
                f"Ray stopped unexpectedly. Run the same command again to resume.\n{last_words}"
            ) from None
        if isinstance(message, InputError | ServiceError):
            raise message
        return message

    def stop(self) -> None:
        """Have the running trials save themselves, and wait a little for the driver to end, as it then does."""
        deadline = time.monotonic() + STOP_SECONDS
        self._send("stop")
        with suppress(EOFError, OSError):
            while (left := deadline - time.monotonic()) > 0 and self._pipe.poll(left):
                self._pipe.recv()

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive` explains it
            self._pipe.send(message)


@contextmanager
def start(address: str | None) -> Iterator[Driver]:
    """`address` is that of a cluster to join. No process outlives the context, or the caller."""
    address = address or os.environ.get("RAY_ADDRESS")
    if address == "local":
        address = None
    with ExitStack() as stack:
        try:
            scratch = Path(stack.enter_context(environment.scratch_folder()))
            log = stack.enter_context(TemporaryFile("a+b", dir=scratch))
            ours, theirs = Pipe()
            stack.enter_context(ours)
            with theirs, _children_deaf_to_sigterm():
                process = subprocess.Popen(
                    [sys.executable, "-m", "monna_sweeps.launch.driver", str(theirs.fileno())],
                    env=environment.for_driver(scratch, starts_ray=not address),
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
        yield Driver(ours, log, address)


@contextmanager
def _children_deaf_to_sigterm() -> Iterator[None]:
    """A scheduler signals all processes at once, and Ray's would take the workers down before those had saved."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
