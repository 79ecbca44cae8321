"""How long commands keep their user waiting:  python -m benchmarks.commands

Each time is that of the whole command, start-up included. Name tables as arguments to print only those.
"""

from __future__ import annotations

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from benchmarks.measuring import RELEASE, ROOT, cpu_seconds, print_chosen, source_at, spread
from monna_sweeps import spec
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from monna_sweeps.store.run import Run

SMALL = "trial: {n: 26, f: 5, attack: sign_flip, rounds: 2}\ngrid: {seed: [0, 1, 2, 3]}\nresources: {gpus: 0}\n"
SWEEP = """
trial: {partition: dirichlet, n: 26, rounds: 600, eval_every: 50}
grid:
  aggregator: [nna, mean, median, trimmed_mean, krum]
  attack: [sign_flip, min_max, mimic, label_flip]
  f: [3, 5, 7]
  partition.alpha: [0.1, 1, 5]
  lr: [0.1, 0.75]
  seed: [0, 1, 2]
"""
CELLS_A_SEED = 5000
GRID = """
trial: {{partition: dirichlet, n: 26, rounds: 600}}
grid:
  aggregator: [nna, mean, median, trimmed_mean, krum]
  attack: [sign_flip, alie, mimic, label_flip]
  f: [1, 2, 3, 5, 7]
  partition.alpha: [0.1, 0.3, 1, 3, 10]
  lr: [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]
  seed: {seeds}
"""
CURVES = ["train_loss", "lr", "consensus_distance", "byzantine_weight"]
CURVES += [f"{part}_{name}" for part in ("val", "test") for name in ("accuracy", "loss")]
CLASSES = [f"test_{name}_{label}" for name in ("recall", "precision") for label in range(10)]
FINALS = ["final_val_accuracy", "final_test_accuracy", "final_test_loss", "final_test_accuracy_worst"]


def fill(sweep: spec.Sweep, location: Location) -> None:
    """Record every trial as finished, with random numbers: 172,800 points in all."""
    experiment, numbers = Experiment.open(location, sweep.name), random.Random(0)
    for planned in sweep.trials:
        trial = sweep.trial(planned)
        run = Run.open(experiment.connection, experiment.id, planned.id, planned.name, is_new=True)
        run.begin(trial.flat(), {"group": planned.group})
        for round in range(trial.eval_every, trial.rounds + 1, trial.eval_every):
            names = list(CURVES)
            if trial.attack.name == "label_flip":
                names += CLASSES
            if round == trial.rounds:
                names += FINALS
            run.log(round, {name: numbers.random() for name in names})
        run.finish(trial.rounds, "rounds")


def seconds(command: str, file: Path, store: Path, *options: object) -> float:
    arguments = [sys.executable, "-m", "monna_sweeps", command, file, "--store", store, *options]
    began = time.perf_counter()
    subprocess.run([str(argument) for argument in arguments], capture_output=True, check=True)
    return time.perf_counter() - began


def until_first_trial(file: Path) -> float:
    """A worker creates a trial's run as it takes the trial up."""
    store, began = Path(mkdtemp(dir=file.parent)), time.time()
    seconds("run", file, store)
    experiment = Experiment.require(Location(store), file.stem)
    return min(run.info.start_time for run in experiment.connection.client.search_runs([experiment.id])) / 1e3 - began


def on_a_store() -> Iterator[list[str]]:
    yield ["Command", "Seconds"]
    with TemporaryDirectory() as folder:
        yield from _on_a_store(Path(folder))


def _on_a_store(folder: Path) -> Iterator[list[str]]:
    small, large, store = folder / "small.yaml", folder / "large.yaml", folder / "store"
    small.write_text(SMALL)
    large.write_text(SWEEP)
    fill(spec.load(large), Location(store))
    for file in (small, large):  # A launch compiles the kernels and stores the plan.
        seconds("run", file, store)
    report = partial(seconds, "report", large, store, "--out", folder / "report")
    yield ["`status` on 4 trials", spread([seconds("status", small, store) for _ in range(3)])]
    yield ["`status` on 1,080 trials", spread([seconds("status", large, store) for _ in range(3)])]
    yield ["`run` on a new store, until the first trial", spread([until_first_trial(small) for _ in range(3)])]
    yield ["`report` on 1,080 trials, once", f"{report():.1f}"]


def small_plan() -> Iterator[list[str]]:
    return _plan_beside_release(10_000)


def large_plan() -> Iterator[list[str]]:
    return _plan_beside_release(100_000)


def _plan_beside_release(cells: int) -> Iterator[list[str]]:
    yield ["Command", f"CPU seconds at {RELEASE}", "CPU seconds", "Ratio"]
    with source_at(RELEASE) as earlier:
        file = earlier / "grid.yaml"
        file.write_text(GRID.format(seeds=list(range(cells // CELLS_A_SEED))))
        then, now = (cpu_seconds(partial(_plan, file, source)) for source in (earlier, ROOT))
    yield [f"`plan` on {cells:,} cells", f"{then:.1f}", f"{now:.1f}", f"{now / then:.2f}"]


def _plan(file: Path, source: Path) -> None:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(source / part) for part in ("core", "sweeps"))}
    arguments = [sys.executable, "-m", "monna_sweeps", "plan", file.name, "--store", "store"]
    subprocess.run(arguments, cwd=file.parent, env=environment, capture_output=True, check=True)


if __name__ == "__main__":
    print_chosen(on_a_store, small_plan, large_plan)
