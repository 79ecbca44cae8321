"""How long commands keep their user waiting, beside the release's:  python -m benchmarks.commands

The large store is real and its numbers are random. Each time is that of the whole command, start-up included.
"""

from __future__ import annotations

import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from benchmarks.measuring import ROOT, print_table, released
from monna_sweeps import spec
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from monna_sweeps.store.run import Run

SMALL = "trial: {n: 26, f: 5, attack: sign_flip, rounds: 2}\ngrid: {seed: [0, 1, 2, 3]}\nresources: {gpus: 0}\n"
SWEEP = """
trial: {partition: dirichlet, n: 26, rounds: 600, eval_every: 50}
grid:
  aggregator: [nna, mean, median, trimmed_mean, krum]
  attack: [sign_flip, alie, foe, label_flip]
  f: [3, 5, 7]
  partition.alpha: [0.1, 1, 5]
  lr: [0.1, 0.75]
  seed: [0, 1, 2]
"""
CURVES = ["train_loss", "lr", "consensus_distance", "byzantine_weight"]
CURVES += [f"{part}_{name}" for part in ("val", "test") for name in ("accuracy", "loss")]
CLASSES = [f"test_{name}_{label}" for name in ("recall", "precision") for label in range(10)]
FINALS = ["final_val_accuracy", "final_test_accuracy", "final_test_loss", "final_test_accuracy_worst"]


def fill(sweep: spec.Sweep, location: Location) -> None:
    """Record every trial as finished: 172,800 points in all."""
    experiment, numbers = Experiment.open(location, sweep.name), random.Random(0)
    for planned in sweep.trials:
        trial = planned.trial
        run = Run.open(experiment.connection, experiment.id, planned.id, planned.name, is_new=True)
        run.begin(trial.flat(), {"group": planned.group})
        for round in range(trial.eval_every, trial.rounds + 1, trial.eval_every):
            names = CURVES + CLASSES * (trial.attack.name == "label_flip") + FINALS * (round == trial.rounds)
            run.log(round, {name: numbers.random() for name in names})
        run.finish(trial.rounds, "rounds")


def seconds(tree: Path, *arguments: object) -> float:
    """Of Python with those arguments, and with the monna of that tree."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(tree / part) for part in ("core", "sweeps"))}
    began = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, check=True)
    return time.perf_counter() - began


def command(name: str, file: Path, store: Path, *options: object) -> Callable[[Path], float]:
    return lambda tree: seconds(tree, "-m", "monna_sweeps", name, file, "--store", store, *options)


def until_first_trial(file: Path, tree: Path) -> float:
    """A worker creates a trial's run as it takes the trial up."""
    store, began = Path(mkdtemp(dir=file.parent)), time.time()
    command("run", file, store)(tree)
    experiment = Experiment.require(Location(store), file.stem)
    return min(run.info.start_time for run in experiment.connection.client.search_runs([experiment.id])) / 1e3 - began


def rows(folder: Path, release: Path) -> Iterator[list[str]]:
    small, large, store = folder / "small.yaml", folder / "large.yaml", folder / "store"
    small.write_text(SMALL)
    large.write_text(SWEEP)
    fill(spec.load(large), Location(store))
    for tree in (release, ROOT):  # as an installation has it, with bytecode and compiled kernels
        seconds(tree, "-m", "compileall", tree / "core", tree / "sweeps")
        command("run", small, store)(tree)

    def row(
        work: str, ours: Callable[[Path], float], turns: int, theirs: Callable[[Path], float] | None = None
    ) -> list[str]:
        pairs = [((theirs or ours)(release), ours(ROOT)) for _ in range(turns)]
        ratios, beside = sorted(new / old for old, new in pairs), "`import torch`" if theirs else "release 0.1"
        times = (f"{statistics.median(column):.1f}" for column in zip(*pairs, strict=True))
        return [work, beside, *times, f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"]

    yield row(
        "`status` on 4 trials", command("status", small, store), 9, lambda tree: seconds(tree, "-c", "import torch")
    )
    yield row("`status` on 1,080 trials", command("status", large, store), 9)
    yield row("`run`, until the first trial, new store", partial(until_first_trial, small), 5)
    yield row("`report` on 1,080 trials", command("report", large, store, "--out", folder / "report"), 3)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, released() as tree:
        print_table(["Command", "Beside", "Its s", "s", "Ratio"], rows(Path(scratch), tree))
