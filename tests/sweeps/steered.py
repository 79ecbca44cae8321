"""A plug-in for the tests: the plain mean, with side effects that a test orders by creating files."""

import os
import signal
import time
from pathlib import Path

import torch

import monna


@monna.aggregator
def steered(vectors, f, *, role: str = "any"):
    if "MONNA_TEST_ORDERS" in os.environ:
        obey(Path(os.environ["MONNA_TEST_ORDERS"]), role)
    return vectors.mean(0)


def obey(orders, role):
    with (orders / f"calls-{role}").open("a") as calls:
        calls.write(".")
    for pace, seconds in {"slow": 0.1, "crawl": 0.4}.items():
        if (orders / f"{pace}-{role}").exists():
            time.sleep(seconds)
    if (orders / f"raise-{role}").exists():
        print("about to fail")
        raise ArithmeticError("[bold]ordered to fail")
    if (orders / f"exhaust-{role}").exists():
        raise torch.OutOfMemoryError("CUDA out of memory.")
    if (orders / f"garble-{role}").exists():
        raise ValueError("a NUL, \0, and half a pair, \udc80")
    if (orders / f"die-{role}").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    if (orders / f"crash-{role}").exists():
        os.kill(os.getpid(), signal.SIGSEGV)
