"""How Ray's driver hears from the launcher and answers it."""

from __future__ import annotations

import os
import queue
import shutil
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from monna_sweeps.launch.messages import Checkup, HeadStart, More, Order
from monna_sweeps.launch.session import end_session


class PipeToLauncher:
    """When the launcher's end closes, the driver ends, with all that it started."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._scratch = pipe, Path.cwd()
        self._lock = threading.Lock()
        self.orders: queue.Queue[HeadStart | Order | Checkup] = queue.Queue()
        self.more: queue.Queue[More] = queue.Queue()
        self.is_tuning = False
        self.wants_stop = threading.Event()

    def send(self, message: object) -> None:
        with self._lock, suppress(OSError):
            self._pipe.send(message)

    def listen(self) -> None:
        with suppress(EOFError, OSError):
            while message := self._pipe.recv():
                if isinstance(message, HeadStart | Order | Checkup):
                    self.orders.put(message)
                elif isinstance(message, More):
                    self.more.put(message)
                else:
                    self.wants_stop.set()
                    if not self.is_tuning:
                        self.send(None)
        # The launcher was killed. Its trials must not write on while the next launcher starts.
        end_session(os.getpid())
        shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(1)
