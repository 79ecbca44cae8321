import pytest

from monna.engine import columns


@pytest.fixture(params=["kernels", "torch"])
def either_path(request, monkeypatch):
    """Runs a test on the CPU's compiled loops, and on the plain torch operations that GPUs run."""
    if request.param == "torch":
        monkeypatch.setattr(columns, "has_kernels", lambda tensor: False)
