"""The process that drives Ray Tune. `driver_process.start` runs it, and talks to it through a pipe."""

from __future__ import annotations

import gc
import sys
import threading
from multiprocessing.connection import Connection

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.launch.messages import Checkup
from monna_sweeps.launch.pipe import PipeToLauncher


def main(descriptor: str, address: str, data_bytes: str = "0") -> None:
    launcher = PipeToLauncher(Connection(int(descriptor)))
    listener = threading.Thread(target=launcher.listen, daemon=True)
    listener.start()
    # Imported late, so that the listener is already watching.
    gc.set_threshold(100_000)
    # Tune would spend seconds importing these if it could, only to see whether they log for it.
    sys.modules.update(mlflow=None, wandb=None)  # type: ignore[call-overload]
    from monna_sweeps.launch import cluster, surveying, tuning

    try:
        cluster.connect(address, int(data_bytes))
        if isinstance(order := launcher.orders.get(), Checkup):
            launcher.send(surveying.survey(order))
        else:
            tuning.run(order, launcher)
    except (InputError, ServiceError) as error:
        launcher.send(error)
    launcher.send(None)
    listener.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
