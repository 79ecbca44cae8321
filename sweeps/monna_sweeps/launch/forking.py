"""Workers of a local Ray are forks of one process that has imported the libraries, which saves each some seconds.

Ray starts `fork_request.py` for each, and that asks for the fork.
"""

from __future__ import annotations

import gc
import json
import os
import runpy
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from monna_sweeps.launch import fork_request, ray_internals


def start_server(prepare: Callable[[], None]) -> None:
    """Fork a server, which calls `prepare` once, and have Ray get its workers from there.

    The caller has imported Ray, but has started neither it nor a thread. Only the caller returns from this.
    """
    path = str(Path.cwd() / "forks")
    with socket.create_server(path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN) as listener:
        if os.fork():
            os.environ[fork_request.SOCKET_VARIABLE] = path
            os.environ[fork_request.FRESH_START_VARIABLE] = ray_internals.start_workers_with(fork_request.__file__)
            return
        gc.disable()
        prepare()
        request = _accept_in_fork(listener)
    _run_as_asked(request)
    sys.exit()


def _accept_in_fork(listener: socket.socket) -> socket.socket:
    """Returns once in each fork, and never in the server."""
    # A collection would write to the libraries' objects, and the forks could no longer share their memory.
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return request
        request.close()


def _run_as_asked(request: socket.socket) -> None:
    with request.makefile() as stream:
        arguments, environment, group = json.loads(stream.readline())
    if (command := ray_internals.plain_worker(arguments, environment)) is None:
        return
    # Ray ends a worker's children by their process group.
    os.setpgid(0, group)
    os.environ.update(environment)
    request.sendall(fork_request.FORKED)
    # It stays open until this process is gone, which is how the requester learns of that.
    request.detach()
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")
