"""Rounds beside those of an earlier commit, by default the latest release:  python -m benchmarks.against_release [REV]

The two take turns, since a shared machine's speed drifts.
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.measuring import ONE_THREAD, RELEASE, ROOT, print_table, source_at

TURNS, TURN_SECONDS = 25, 0.05
COMMON = {"dataset": "fashion_mnist", "n": 26, "f": 5, "attack": "sign_flip", "rounds": 10**6}
NNM = {"protocol": "dsgd", "pre_aggregators": ["nnm"], "aggregator": "trimmed_mean"}
LOCAL = {"n": 100, "aggregator": "median", "batch_size": 10, "lr": 0.01}
FEW_STEPS = {"clients_per_round": 20, "local_steps": 5}
ALIE = {"name": "alie", "z": "search", "aim": "distance"}
WORK: dict[str, dict[str, Any]] = {
    "`monna`, `nna`": {},
    "the same at n 100, f 20": {"n": 100, "f": 20},
    "the same on `digits`": {"dataset": "digits"},
    "the same with `cnn`": {"model": "cnn"},
    "the same under `alie`": {"attack": ALIE},
    "the same under `alie`, on `digits`": {"attack": ALIE, "dataset": "digits"},
    "the same under `label_flip`": {"attack": "label_flip"},
    "the same under `ascent`": {"attack": "ascent"},
    "`monna`, `multi_krum`": {"aggregator": "multi_krum"},
    "`monna`, `trimmed_mean`": {"aggregator": "trimmed_mean"},
    "`monna`, `geometric_median`": {"aggregator": "geometric_median"},
    "`dsgd`, `nnm` + `trimmed_mean`": NNM,
    "the same under `alie` ": NNM | {"attack": ALIE},
    "the same on `digits` ": NNM | {"dataset": "digits"},
    "`dsgd`, `foolsgold`": {"protocol": "dsgd", "aggregator": "foolsgold"},
    "`gossip` on a ring, `dissensus`": {"protocol": "gossip", "topology": "ring", "f": 1, "attack": "dissensus"},
    "`fedavg`, `qsgd`": LOCAL | {"protocol": {"name": "fedavg", **FEW_STEPS}, "uplink": "qsgd"},
    "`fedavg`, `cnn_bn`": LOCAL | {"protocol": {"name": "fedavg", **FEW_STEPS}, "model": "cnn_bn"},
    "`scaffold`": LOCAL | {"protocol": {"name": "scaffold", **FEW_STEPS}},
    "`adaptive_fedavg`": LOCAL | {"protocol": {"name": "adaptive_fedavg", "server_lr": 0.01, **FEW_STEPS}},
    "`quafl`": LOCAL | {"protocol": {"name": "quafl", **FEW_STEPS}},
}
# Told a trial's settings, it builds that trial and warms it up. Told a number, it times that many rounds.
SERVANT = """
import json, sys, time
import monna

for order in map(json.loads, sys.stdin):
    if isinstance(order, dict):
        simulation, order = monna.Simulation(monna.Trial(**order)), 1
        simulation.run(2)
    start = time.perf_counter()
    simulation.run(order)
    print((time.perf_counter() - start) / order if not simulation.diverged else "diverged", flush=True)
"""


@contextmanager
def _servant(core: Path) -> Iterator[subprocess.Popen]:
    environment, pipes = os.environ | ONE_THREAD | {"PYTHONPATH": str(core)}, subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", SERVANT], env=environment, stdin=pipes, stdout=pipes, text=True
    ) as one:
        yield one


def _seconds(servant: subprocess.Popen, order: object) -> float:
    print(json.dumps(order), file=servant.stdin, flush=True)
    return float(servant.stdout.readline())


def _rows(then: subprocess.Popen, now: subprocess.Popen) -> Iterator[list[object]]:
    for work, settings in WORK.items():
        rounds = max(1, round(TURN_SECONDS / max(_seconds(each, COMMON | settings) for each in (then, now))))
        pairs = [(_seconds(then, rounds), _seconds(now, rounds)) for _ in range(TURNS)]
        low, ratio, high = statistics.quantiles(new / old for old, new in pairs)
        times = [f"{1000 * statistics.median(column):.2f}" for column in zip(*pairs, strict=True)]
        yield [work.strip(), *times, f"{ratio:.2f} ({low:.2f} to {high:.2f})"]


if __name__ == "__main__":
    commit = sys.argv[1] if len(sys.argv) > 1 else RELEASE
    with source_at(commit) as earlier, _servant(earlier / "core") as then, _servant(ROOT / "core") as now:
        print_table(["Round", f"ms at {commit}", "ms", "Ratio (quartiles)"], _rows(then, now))
