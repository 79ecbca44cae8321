"""Measurements of the simulator. Each runs in a process of its own."""

import statistics
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import monna
from benchmarks.measuring import cpu_ms, cpu_seconds, median_ms
from monna.attackers.attackers import Attackers
from monna.channel.link import Link
from monna.defence.defence import Defence

COMMON = {"dataset": "fashion_mnist", "batch_size": 25, "lr": 0.1, "attack": "sign_flip", "rounds": 10**6}


@monna.aggregator
def plain_function(vectors: torch.Tensor, f: int, pivot: torch.Tensor) -> torch.Tensor:
    """`nna`, as a plug-in would write it."""
    return vectors[(vectors - pivot).norm(dim=1).argsort()[: len(vectors) - f]].mean(0)


def round_ms(settings: dict[str, Any], device: str = "cpu") -> dict[str, float]:
    """The median round, and the shares of it that its phases take."""
    simulation = monna.Simulation(monna.Trial(**COMMON | settings), device)
    total = median_ms(_waiting(lambda: simulation.run(1), device))
    spent = Counter[str]()

    def timed(phase: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            _waiting(lambda: None, device)()
            start = time.perf_counter()
            result = _waiting(work, device)(*arguments, **keywords)
            spent[phase] += time.perf_counter() - start
            return result

        return wrapper

    Attackers.forge = timed("attack", Attackers.forge)
    Defence.serve = timed("mixing", Defence.serve)
    Link.send = timed("codecs", Link.send)
    timed("all", simulation.run)(max(2, round(1000 / total)))
    shares = {phase: spent[phase] / spent["all"] for phase in ("attack", "mixing", "codecs")}
    return {"total": total, "gradients": total * (1 - sum(shares.values()))} | {k: total * v for k, v in shares.items()}


def in_turns(*settings: dict[str, Any]) -> list[list[float]]:
    """For each of three turns, the CPU ms of a round under each of the settings."""
    rounds = [partial(monna.Simulation(monna.Trial(**COMMON | each)).run, 1) for each in settings]
    for one_round in rounds:
        one_round()
    return [[cpu_ms(one_round) for one_round in rounds] for _ in range(3)]


def training(settings: dict[str, Any]) -> Callable[[], None]:
    """A whole trial to time, with its scoring."""
    trial = monna.Trial(**settings)

    def train() -> None:
        simulation = monna.Simulation(trial)
        while not simulation.finished:
            simulation.advance()
        simulation.evaluate()

    monna.Simulation(trial).run(1)  # loads the data and the compiled loops
    return train


def trial_seconds(settings: dict[str, Any]) -> dict[str, float]:
    """The CPU seconds of a whole trial's parts. Those of training and of the curves are scaled up from three points."""
    trial = monna.Trial(**COMMON | settings)
    simulation, points = monna.Simulation(trial), []
    for _ in range(3):
        unscored = cpu_seconds(partial(simulation.run, trial.eval_every - 1)) / (trial.eval_every - 1)
        points.append((unscored, cpu_seconds(simulation.advance) - unscored))
    a_round, a_point = map(statistics.median, zip(*points, strict=True))
    final = cpu_seconds(simulation.evaluate) + cpu_seconds(simulation.artifacts)
    assert not simulation.diverged
    return {"training": a_round * trial.rounds, "curves": a_point * trial.rounds / trial.eval_every, "final": final}


def peak_memory(settings: dict[str, Any], device: str = "cpu") -> dict[str, float]:
    """The time of a round, and the most bytes in use beyond the libraries and the data. Linux only."""
    trial = monna.Trial(**COMMON | settings)
    data = trial.load_data()
    # Loads the compiled loops, which count as libraries.
    small = {"dataset": "digits", "n": 64, "f": min(5, trial.f), "model": "linear", "protocol": trial.protocol.name}
    monna.Simulation(monna.Trial(**COMMON | settings | small), device, data=_tiny(data)).run(1)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    simulation = monna.Simulation(trial, device, data=data)
    ms = median_ms(_waiting(lambda: simulation.run(1), device), seconds=1, warm_up=1, least=1)
    peak = _resident("VmHWM") - before
    if device != "cpu":
        peak = torch.cuda.max_memory_allocated() - data.train_x.nbytes - data.test_x.nbytes
    state = sum(tensor.nbytes for tensor in simulation.state_dict().values())
    return {"ms": ms, "peak": peak, "state": state, "row": 4 * simulation.state_dict()["models"].shape[1]}


def _resident(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def _tiny(data: monna.Data) -> monna.Data:
    return monna.Data(data.train_x[:2000], data.train_y[:2000], data.test_x[:100], data.test_y[:100])


def _waiting(work: Callable[..., Any], device: str) -> Callable[..., Any]:
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        result = work(*arguments, **keywords)
        if device != "cpu":
            torch.cuda.synchronize()
        return result

    return wrapper
