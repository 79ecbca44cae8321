"""The process that drives Ray Tune. `driver_process.start` runs it, and talks to it through a pipe."""

from __future__ import annotations

import gc
import sys
import threading
from functools import partial
from multiprocessing.connection import Connection

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.launch import environment, forking
from monna_sweeps.launch.messages import Checkup, HeadStart
from monna_sweeps.launch.pipe import PipeToLauncher

# Tune would spend seconds importing these if it could, only to see whether they log for it.
_HIDDEN = ("mlflow", "wandb")


def main(descriptor: str, address: str) -> None:
    pipe = Connection(int(descriptor))
    gc.set_threshold(100_000)
    sys.modules.update(dict.fromkeys(_HIDDEN))  # type: ignore[arg-type]
    from monna_sweeps.launch import cluster, surveying, tuning

    # macOS's libraries do not survive a fork.
    if not address and sys.platform == "linux":
        forking.start_server(partial(_prepare_workers, pipe))
    launcher = PipeToLauncher(pipe)
    listener = threading.Thread(target=launcher.listen, daemon=True)
    listener.start()
    try:
        order = launcher.orders.get()
        cluster.connect(address, 0 if isinstance(order, Checkup) else order.data_bytes)
        while isinstance(order, HeadStart):
            order = launcher.orders.get()
        if isinstance(order, Checkup):
            launcher.send(surveying.survey(order))
        else:
            tuning.run(order, launcher)
    except (InputError, ServiceError) as error:
        launcher.send(error)
    launcher.send(None)
    listener.join()


def _prepare_workers(pipe: Connection) -> None:
    from monna_sweeps.launch import worker

    # Otherwise the launcher would not notice the driver's death.
    pipe.close()
    for name in _HIDDEN:
        del sys.modules[name]
    environment.restore_home()
    worker.import_libraries()


if __name__ == "__main__":
    main(*sys.argv[1:])
