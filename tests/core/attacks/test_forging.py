import byzfl
import numpy as np
import pytest
import torch

import monna
from tests.core.definitions import lengths


def one_round(attack, **settings):
    snapshot = monna.Simulation(monna.Trial(n=11, f=3, attack=attack, momentum=0, **settings)).step()
    assert snapshot.byzantine.shape == (3, 7510)
    return snapshot.local.double().numpy(), snapshot.byzantine.double().numpy()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("sign_flip", byzfl.SignFlipping()),
        ({"name": "foe", "z": 3}, byzfl.InnerProductManipulation(tau=2.0)),
        ({"name": "alie", "z": 1.5}, byzfl.ALittleIsEnough(tau=1.5)),
        ({"name": "alie", "z": -0.5}, byzfl.ALittleIsEnough(tau=-0.5)),
        ({"name": "mimic", "target": 2}, byzfl.Mimic(epsilon=2)),
        ("inf", byzfl.Inf()),
    ],
)
def test_agrees_with_byzfl(ours, theirs, either_path):
    honest, forged = one_round(ours)
    np.testing.assert_allclose(forged, np.tile(theirs(honest), (3, 1)), atol=2e-7)


def test_gaussian_is_distributed_as_byzfl_s():
    honest, forged = one_round({"name": "gaussian", "std": 5})
    np.random.seed(0)
    theirs = byzfl.Gaussian(sigma=5.0)(honest)
    quantiles = [0.1, 0.3, 0.5, 0.7, 0.9]
    np.testing.assert_allclose(np.quantile(forged, quantiles), np.quantile(theirs, quantiles), atol=0.3)
    assert abs(np.corrcoef(forged)[0, 1]) < 0.05


def test_automatic_alie():
    honest, forged = one_round({"name": "alie", "z": "auto"})
    # s = 5 + 1 - 3, and Φ⁻¹(8/11) = 0.604585
    np.testing.assert_allclose(forged[0], honest.mean(0) + 0.604585 * honest.std(0, ddof=1), atol=1e-7)


def test_scaled_sign_flip_coordinate_and_nan():
    honest, forged = one_round({"name": "sign_flip", "scale": 4})
    np.testing.assert_allclose(forged[0], -4 * honest.mean(0), atol=1e-6)
    honest, forged = one_round({"name": "coordinate", "z": 2, "index": 5})
    np.testing.assert_allclose(forged[0] - honest.mean(0), 2 * (np.arange(7510) == 5), atol=1e-6)
    assert np.isnan(one_round("nan")[1]).all()


@pytest.mark.parametrize(("name", "reduce"), [("min_max", np.max), ("min_sum", np.sum)])
def test_min_max_and_min_sum_go_just_as_far_as_allowed(name, reduce):
    honest, forged = one_round(name)
    allowed = max(reduce(lengths(honest - row) ** 2) for row in honest)
    assert reduce(lengths(honest - forged[0]) ** 2) == pytest.approx(allowed, rel=1e-4)
    offset, std = honest.mean(0) - forged[0], honest.std(0, ddof=1)
    assert offset @ std / lengths(offset) / lengths(std) == pytest.approx(1, abs=1e-6)


def test_silent_nodes_send_nothing():
    snapshot = monna.Simulation(monna.Trial(n=11, f=3, attack="none", aggregator="mean")).step()
    assert len(snapshot.byzantine) == 0
    torch.testing.assert_close(snapshot.mixed, snapshot.local.mean(0).expand(8, -1))
