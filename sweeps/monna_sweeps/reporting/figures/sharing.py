"""Drawing on several cores."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from monna_sweeps.errors import stopping_signals

_MOST_PROCESSES, _JOBS_A_PROCESS = 4, 3
# As many numbers as the smallest pipe holds.
_MOST_SHARED = 2048

T = TypeVar("T")


def results(jobs: Sequence[Callable[[], T]], meanwhile: Callable[[], object] = lambda: None) -> list[T]:
    """In their order. Forked helpers take jobs while this process does `meanwhile`, and then it takes some too.

    What a helper fails at is done again here, so that an error is raised where the caller sees it.
    """
    # Elsewhere a fork is not safe, and a new process would import torch for longer than it draws.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    helpers = min(cores, _MOST_PROCESSES, len(jobs) // _JOBS_A_PROCESS) - 1
    done = _shared(jobs, helpers, meanwhile) if helpers > 0 else {}
    return [done[place] if place in done else job() for place, job in enumerate(jobs)]


def _shared(jobs: Sequence[Callable[[], T]], helpers: int, meanwhile: Callable[[], object]) -> dict[int, T]:
    # Each read takes one job's number out of the pipe, and needs no lock that a killed helper could leave held.
    waiting, filling = os.pipe()
    os.write(filling, b"".join(place.to_bytes(2) for place in range(min(len(jobs), _MOST_SHARED))))
    os.close(filling)
    with ExitStack() as stack:
        stack.callback(os.close, waiting)
        answers = [_helper(stack, jobs, waiting) for _ in range(helpers)]
        meanwhile()
        done = dict(_taken(jobs, waiting))
        for answer in answers:
            with suppress(EOFError, OSError):
                done |= answer.recv()
    return done


def _taken(jobs: Sequence[Callable[[], T]], waiting: int) -> Iterator[tuple[int, T]]:
    while number := os.read(waiting, 2):
        yield (place := int.from_bytes(number)), jobs[place]()


def _helper(stack: ExitStack, jobs: Sequence[Callable[[], Any]], waiting: int) -> Connection:
    answer, answering = multiprocessing.Pipe(duplex=False)
    # Python warns of any other thread, and BLAS's idle ones are harmless.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if not pid:
        try:
            answer.close()
            for number in stopping_signals():
                signal.signal(number, signal.SIG_DFL)
            answering.send(dict(_taken(jobs, waiting)))
        finally:
            os._exit(0)
    answering.close()
    stack.enter_context(answer)
    stack.callback(os.waitpid, pid, 0)
    stack.callback(os.kill, pid, signal.SIGKILL)
    return answer
