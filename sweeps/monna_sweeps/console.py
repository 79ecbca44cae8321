"""Remarks for the person at the terminal. They go to standard error, as standard output is for results."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def say(text: str) -> None:
    with even_if_unheard():
        print(text, file=sys.stderr, flush=True)


@contextmanager
def even_if_unheard() -> Iterator[None]:
    """Ignore a closed terminal or pipe, which must not keep a sweep from saving its trials."""
    try:
        yield
    except OSError:
        # Python would try the unwritten text again as it exits, and change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
