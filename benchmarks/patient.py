"""What the attacks that plan ahead cost, in CPU time on one thread."""

from collections.abc import Iterator

import torch

from benchmarks.measuring import ms_in_turns, print_chosen
from benchmarks.ours import training
from monna_sweeps.audit.frozen import named

PATIENT = ("steady", "swell", "planned")
TURNS = 3


def beside_ascent() -> Iterator[list[object]]:
    yield ["Setting", "Rule", "Seconds under `ascent`", *(f"Times that under `{attack}`" for attack in PATIENT)]
    quick = named("quick_2")
    for setting in quick.ranked:
        for rule in ("nna", "median", "geometric_median"):
            world = quick.trial | quick.settings[setting].trial | {"aggregator": rule, "lr": 0.3, "seed": 1}
            greedy, *patient = ms_in_turns([training(world | {"attack": each}) for each in ("ascent", *PATIENT)], TURNS)
            yield [f"`{setting}`", f"`{rule}`", f"{greedy / 1000:.1f}", *(f"{ms / greedy:.2f}" for ms in patient)]


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_chosen(beside_ascent)
