"""The main program of Ray's driver. `driver_process` starts it, and says why it is a process of its own."""

from __future__ import annotations

import os
import queue
import shutil
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.launch.session import end_session


def main(pipe: Connection) -> None:
    inbox: queue.Queue[Any] = queue.Queue()
    wants_stop, scratch = threading.Event(), Path.cwd()
    threading.Thread(target=_listen, args=[pipe, inbox, wants_stop, scratch], daemon=True).start()
    try:
        # Only now, so that the launcher's death is noticed during the seconds that Ray takes to import.
        from monna_sweeps.launch import cluster, tuning

        shared, address, data_bytes, is_thorough = inbox.get()
        if address:
            cluster.join(address)
        else:
            cluster.start(data_bytes)
        pipe.send(cluster.survey(shared, is_thorough))
        tuning.run(shared, allocation=inbox.get(), jobs=inbox, tell=pipe.send, wants_stop=wants_stop)
    except (InputError, ServiceError) as error:
        pipe.send(error)
    except Exception:
        traceback.print_exc()
    finally:
        _leave(scratch)


def _listen(pipe: Connection, inbox: queue.Queue[Any], wants_stop: threading.Event, scratch: Path) -> None:
    with suppress(EOFError, OSError):
        while True:
            if (message := pipe.recv()) == "stop":
                wants_stop.set()
            else:
                inbox.put(message)
    # The launcher was killed. Its trials must not write on while the next launcher starts.
    _leave(scratch)


def _leave(scratch: Path) -> NoReturn:
    """End with all that this process has started. A cluster that was joined ends a dead driver's workers itself."""
    end_session(os.getpid())
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
