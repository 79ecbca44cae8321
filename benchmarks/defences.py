"""A `dsgd` round at n 100 under each rule that acts on updates, beside one under `multi_krum`.

python -m benchmarks.defences
"""

import statistics
import time

import torch

import monna
from benchmarks.measuring import print_table, spread
from benchmarks.ours import COMMON

RULES = ["multi_krum", "dnc", "sign_guard", "fltrust", "foolsgold", "flame", "rlr"]
SETTINGS = COMMON | {"protocol": "dsgd", "n": 100, "f": 20, "trusted": 100}
WARM_UP, TURNS, ROUNDS = 3, 7, 5


def round_ms(simulation: monna.Simulation) -> float:
    start = time.perf_counter()
    simulation.run(ROUNDS)
    assert not simulation.diverged
    return 1000 * (time.perf_counter() - start) / ROUNDS


def rows() -> list[list[str]]:
    """The rules take turns, so that a drift of the machine's speed meets them all."""
    data = monna.Trial(**SETTINGS).load_data()
    simulations = [monna.Simulation(monna.Trial(**SETTINGS, aggregator=rule), data=data) for rule in RULES]
    for simulation in simulations:
        simulation.run(WARM_UP)
    times = list(zip(*([round_ms(each) for each in simulations] for _ in range(TURNS)), strict=True))
    lines = []
    for rule, own in zip(RULES, times, strict=True):
        ratios = [ms / reference for ms, reference in zip(own, times[0], strict=True)]
        lines.append([f"`{rule}`", f"{statistics.median(own):.0f}", spread(ratios)])
    return lines


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_table(["Rule", "ms", "Times `multi_krum`"], rows())
