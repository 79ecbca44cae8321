"""Plug-ins of several files."""

import pickle
import shutil
from typing import NamedTuple

import pytest
import torch

import monna
from monna.usercode.source import Source

FILES = {
    "rule.py": "import monna\nimport near\n\n@monna.aggregator\ndef mine(vectors):\n"
    "    from parts.deep import late\n    return vectors[0] + near.VALUE + late.VALUE\n",
    "near.py": "import torch\nVALUE = 1\n",
    "parts/deep/__init__.py": "",
    "parts/deep/late.py": "from ..base import VALUE\n",
    "parts/base.py": "VALUE = 10\n",
    "torch.py": "raise SystemExit\n",
    "unused.py": "",
}


def written(folder, **changes):
    for name, text in (FILES | changes).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / "rule.py"


class Outcome(NamedTuple):
    id: str
    result: float


def present_outcome():
    return Outcome(monna.Trial(aggregator="mine").id, float(monna.aggregate("mine", torch.zeros(3, 1))))


def outcome(*files):
    monna.plugins.use(files)
    return present_outcome()


def test_a_module_that_it_imports_runs(tmp_path):
    assert outcome(written(tmp_path)).result == 11


def test_neither_the_folder_nor_an_unused_file_counts_in_the_id(tmp_path):
    assert outcome(written(tmp_path / "a")) == outcome(written(tmp_path / "b", **{"unused.py": "x = 1"}))


def test_an_edit_to_an_imported_module_makes_a_new_trial_that_runs_the_edit(tmp_path):
    first, edited = outcome(written(tmp_path)), outcome(written(tmp_path, **{"parts/base.py": "VALUE = 20\n"}))
    assert edited.id != first.id
    assert edited.result == 21


def test_the_files_travel(tmp_path):
    here = outcome(written(tmp_path / "a"))
    packed = pickle.dumps(monna.plugins.loaded())
    monna.plugins.use([])
    shutil.rmtree(tmp_path / "a")
    monna.plugins.install(pickle.loads(packed))
    assert present_outcome() == here


def test_a_plug_in_may_import_another(tmp_path):
    rule = written(tmp_path, **{"other.py": "import monna\nfrom rule import mine\nmonna.aggregator('again')(mine)\n"})
    assert outcome(tmp_path / "other.py", rule) == outcome(rule)


def test_an_error_names_the_module_and_its_line(tmp_path):
    with pytest.raises(monna.SettingError, match=r"near.py, line 2: ZeroDivisionError"):
        monna.plugins.use([written(tmp_path, **{"near.py": "\n1 / 0\n"})])
    assert outcome(written(tmp_path)).result == 11


def test_two_modules_of_one_name_are_refused(tmp_path):
    with pytest.raises(monna.SettingError, match="Rename one"):
        monna.plugins.use([written(tmp_path / "a"), written(tmp_path / "b")])


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_the_source_is_found_on_a_machine_that_lacks_the_file(tmp_path):
    text = "import torch\n\n@torch.jit.script\ndef twice(x):\n    return 2 * x\n"
    monna.plugins.install([source := Source(tmp_path / "gone" / "scripted.py", "0" * 64, text)])
    assert monna.plugins.loaded() == [source]
