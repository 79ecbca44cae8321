"""What can be known of the GPU's path without a GPU."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn

import monna
from benchmarks import gpu
from monna import backends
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


FLAGS = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn)
WAYS_TO_SET_PRECISION = {
    "older, products": lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
    "older, medium": lambda: torch.set_float32_matmul_precision("medium"),
    "older, convolutions": lambda: setattr(torch.backends.cudnn, "allow_tf32", False),
    "newer, products": lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    "newer, convolutions": lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
    "newer, all TF32": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    "newer, all exact": lambda: setattr(torch.backends, "fp32_precision", "ieee"),
}


def precisions():
    """Of the GPU's products, the CPU's products, convolutions and recurrent layers. `none` is full precision."""
    return tuple(flag.fp32_precision.replace("none", "ieee") for flag in FLAGS)


@pytest.fixture
def _torch_s_own_precision_afterwards():
    yield
    torch.backends.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    FLAGS[0].fp32_precision = FLAGS[1].fp32_precision = "none"
    torch.backends.cudnn.allow_tf32 = True


@pytest.fixture
def seen(_torch_s_own_precision_afterwards):
    """The precisions under which the rule `watching` has run, and what torch's older flag then said of products."""
    seen = set()

    @monna.aggregator
    def watching(vectors):
        seen.add((*precisions(), torch.backends.cuda.matmul.allow_tf32))
        return vectors.mean(0)

    return seen


@pytest.mark.parametrize("way", WAYS_TO_SET_PRECISION)
def test_a_trial_has_full_precision_whatever_is_set_and_leaves_that_as_it_was(as_on_a_gpu, seen, way):
    WAYS_TO_SET_PRECISION[way]()
    before = precisions()
    monna.Simulation(monna.Trial(aggregator="watching", model="linear", n=3)).step()
    assert seen == {("ieee", "ieee", "ieee", "ieee", False)}
    assert precisions() == before


@pytest.mark.parametrize("mode", ["reproducible", "fast"])
def test_the_defence_has_full_products_though_the_model_has_just_allowed_less(either_path, seen, monkeypatch, mode):
    class Hasty(nn.Linear):
        def forward(self, x):
            torch.set_float32_matmul_precision("medium")
            return super().forward(x.flatten(1))

    monkeypatch.setenv("MONNA_GPU", mode)
    monna.model("hasty")(lambda shape, classes: Hasty(64, classes))
    monna.Simulation(monna.Trial(aggregator="watching", model="hasty", n=3)).step()
    assert {each[:2] for each in seen} == {("ieee", "ieee")}


@pytest.mark.slow
def test_products_are_full_though_the_environment_allows_tf32(monkeypatch):
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    program = "import torch\nfrom monna.backends import cuda\n"
    program += "with cuda.arithmetic(): print(torch.backends.cuda.matmul.fp32_precision)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "ieee\n"


def test_a_rule_that_is_called_alone_has_full_products(seen):
    torch.set_float32_matmul_precision("medium")
    monna.aggregate("watching", torch.eye(3))
    assert {each[:2] for each in seen} == {("ieee", "ieee")}


FAULTS = [
    torch.OutOfMemoryError("CUDA out of memory."),
    torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
    RuntimeError("GET was unable to find an engine to execute this computation"),
]


@pytest.mark.parametrize("fault", FAULTS, ids=str)
def test_a_fault_of_the_device_does_not_choose_the_slow_path(as_on_a_gpu, monkeypatch, fault):
    monkeypatch.setattr(torch, "vmap", mock.Mock(side_effect=fault))
    with pytest.raises(RuntimeError) as raised:
        monna.Simulation(monna.Trial(model="cnn_bn", n=3))
    assert raised.value is fault


def test_a_fault_of_the_device_is_not_blamed_on_the_model(monkeypatch):
    trial = monna.Trial(n=3)
    trial.check()
    monkeypatch.setattr(nn.Module, "to", mock.Mock(side_effect=FAULTS[2]))
    with pytest.raises(RuntimeError, match="CUBLAS"):
        monna.Simulation(trial)


def test_a_fault_of_the_device_is_not_taken_for_a_rule_without_a_gradient():
    @monna.aggregator
    def unlucky(vectors):
        if vectors.requires_grad:
            raise FAULTS[2]
        return vectors.mean(0)

    trial = monna.Trial(protocol="dsgd", n=4, f=1, attack="through_defence", aggregator="unlucky", model="linear")
    with pytest.raises(RuntimeError, match="CUBLAS"):
        monna.Simulation(trial).step()


def test_tensors_on_two_devices_are_no_fault_of_either():
    assert not cuda.is_fault(RuntimeError("Expected all tensors to be on the same device, but found cuda:0 and cpu!"))


@pytest.mark.parametrize(
    ("last", "resumes"), [(3, False), (15, False), (15, True), pytest.param(63, True, marks=pytest.mark.slow)]
)
def test_the_records_end_where_a_trial_diverged_between_evaluations(monkeypatch, last, resumes):
    """With 100 nodes, the timelines are halved in round 65, and that of the projection in rounds 17 and 33 too."""

    @monna.lr_schedule
    class Exploding(monna.Schedule):
        def rate(self, lr, round, memory):
            return lr if round + 1 < last else torch.inf

    def records():
        simulation = monna.Simulation(trial, data=data)
        simulation.run(last + 2)
        if resumes:
            state, simulation = simulation.state_dict(records=True), monna.Simulation(trial, data=data)
            simulation.load_state_dict(state)
        simulation.run(2)
        return simulation.records()

    settings = {"protocol": "dsgd", "n": 100, "f": 10, "attack": "label_flip", "aggregator": "cge", "model": "linear"}
    trial, data = monna.Trial(lr_schedule="exploding", eval_every=80, **settings), gpu.made_up((4,), 300, 10)
    monkeypatch.setenv("MONNA_KERNELS", "off")
    expected = records()
    monkeypatch.setattr(backends, "for_cpu", backends.Plain)
    assert expected["sender_weights"]["rounds"] == last
    assert records() == expected


def test_a_point_that_is_dated_back_holds_nothing_of_a_later_round(as_on_a_gpu):
    @monna.lr_schedule
    class Bursting(monna.Schedule):
        def rate(self, lr, round, memory):
            monna.log("latest_round", round)
            return torch.inf if round == 1 else lr

    trial = monna.Trial(protocol="dsgd", model="linear", lr_schedule="bursting", eval_every=4)
    simulation = monna.Simulation(trial, data=gpu.made_up((4,), 300, 10))
    *_, point = (simulation.advance() for _ in range(4))
    assert simulation.round == 2
    assert point.keys() & {"test_accuracy", "lr", "latest_round"} == {"test_accuracy"}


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
