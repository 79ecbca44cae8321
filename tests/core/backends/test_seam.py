import os
import re
import shutil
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


def test_with_the_kernels_off_numba_is_not_needed():
    code = f"import sys; sys.modules.update(numba=None, llvmlite=None); {ROUND}"
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"MONNA_KERNELS": "off"}) == b"1\n"


def test_the_kernels_run_where_no_cache_can_be_written(tmp_path):
    # Files in the folders' places stop root too.
    shutil.copytree(SOURCE, tmp_path / "monna", ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in ("home", "monna/backends/cpu/__pycache__"):
        (tmp_path / blocked).touch()
    environment = {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    code = "import monna, torch; x = torch.tensor([[1.], [5.], [9.]])\n"
    code += "print(monna.__file__, monna.ops.deviation(x, x[1]))"
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed == f"{tmp_path}/monna/__init__.py tensor([4.])\n"


def test_a_trial_keeps_the_backend_that_it_began_with(monkeypatch):
    monkeypatch.setenv("MONNA_KERNELS", "off")
    simulation = monna.Simulation(monna.Trial())
    monkeypatch.setenv("MONNA_KERNELS", "maybe")
    assert simulation.step().round == 1
    with pytest.raises(monna.SettingError, match="MONNA_KERNELS: 'maybe' is not valid: expected on or off"):
        monna.Simulation(monna.Trial())


def test_only_the_seam_asks_whether_a_tensor_is_on_the_cpu():
    asking = [file for file in SOURCE.rglob("*.py") if re.search(r'is_cpu|is_cuda|== "cpu"', file.read_text())]
    assert asking == [SOURCE / "backends" / "__init__.py"]


def test_torch_s_private_interface_still_says_what_it_did():
    tensor, layer = torch.zeros(2), nn.Linear(1, 1)
    before = torch_internals.edits_of(tensor)
    tensor[0] = 1
    assert torch_internals.edits_of(tensor) > before
    assert not torch_internals.has_hooks(layer)
    for add in (layer.register_forward_hook, layer.register_forward_pre_hook, layer.register_full_backward_hook):
        with add(print):
            assert torch_internals.has_hooks(layer)
    kinds = (nn.BatchNorm1d, nn.SyncBatchNorm, nn.InstanceNorm1d)
    assert [torch_internals.is_batch_norm(kind(2)) for kind in kinds] == [True, True, False]
