"""Newton's steps, which a GPU takes, on inputs where Weiszfeld's are slow."""

import numpy as np
import pytest
import torch

import monna
from benchmarks.limits import operations

FORGED = {
    "like the honest": lambda honest, noise: noise,
    "equal and near": lambda honest, noise: 0 * noise + honest.mean(0) + abs(noise[0, 0]) * honest.std(0),
    "nearly equal": lambda honest, noise: honest.mean(0) + honest.std(0) / 2 + 1e-3 * noise,
    "equal and far": lambda honest, noise: 0 * noise + 1e4 * noise[0],
    "huge": lambda honest, noise: 1e15 * noise,
}


def by_weiszfeld(x):
    point = np.median(x, 0) + 1e-3
    for _ in range(20_000):
        weights = 1 / np.maximum(np.linalg.norm(x - point, axis=1), 1e-10)
        previous, point = point, weights @ x / weights.sum()
        if np.abs(point - previous).max() < 1e-12:
            break
    return point


@pytest.mark.parametrize("widths", [[1], [1, 1], [1, 0.03, 0.03], [1] * 300], ids=["line", "plane", "thin", "wide"])
@pytest.mark.parametrize("forged", FORGED)
def test_it_finds_the_minimum(as_on_a_gpu, forged, widths):
    rng = np.random.default_rng(0)
    for k, f in [(5, 1), (21, 5), (21, 9), (11, 2)]:
        honest, noise = np.split(rng.normal(size=(k, len(widths))) * widths, [k - f])
        x = torch.tensor(np.r_[honest, FORGED[forged](honest, noise)], dtype=torch.float32)
        error = monna.aggregate("geometric_median", x, f=f).numpy() - by_weiszfeld(x.double().numpy())
        assert np.linalg.norm(error) < 3e-5 * np.linalg.norm(widths)


def test_a_majority_at_one_point_is_the_answer(as_on_a_gpu):
    x = torch.tensor([[1.0, 2.0]] * 4 + [[5.0, 0.0], [torch.nan, 1.0], [9.0, 9.0]])
    assert monna.aggregate("geometric_median", x, f=3).tolist() == [1, 2]


def test_a_round_off_the_cpu_launches_few_operations():
    assert 200 < operations({"dataset": "digits", "n": 26, "f": 5, "aggregator": "geometric_median"}) <= 500
