import pytest

from monna import registry
from monna.engine import columns


@pytest.fixture(params=["kernels", "torch"])
def either_path(request, monkeypatch):
    """Runs a test on the CPU's compiled loops, and on the plain torch operations that GPUs run."""
    if request.param == "torch":
        monkeypatch.setattr(columns, "has_kernels", lambda tensor: False)


@pytest.fixture(autouse=True)
def _registry_restored():
    before = {kind: dict(kind.entries) for kind in registry.KINDS.values()}
    yield
    for kind, entries in before.items():
        kind.entries = {name: entry for name, entry in kind.entries.items() if name in entries or entry.source}
