"""The process that drives Ray Tune. `launch.start` runs it, and talks to it through a pipe."""

from __future__ import annotations

import gc
import os
import queue
import shutil
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.launch.session import end_session
from monna_sweeps.messages import Order


class Launcher:
    """The driver's end of the pipe."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._scratch = pipe, Path.cwd()
        self._lock = threading.Lock()
        self.orders: queue.Queue[Order] = queue.Queue()
        self.is_tuning = False
        self.wants_stop = threading.Event()

    def send(self, message: object) -> None:
        with self._lock, suppress(OSError):
            self._pipe.send(message)

    def listen(self) -> None:
        with suppress(EOFError, OSError):
            self.orders.put(self._pipe.recv())
            while self._pipe.recv():
                self.wants_stop.set()
                if not self.is_tuning:
                    self.send(None)
        # The launcher was killed. Its trials must not write on while the next launcher starts.
        end_session(os.getpid())
        shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(1)


def main(descriptor: str, address: str) -> None:
    launcher = Launcher(Connection(int(descriptor)))
    listener = threading.Thread(target=launcher.listen, daemon=True)
    listener.start()
    # Imported late, so that the listener is already watching.
    gc.set_threshold(100_000)
    # Tune would spend seconds importing these if it could, only to see whether they log for it.
    sys.modules.update(mlflow=None, wandb=None)  # type: ignore[call-overload]
    from monna_sweeps.launch import cluster, tuning

    try:
        cluster.connect(address)
        tuning.run(launcher.orders.get(), launcher)
    except (InputError, ServiceError) as error:
        launcher.send(error)
    launcher.send(None)
    listener.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
