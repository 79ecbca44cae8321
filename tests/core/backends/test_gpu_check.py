"""`benchmarks.gpu` tells a device that merely rounds otherwise from one that is wrong."""

import pytest
import torch

import monna
from benchmarks import gpu

EVERY_CASE = dict(gpu.cases())
CASES = {name: settings for name, settings in EVERY_CASE.items() if name not in gpu.NOISY}
# Their results jump at a tie, or at a change of sign.
JUMPY = ["spectral", "dissensus", "ascent", "foe", "bulyan", "rlr", "sign_guard"]


def distance_of_a_device(name, error, monkeypatch):
    """On that device, every weight is off by about `error` of its size."""
    generator, sound = torch.Generator().manual_seed(0), gpu.on

    def inexact(*arguments):
        simulation = sound(*arguments)
        load = simulation.load_state_dict

        def load_inexactly(state):
            factors = 1 + error * torch.randn(state["models"].shape, generator=generator)
            load(state | {"models": state["models"] * factors})

        simulation.load_state_dict = load_inexactly
        return simulation

    monkeypatch.setenv("MONNA_KERNELS", "off")
    monkeypatch.setattr(gpu, "on", inexact)
    return gpu.distance_from_cpu("cpu", monna.Trial(**gpu.SMALL | CASES[name]), gpu.made_up((1, 8, 8), 1437, 360))


@pytest.mark.parametrize("name", EVERY_CASE)
def test_each_case_is_a_valid_trial(name):
    monna.Trial(**gpu.SMALL | EVERY_CASE[name])


@pytest.mark.parametrize(
    "name", [name if name in JUMPY else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_a_device_that_only_rounds_otherwise_passes(name, monkeypatch):
    assert distance_of_a_device(name, 2**-23, monkeypatch) <= gpu.TOLERANCE


@pytest.mark.parametrize("name", ["spectral", "monna, mlp"])
def test_a_device_with_the_ten_bits_of_tf32_does_not(name, monkeypatch):
    assert distance_of_a_device(name, 2**-11, monkeypatch) > gpu.TOLERANCE
