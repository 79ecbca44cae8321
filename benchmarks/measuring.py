"""Timing in fresh processes, and printing."""

import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ROOT = Path(__file__).parents[1]
RELEASE = "73b3b95"
# glibc then keeps freed memory, which spares the peers a page fault for each of their fresh tensors.
TUNED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 32), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def median_ms(work: Callable[[], object], seconds: float = 3, warm_up: int = 2, least: int = 3) -> float:
    for _ in range(warm_up):
        work()
    times: list[float] = []
    while len(times) < least or sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def apart(function: Callable[..., Any], *arguments: Any, tuned: bool = False) -> Any:
    """The function's result, from a process of its own with one thread."""
    code = (
        f"import json, sys; from {function.__module__} import {function.__name__} as function; "
        "print(json.dumps(function(*json.loads(sys.argv[1]))))"
    )
    environment = os.environ | ONE_THREAD | (TUNED_ALLOCATOR if tuned else {})
    command = [sys.executable, "-c", code, json.dumps(arguments)]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def cpu_seconds(work: Callable[[], object]) -> float:
    """Of this process, and of those that the work waits for. Other programs on the machine do not add to it."""
    began = time.process_time() + sum(os.times()[2:4])
    work()
    return time.process_time() + sum(os.times()[2:4]) - began


def cpu_ms(work: Callable[[], object]) -> float:
    """The median of a quarter of a second's calls."""
    times: list[float] = []
    while sum(times) < 0.25:
        times.append(cpu_seconds(work))
    return 1000 * statistics.median(times)


def ms_in_turns(works: Sequence[Callable[[], object]], turns: int) -> list[float]:
    """The median CPU time of each. They take turns, since a shared machine's speed drifts."""
    times = [[cpu_seconds(work) for work in works] for _ in range(turns)]
    return [1000 * statistics.median(each) for each in zip(*times, strict=True)]


@contextmanager
def source_at(commit: str) -> Iterator[Path]:
    """A folder with that commit's `core` and `sweeps`."""
    archive = subprocess.check_output(["git", "archive", commit, "core", "sweeps"], cwd=ROOT)
    with TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        yield Path(folder)


def spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"


def print_chosen(*tables: Callable[[], Iterator[Sequence[object]]]) -> None:
    """Those that the command's arguments name, or else all. Each yields its header first."""
    by_name = {table.__name__: table for table in tables}
    if unknown := set(sys.argv[1:]) - by_name.keys():
        sys.exit(f"There is no table {min(unknown)}, only {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        rows = by_name[name]()
        print_table([str(title) for title in next(rows)], rows)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header)):
        print("| " + " | ".join(row) + " |")
    for cells in rows:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print()
