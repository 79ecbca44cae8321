import pytest

from monna import backends
from monna.backends.plain import Plain
from tests.core.backends import stand_in


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Gives CPU tensors the backend that GPUs have, and with it every branch that a GPU takes."""
    monkeypatch.setattr(backends, "for_cpu", Plain)


@pytest.fixture
def device():
    """A stand-in for a GPU, which holds real numbers and refuses to mix with the CPU."""
    with stand_in.plugged_in() as device:
        yield device


@pytest.fixture(params=["plain torch", pytest.param("kernels", marks=pytest.mark.slow)])
def in_float64(request, monkeypatch):
    """No trial computes in float64, and compiling the kernels for it takes longer than all tests that do."""
    monkeypatch.setenv("MONNA_KERNELS", "on" if request.param == "kernels" else "off")


@pytest.fixture(params=["kernels", "gpu path"])
def either_path(request, monkeypatch):
    monkeypatch.setenv("MONNA_KERNELS", "on")
    if request.param == "gpu path":
        request.getfixturevalue("as_on_a_gpu")
