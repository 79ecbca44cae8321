"""What this machine can do at best, and what a round asks of it."""

from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import monna
from benchmarks.measuring import median_ms

_SIDE = 1536


def machine() -> dict[str, float]:
    """Per ms on one thread: the arithmetic of the better of two BLAS libraries, and the bytes of a copy in memory."""
    matrix = np.ones((_SIDE, _SIDE), np.float32)
    product = min(median_ms(lambda each=each: each @ each, 0.5) for each in (matrix, torch.from_numpy(matrix)))
    source, target = torch.ones(2, 1 << 26)
    return {"flops": 2 * _SIDE**3 / product, "bytes": 2 * source.nbytes / median_ms(lambda: target.copy_(source), 0.5)}


def demands(settings: dict[str, Any]) -> dict[str, float]:
    """A round's arithmetic by the textbook, and the bytes that it moves if each stage makes one pass.

    Training reads and writes a node's model and momentum. Mixing reads the messages once for their distances and once
    to combine them, and writes each receiver's result.
    """
    trial = monna.Trial(**settings)
    module, facts = trial.model((1, 28, 28), 10), trial.dataset.spec.facts
    with FlopCounterMode(display=False) as counter:
        module(torch.zeros(trial.batch_size, *facts.shape)).sum().backward()
    d = sum(parameter.numel() for parameter in module.parameters())
    if seats := trial.protocol.options.get("clients_per_round"):
        batches = facts.train_size * (1 - trial.validation) / trial.n / trial.batch_size
        return {"flops": seats * (batches * counter.get_total_flops() + 2 * d), "bytes": 4 * d * 2 * seats}
    honest, messages = trial.honest, trial.honest + 1  # attackers send one vector
    mixes = trial.n if trial.pre_aggregators else honest
    models, results = (0, 1) if trial.protocol().has_server else (honest, honest)
    return {
        "flops": honest * counter.get_total_flops() + messages * (messages + 2 * mixes) * d,
        "bytes": 4 * d * (2 * (models + honest) + 2 * messages + results),
    }


def measured(settings: dict[str, Any]) -> tuple[dict[str, float], dict[str, float], float]:
    """The machine's rates, a round's demands and its ms, in one process."""
    simulation = monna.Simulation(monna.Trial(**settings))
    return machine(), demands(settings), median_ms(lambda: simulation.run(1), warm_up=1)


class _Launches(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        self.count += not operation.is_view
        return operation(*arguments, **keywords or {})


def operations(settings: dict[str, Any]) -> int:
    """How many a round launches off the CPU, views aside. The meta device takes a GPU's path, and computes nothing."""
    simulation = monna.Simulation(monna.Trial(attack="sign_flip", **settings), "meta")
    simulation.run(1)
    with _Launches() as launches:
        simulation.run(1)
    return launches.count
