import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import monna
from monna import torch_internals

SOURCE = Path(monna.__file__).parent
ROUND = (
    "import monna, sys; s = monna.Simulation(monna.Trial(f=2, attack='alie', model='cnn')); s.run(1); print(s.round)"
)


@pytest.mark.slow
def test_with_the_kernels_off_numba_is_not_needed():
    code = f"import sys; sys.modules.update(numba=None, llvmlite=None); {ROUND}"
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"MONNA_KERNELS": "off"}) == b"1\n"


def test_a_trial_keeps_the_backend_that_it_began_with(monkeypatch):
    monkeypatch.setenv("MONNA_KERNELS", "off")
    simulation = monna.Simulation(monna.Trial())
    monkeypatch.setenv("MONNA_KERNELS", "maybe")
    assert simulation.step().round == 1


def test_an_unknown_choice_of_kernels_is_refused(monkeypatch):
    monkeypatch.setenv("MONNA_KERNELS", "maybe")
    with pytest.raises(monna.SettingError, match="MONNA_KERNELS: 'maybe' is not valid: expected on or off"):
        monna.Simulation(monna.Trial())


def test_only_the_seam_asks_whether_a_tensor_is_on_the_cpu():
    asking = [file for file in SOURCE.rglob("*.py") if re.search(r'is_cpu|is_cuda|== "cpu"', file.read_text())]
    assert asking == [SOURCE / "backends" / "__init__.py"]


def test_torch_still_counts_a_tensor_s_edits():
    tensor = torch.zeros(2)
    before = torch_internals.edits_of(tensor)
    tensor[0] = 1
    assert torch_internals.edits_of(tensor) > before


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook"])
def test_torch_still_shows_a_module_s_hooks(kind):
    layer = nn.Linear(1, 1)
    assert not torch_internals.has_hooks(layer)
    getattr(layer, f"register_{kind}")(print)
    assert torch_internals.has_hooks(layer)


def test_torch_s_batch_norms_still_share_a_base():
    kinds = (nn.BatchNorm1d, nn.SyncBatchNorm, nn.InstanceNorm1d)
    assert [torch_internals.is_batch_norm(kind(2)) for kind in kinds] == [True, True, False]
