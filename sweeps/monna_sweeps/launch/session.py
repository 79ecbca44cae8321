"""Ending all the processes that Ray's driver started, and no others."""

import os
import signal
import time
from contextlib import suppress

import psutil


def end_session(leader: int) -> None:
    """Kill the session's processes, but for the caller. Ray's agents would outlive a gentler end by a minute."""
    deadline = time.monotonic() + 3
    while (members := _members(leader)) and time.monotonic() < deadline:
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)


def _members(leader: int) -> list[int]:
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid != os.getpid() and os.getsid(pid) == leader and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                members.append(pid)
    return members
