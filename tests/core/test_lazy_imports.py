"""`monna` imports the simulator only when it is used, and nothing depends on the order in which that happens."""

import subprocess
import sys

import pytest

import monna

LIGHT = """
import importlib, pkgutil, sys
import monna.config, monna.usercode

for package in (monna.config, monna.usercode):
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
monna.SettingError
print("torch" in sys.modules)
"""
PLUGIN = "import monna\n\n@monna.aggregator\ndef first(vectors):\n    return vectors[0]\n"
CELL = """
import monna, torch
WEIGHTS, KIND, GENERATOR = torch.ones(3), torch.float64, torch.Generator().manual_seed(0)
monna.attack("mine")(lambda view: (WEIGHTS, KIND, GENERATOR, monna.ops))
trial = monna.Trial(f=1, attack="mine", aggregator="first", pre_aggregators="nnm")
"""


def printed_by(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True).strip()


def test_config_usercode_and_the_errors_import_no_torch():
    assert printed_by(LIGHT) == "False"


@pytest.mark.slow
@pytest.mark.parametrize(
    "first",
    [
        "import monna.usercode.fingerprint",
        "import monna.components",
        "from monna.config import registry; assert registry.task.entries",
        "import torch, monna.simulation",
    ],
)
def test_an_id_does_not_depend_on_what_was_imported_first(first, tmp_path):
    (file := tmp_path / "rule.py").write_text(PLUGIN)
    program = f"{first}\nimport monna\nmonna.plugins.use([{str(file)!r}])\n{CELL}"
    exec(program, here := {"__name__": "__main__"})
    assert printed_by(f"{program}print(trial.id)") == here["trial"].id


def test_a_star_import_gives_the_public_names():
    exec("from monna import *", names := {})
    assert {"Trial", "aggregator", "ops", "SettingError"} <= names.keys()


def test_an_editor_can_list_the_public_names():
    assert "Simulation" in dir(monna)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="module 'monna' has no attribute 'Trail'"):
        _ = monna.Trail
