"""Remarks for the person at the terminal. They go to standard error, as standard output is for results."""

import sys


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
