"""What a sweep costs beyond its simulations:  python -m benchmarks.sweep_overhead

Real `monna` commands on an embedded store, two trials at a time. Start-up is the time until the first trial's run
is created; all other times are read from the runs' own start and end.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import torch

import monna
from monna_sweeps import spec
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location

WORKERS = 2
TINY = "{dataset: digits, model: linear, n: 4, rounds: 2}"
LONG = "{{dataset: digits, model: mlp, n: 26, f: 5, attack: sign_flip, eval_every: 200, rounds: {rounds}}}"


@dataclass(frozen=True)
class Launch:
    began: float
    ended: float
    starts: list[float]
    ends: list[float]
    memory: list[tuple[float, float]]
    """Time, and the largest worker's resident MB."""


def write_sweep(folder: Path, name: str, trial: str, count: int) -> Path:
    file = folder / f"{name}.yaml"
    file.write_text(f"trial: {trial}\ngrid: {{seed: {list(range(count))}}}\nresources: {{gpus: 0}}\n")
    return file


def command(name: str, file: Path, *options: str) -> list[str]:
    return [sys.executable, "-m", "monna_sweeps", name, str(file), "--store", str(file.with_suffix("")), *options]


def launch(file: Path) -> Launch:
    began, memory = time.time(), []
    with subprocess.Popen(command("run", file), stdout=subprocess.DEVNULL) as process:
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
                break
            with suppress(psutil.Error, ValueError):
                children = psutil.Process(process.pid).children(recursive=True)
                sizes = [child.memory_info().rss for child in children if child.name().startswith("ray::")]
                memory.append((time.time(), max(sizes) / 1e6))
    ended = time.time()
    if process.returncode:
        raise SystemExit(f"monna run exited with {process.returncode}")
    experiment = Experiment.open(Location.choose(file.with_suffix("")), file.stem)
    runs = [run.info for run in experiment.connection.client.search_runs([experiment.id], max_results=50_000)]
    starts, ends = sorted(run.start_time / 1e3 for run in runs), sorted(run.end_time / 1e3 for run in runs)
    return Launch(began, ended, starts, ends, memory)


def timed(arguments: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(arguments, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def tiny_trials(folder: Path, count: int) -> list[tuple[str, str]]:
    file = write_sweep(folder, "tiny", TINY, count)
    run, quarter = launch(file), count // 4
    marks = [run.starts[0], *(run.ends[part * quarter - 1] for part in (1, 2, 3, 4))]
    each = [(marks[part + 1] - marks[part]) / quarter for part in range(4)]
    memory = [max((mb for at, mb in run.memory if at <= mark), default=0) for mark in (marks[1], marks[4])]
    history = command("results", file, "--history", "--format", "csv")
    return [
        (f"{count:,} tiny trials, each, start-up included", f"{(run.ended - run.began) / count:.3f} s"),
        ("each, by quarter of the sweep", ", ".join(f"{seconds:.3f}" for seconds in each) + " s"),
        ("worker memory after the first and last quarter", f"{memory[0]:.0f}, {memory[1]:.0f} MB"),
        ("`monna results` on them", f"{timed(command('results', file, '--format', 'json')):.1f} s"),
        ("`monna results --history` on them", f"{timed(history):.1f} s"),
    ]


def simulate(settings: dict) -> tuple[float, float]:
    torch.set_num_threads(1)
    trial = monna.Trial(**settings)
    data = trial.load_data(None)
    start = time.time()
    simulation = monna.Simulation(trial, data=data)
    while not simulation.finished:
        simulation.advance()
    simulation.evaluate()
    return start, time.time()


def long_trials(folder: Path, count: int, seconds: float) -> list[tuple[str, str]]:
    probing = spec.load(write_sweep(folder, "probe", LONG.format(rounds=400), 1))
    probe = probing.trial(probing.trials[0])
    start, end = [simulate(probe.settings()) for _ in range(2)][-1]
    file = write_sweep(folder, "long", LONG.format(rounds=round(400 * seconds / (end - start))), count)
    with multiprocessing.get_context("spawn").Pool(WORKERS) as pool:
        sweep = spec.load(file)
        spans = pool.map(simulate, [sweep.trial(planned).settings() for planned in sweep.trials], chunksize=1)
    bare = max(end for _, end in spans) - min(start for start, _ in spans)
    each = statistics.mean(end - start for start, end in spans)
    run = launch(file)
    swept = run.ended - run.starts[0]
    return [
        (f"{count} trials of {each:.1f} s in two bare processes", f"{bare:.1f} s"),
        ("the same as a sweep, start-up aside", f"{swept:.1f} s, {swept / bare:.2f} times"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", type=int, default=1000, help="how many tiny trials; 0 for none")
    parser.add_argument("--long", type=int, default=24, help="how many long trials; 0 for none")
    parser.add_argument("--seconds", type=float, default=10, help="the length of a long trial")
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:WORKERS])
    os.environ.pop("RAY_ADDRESS", None)
    with TemporaryDirectory() as folder:
        rows = tiny_trials(Path(folder), arguments.tiny) if arguments.tiny else []
        rows += long_trials(Path(folder), arguments.long, arguments.seconds) if arguments.long else []
    for row in [("Work", "Measured"), ("---",) * 2, *rows]:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
