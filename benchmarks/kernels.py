"""Each of the CPU's kernels beside plain torch:  python -m benchmarks.kernels. One that gains under 20% should go."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import numpy as np
import torch

import monna
from benchmarks.measuring import median_ms, print_table, spread
from benchmarks.ours import COMMON
from monna import backends, ops
from monna.context.meaning import Meaning
from monna.defence.pool import Pool

D = 79_510
TRAINED = [("mlp", "dsgd"), ("mlp", {"name": "fedavg", "local_steps": 5}), ("cnn", "dsgd"), ("cnn_bn", "dsgd")]
Work = Callable[[], object]


def _operations() -> Iterator[tuple[str, Work]]:
    torch.manual_seed(0)
    few, many, scores = torch.randn(22, D), torch.randn(209, D // 20), torch.rand(21, 21, 21, dtype=torch.float64)
    held, held_of_many = torch.randint(22, (21, 21)), torch.rand(208, 209).argsort(1)[:, :208]
    mean, weights, out = few.mean(0), torch.rand(21, 22), torch.empty(21, D)
    pool = Pool(many, many.mean(0))
    meaning = Meaning(0, monna.Layers({"vector": (many.shape[1],)}), "models", 1.0, None)
    inbox = monna.BatchedInbox(pool, held_of_many, held_of_many[:, 0], 52, monna.Key("0"), np.arange(208), meaning)
    yield "Gram matrix, n 26", partial(ops.centred_gram, few, mean, mean[None])
    yield "Gram matrix, n 260", partial(ops.centred_gram, many, many[0], many[:1])
    yield "Mixing, n 26", lambda: backends.of(few).combine(weights, few, torch.zeros(22, dtype=torch.bool), out)
    yield "Deviations, n 26", partial(ops.deviation, few, mean)
    yield "The nearest, n 26", partial(ops.lowest, scores, 16)
    yield "Krum's scores, n 260", partial(inbox.nearest_sums, 154)
    for n, vectors, received, f in [
        (26, few[:, : D // 10].contiguous(), held, 5),
        (260, many[:, :200].contiguous(), held_of_many, 52),
    ]:
        yield f"Trimmed mean, n {n}", partial(ops.trimmed_mean, vectors, received, f)
        yield f"Mean near the median, n {n}", partial(ops.mean_near_median, vectors, received, received.shape[1] - f)


def _with_kernels(state: str, work: Work) -> object:
    with mock.patch.dict(os.environ, MONNA_KERNELS=state):
        return work()


def _row(title: str, plain: Work, compiled: Work) -> list[str]:
    turns = [[median_ms(each, seconds=0.1, warm_up=1, least=1) for each in (plain, compiled)] for _ in range(9)]
    return [title, *(f"{ms:.3g}" for ms in np.median(turns, 0)), spread([slow / fast for slow, fast in turns])]


def rows() -> Iterator[list[str]]:
    like = torch.empty(0)

    def on(backend: backends.Plain, work: Work) -> None:
        with backends.kept(backend, like):
            work()

    pair = [_with_kernels(state, backends.for_cpu) for state in ("off", "on")]
    for title, work in _operations():
        yield _row(title, *(partial(on, backend, work) for backend in pair))
    data = monna.Trial(**COMMON).load_data()
    for model, protocol in TRAINED:
        trial = monna.Trial(**COMMON | {"protocol": protocol, "n": 21, "model": model})
        simulations = [_with_kernels(state, partial(monna.Simulation, trial, data=data)) for state in ("off", "on")]
        title = f"Training `{model}`: a `{trial.protocol.name}` round with the mean"
        yield _row(title, *(partial(each.run, 1) for each in simulations))


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_table(["Kernel", "Plain torch ms", "ms", "Gain"], rows())
