"""What can be known of the GPU's path without a GPU."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import monna
from monna.backends import cuda

ROOT = Path(__file__).parents[3]


def settings():
    cudnn = torch.backends.cudnn
    return cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark, torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(("mode", "expected"), [("", (False, True, False, True)), ("fast", (True, False, True, False))])
def test_a_gpu_computes_reproducibly_unless_asked_and_only_within_the_trial(as_on_a_gpu, monkeypatch, mode, expected):
    monkeypatch.setenv("MONNA_GPU", mode)
    seen, before = set(), settings()

    class Watched(nn.Linear):
        def forward(self, x):
            seen.add(settings())
            return super().forward(x.flatten(1))

    monna.model("watched")(lambda shape, classes: Watched(64, classes))
    simulation = monna.Simulation(monna.Trial(model="watched", n=3))
    seen.clear()
    simulation.step()
    simulation.evaluate()
    assert seen == {expected}
    assert settings() == before


def test_an_unknown_mode_is_refused(as_on_a_gpu, monkeypatch):
    monkeypatch.setenv("MONNA_GPU", "quick")
    with pytest.raises(monna.SettingError, match="MONNA_GPU: 'quick' is not valid"):
        monna.Simulation(monna.Trial())


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, torch.AcceleratorError])
def test_a_fault_of_the_device_does_not_choose_the_slow_path(as_on_a_gpu, monkeypatch, error):
    def fail(*arguments, **options):
        raise error("of the device")

    monkeypatch.setattr(torch, "vmap", fail)
    with pytest.raises(error, match="of the device"):
        monna.Simulation(monna.Trial(model="cnn_bn", n=3))


def test_smea_keeps_its_batches_within_cusolvers_limit(monkeypatch):
    batches, eigvalsh = [], torch.linalg.eigvalsh
    monkeypatch.setattr(torch.linalg, "eigvalsh", lambda m: batches.append(m.shape[:-2].numel()) or eigvalsh(m))
    monna.Simulation(monna.Trial(n=30, f=2, attack="sign_flip", aggregator="smea", model="linear"), "meta").step()
    monna.aggregate("smea", torch.eye(18), f=8)
    assert sum(batches) > 43_758
    assert max(batches) <= 16_384


def test_a_gpu_that_is_not_there_has_a_cause():
    assert bool(cuda.problem()) != torch.cuda.is_available()


@pytest.mark.slow
def test_the_gpu_check_needs_no_ray_mlflow_numba_or_data(tmp_path, monkeypatch):
    monkeypatch.setenv("MONNA_DATA", str(tmp_path))
    program = (
        "import runpy, sys; sys.modules.update(dict.fromkeys(['ray', 'mlflow', 'numba', 'monna_sweeps'])); "
        "runpy.run_module('benchmarks.gpu', run_name='__main__')"
    )
    command = [sys.executable, "-c", program, "--device", "cpu", "quafl, cnn_bn", "caf", "spectral"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| same | same |") == 3, done.stdout + done.stderr
    assert not list(tmp_path.iterdir())
