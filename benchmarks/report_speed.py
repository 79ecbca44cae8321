"""How long `monna report` takes on 1,000 trials:  python -m benchmarks.report_speed

The store is real and its numbers are random. The time is that of the whole command, start-up included.
"""

from __future__ import annotations

import os
import random
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import print_table
from monna_sweeps import spec
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from monna_sweeps.store.run import Run

TARGET_SECONDS = 60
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


def fill(sweep: spec.Sweep, location: Location) -> int:
    """Record every trial as finished, and return how many points that took."""
    experiment, numbers, points = Experiment.open(location, sweep.name), random.Random(0), 0
    for planned in sweep.trials:
        trial = planned.trial
        run = Run.open(experiment.connection, experiment.id, planned.id, planned.name, is_new=True)
        run.begin(trial.flat(), {"group": planned.group})
        for round in range(trial.eval_every, trial.rounds + 1, trial.eval_every):
            names = CURVES + CLASSES * (trial.attack.name == "label_flip") + FINALS * (round == trial.rounds)
            run.log(round, {name: numbers.random() for name in names})
            points += len(names)
        run.finish(trial.rounds, "rounds")
    return points


def main() -> None:
    with TemporaryDirectory() as folder:
        file, store, out = Path(folder, "speed.yaml"), Path(folder, "store"), Path(folder, "report")
        file.write_text(SWEEP)
        sweep = spec.load(file)
        points = fill(sweep, Location(store))
        command = [sys.executable, "-m", "monna_sweeps", "report", file, "--store", store, "--out", out]
        began = os.times()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        ended = os.times()
        figures = len(list(out.glob("figures/*.png")))
    seconds = ended.elapsed - began.elapsed
    busy = ended.children_user + ended.children_system - began.children_user - began.children_system
    verdict = "met" if seconds < TARGET_SECONDS else "missed"
    print_table(
        ["Trials", "Stored points", "Figures", "`monna report`, s", "CPU, s", "Target, s"],
        [
            [
                f"{len(sweep.trials):,}",
                f"{points:,}",
                figures,
                f"{seconds:.1f}",
                f"{busy:.1f}",
                f"{TARGET_SECONDS}, {verdict}",
            ]
        ],
    )


if __name__ == "__main__":
    main()
