"""The lease on an experiment, which lets one launcher at a time write to it."""

from __future__ import annotations

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from monna_sweeps.errors import ServiceError
from monna_sweeps.store import database
from monna_sweeps.store.connection import Connection

BEAT_SECONDS = 3.0
EXPIRY_SECONDS = 30.0

_TAG = "monna.launcher"


def _taken(by: str = "") -> ServiceError:
    return ServiceError(f"This sweep is already running: another `monna run`{by} has it. Wait for it, or stop it.")


class FileLease:
    """For an embedded store. The system releases the lock of a process that dies."""

    def __init__(self, connection: Connection, file: Path) -> None:
        self._connection = connection
        self._lock = FileLock(file)

    def is_held(self) -> bool:
        try:
            with self._lock.acquire(timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # nobody is writing to a store that is read-only
            return False

    @contextmanager
    def hold(self) -> Iterator[None]:
        def acquire() -> bool:
            # `is_held` takes the lock for an instant, so a moment's wait is needed.
            with suppress(Timeout):
                self._lock.acquire(timeout=1)
            return self._lock.is_locked

        if not self._connection.call(acquire):
            raise _taken()
        try:
            self._tune()
            yield
        finally:
            self._tune()
            self._lock.release()

    def check(self) -> None:
        """Does nothing, since a lock cannot be lost."""

    def _tune(self) -> None:
        """It writes to the database, so the commands that only read cannot do it."""
        if (file := self._connection.file) and file.exists():
            database.tune(file)


class TagLease:
    """For a server: an experiment tag that its holder keeps rewriting."""

    def __init__(self, connection: Connection, experiment_id: str) -> None:
        self._connection, self._experiment_id = connection, experiment_id
        self._me = {"token": uuid.uuid4().hex, "host": socket.gethostname(), "pid": os.getpid()}
        self._lost: ServiceError | None = None

    def is_held(self) -> bool:
        holder = self._holder()
        return holder is not None and time.time() - holder["time"] < EXPIRY_SECONDS

    @contextmanager
    def hold(self) -> Iterator[None]:
        self._wait_out_the_dead()
        self._beat()
        # MLflow has no compare-and-set. Of two launchers that both found the tag free, the later writer wins.
        time.sleep(1)
        self._refuse_rival()
        done = threading.Event()
        heart = threading.Thread(target=self._keep_beating, args=[done], daemon=True)
        heart.start()
        try:
            yield
        finally:
            done.set()
            # The last write is left to the thread, so that a server that hangs cannot hold up the exit.
            heart.join(2)

    def check(self) -> None:
        """Raises `ServiceError` if the lease was lost, to another launcher or in an outage."""
        if self._lost:
            raise self._lost

    def _wait_out_the_dead(self) -> None:
        """Watch for a beat rather than compare times, as two machines' clocks may differ."""
        first = self._holder()
        if first is None:
            return
        self._connection.say(
            f"Waiting up to {EXPIRY_SECONDS:.0f} s to see whether the launcher on {first['host']} is still alive."
        )
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline and self._holder() == first:
            time.sleep(1)
        if self._holder() != first:
            self._refuse_rival()

    def _keep_beating(self, done: threading.Event) -> None:
        try:
            while not done.wait(BEAT_SECONDS):
                self._refuse_rival()
                self._beat()
            self._refuse_rival()
            self._write("")
        except ServiceError as error:
            self._lost = error

    def _refuse_rival(self) -> None:
        holder = self._holder()
        if holder and holder["token"] != self._me["token"]:
            raise _taken(f" (process {holder['pid']} on {holder['host']})")

    def _holder(self) -> dict[str, Any] | None:
        experiment = self._connection.call(lambda: self._connection.client.get_experiment(self._experiment_id))
        holder = json.loads(experiment.tags.get(_TAG) or "null")
        if holder and holder["host"] == self._me["host"] and not psutil.pid_exists(holder["pid"]):
            return None
        return holder

    def _beat(self) -> None:
        self._write(json.dumps({**self._me, "time": time.time()}))

    def _write(self, value: str) -> None:
        self._connection.call(lambda: self._connection.client.set_experiment_tag(self._experiment_id, _TAG, value))
