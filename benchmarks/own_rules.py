"""What a rule of the user's costs, in CPU time on one thread. Name tables as arguments to print only those."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

import monna
from benchmarks.measuring import ROOT, cpu_seconds, ms_in_turns, print_chosen
from benchmarks.ours import COMMON, plain_function, training
from monna_sweeps.audit.frozen import named

Rows = Iterator[list[object]]
PEERS = COMMON | {"n": 26, "f": 5}
SEARCHES = {"`alie`": "alie", "`ascent`, `apart`": {"name": "ascent", "apart": True}}
AUDITED_ROUNDS = 20


@monna.aggregator
def plain_trimmed_mean(vectors: Tensor, f: int) -> Tensor:
    return vectors.sort(0).values[f : len(vectors) - f].mean(0)


@monna.aggregator
def near_median(vectors: Tensor, f: int) -> Tensor:
    """No stand-in serves it exactly."""
    return vectors[(vectors - vectors.median(0).values).norm(dim=1).argsort()[: len(vectors) - f]].mean(0)


@monna.aggregator
class ClippingClass(monna.Rule):
    def init(self, context: monna.Context) -> monna.State:
        return {"centre": torch.zeros(context.d)}

    def apply(self, state: monna.State, inbox: monna.Inbox) -> tuple[Tensor, monna.State]:
        offsets = inbox.updates - state["centre"]
        lengths = offsets.norm(dim=1)
        centre = state["centre"] + (lengths.median() / lengths).clamp(max=1) @ offsets / inbox.k
        return centre, {"centre": centre}


def searches() -> Rows:
    yield ["Rule", "ms under `sign_flip`", *(f"Times that under {label}" for label in SEARCHES)]
    for rule, turns in {"plain_function": 9, "clipping_class": 5, "plain_trimmed_mean": 3, "near_median": 3}.items():
        rounds = [_round(PEERS | {"aggregator": rule, "attack": each}) for each in ("sign_flip", *SEARCHES.values())]
        blind, *searched = ms_in_turns(rounds, turns)
        yield [f"`{rule}`", f"{blind:.0f}", *(f"{ms / blind:.1f}" for ms in searched)]


def bare_calls() -> Rows:
    """Each receiver holds other vectors in another order, so a real call cannot do without gathering them."""
    yield ["Bare calls on", "Their ms", "Gradients ms", "Round ms", "Ratio"]
    honest = PEERS["n"] - PEERS["f"]
    trial = monna.Trial(**PEERS | {"aggregator": "plain_function"})
    models = monna.Simulation(trial, data=_data()).step().local

    def on_one_matrix() -> None:
        for pivot in models:
            plain_function(models, PEERS["f"], pivot)

    def on_gathered() -> None:
        for pivot in models:
            plain_function(models.index_select(0, torch.randperm(honest)), PEERS["f"], pivot)

    alone = _round(COMMON | {"protocol": "solo", "n": honest, "attack": "none"})
    works = [_round(PEERS | {"aggregator": "plain_function"}), alone, on_gathered, on_one_matrix]
    whole, gradients, *bare = ms_in_turns(works, 15)
    for label, ms in zip(("each receiver's gathered vectors", "one matrix for all"), bare, strict=True):
        yield [label, f"{ms:.0f}", f"{gradients:.1f}", f"{whole:.0f}", f"{whole / (ms + gradients):.2f}"]


def audit() -> Rows:
    """Every attack of each setting, at one rate and seed and for fewer rounds. Ray and the store are left out."""
    yield ["Setting", "Seconds for `reputation`", "Seconds for `multi_krum`", "Ratio"]
    monna.plugins.use([ROOT / "examples" / "reputation.py"])
    quick, totals = named("quick_2"), torch.zeros(2)
    for name, setting in quick.settings.items():
        world, seconds = quick.trial | setting.trial | {"lr": 0.1, "seed": 1}, torch.zeros(2)
        # All settings are shortened alike, so that each keeps its share of the audit.
        world["rounds"] = world["rounds"] * AUDITED_ROUNDS // quick.trial["rounds"]
        for attack in ("none", *(setting.backdoors or monna.SUITES[quick.suite])):
            for column, rule in enumerate(("reputation", "multi_krum")):
                seconds[column] += cpu_seconds(training(world | {"attack": _shortened(attack), "aggregator": rule}))
        totals += seconds
        yield [f"`{name}`", *_compared(seconds)]
    yield ["All", *_compared(totals)]


def _shortened(attack: Any) -> Any:
    """`planned` plans the same share of the rounds as in the audit."""
    return {"name": attack, "horizon": 3} if attack == "planned" else attack


def _compared(seconds: Tensor) -> list[str]:
    return [*(f"{each:.2f}" for each in seconds), f"{seconds[0] / seconds[1]:.1f}"]


@cache
def _data() -> monna.Data:
    return monna.Trial(**COMMON).load_data()


def _round(settings: Mapping[str, Any]) -> Callable[[], object]:
    simulation = monna.Simulation(monna.Trial(**settings), data=_data())
    simulation.run(1)
    return lambda: simulation.run(1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_chosen(searches, bare_calls, audit)
