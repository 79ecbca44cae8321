"""Telling that a sweep's code and files are unchanged, without running any of the code."""

import json
import shutil
import sys

import pytest

import monna
from monna.capture import Capture
from monna.config import basis

RULE = """
import importlib, os, sys
from pathlib import Path
import monna
import near

sys.path.append(str(Path(__file__).with_name("lib")))
import far

try:
    import optional
except ImportError:
    pass

with Path(__file__).with_name("runs.txt").open("a") as runs:
    runs.write("once more")

@monna.aggregator
def mine(vectors, *, tables: Path = Path(os.environ.get("MY_TABLES", "tables")), module: str = ""):
    return importlib.import_module(module).VALUE + vectors[0]
"""
FILES = {
    "rule.py": RULE,
    "listed.py": "",
    "near.py": "VALUE = 1\n",
    "lib/far.py": "VALUE = 2\n",
    "named.py": "VALUE = 3\n",
    "tables/a.txt": "a",
}


def write(folder, name, text):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(monna.plugins, "added_to_path", [])
    for name, text in FILES.items():
        write(tmp_path / "project", name, text)
    return tmp_path / "project"


@pytest.fixture
def capture(folder):
    """That of a sweep, in a process that has since forgotten it."""
    monna.plugins.use_for_sweep([folder / "rule.py", folder / "listed.py"])
    capture = Capture(folder)
    monna.Trial.from_settings({"aggregator": {"name": "mine", "module": "named"}}, capture)
    monna.plugins.use([])
    sys.modules.pop("far", None)
    sys.path = [entry for entry in sys.path if entry != str(folder / "lib")]
    return capture


def is_unchanged(capture):
    """The basis is taken only now, as it is at the end of a run, and passes through a store."""
    return basis.is_unchanged(json.loads(json.dumps(capture.basis())), capture.folder)


def test_an_untouched_project_is_unchanged(capture):
    assert is_unchanged(capture)


def test_the_check_runs_no_plug_in(capture, folder):
    (folder / "runs.txt").unlink()
    is_unchanged(capture)
    assert not (folder / "runs.txt").exists()


def test_a_file_that_nothing_reads_is_no_change(capture, folder):
    write(folder, "unused.py", "VALUE = 9\n")
    assert is_unchanged(capture)


@pytest.mark.parametrize("name", [*FILES, "optional.py", "tables/b.txt"])
def test_an_edited_or_new_file_is_a_change(name, capture, folder):
    write(folder, name, "VALUE = 9\n")
    assert not is_unchanged(capture)


@pytest.mark.parametrize("name", FILES)
def test_a_deleted_file_is_a_change(name, capture, folder):
    (folder / name).unlink()
    assert not is_unchanged(capture)


def test_another_module_of_the_same_name_on_the_path_is_a_change(capture, tmp_path):
    write(tmp_path, "elsewhere/near.py", "VALUE = 9\n")
    sys.path.insert(0, str(tmp_path / "elsewhere"))
    assert not is_unchanged(capture)


def test_a_variable_that_a_plug_in_reads_is_a_change(capture, monkeypatch):
    monkeypatch.setenv("MY_TABLES", "others")
    assert not is_unchanged(capture)


def test_any_other_variable_is_no_change(capture, monkeypatch):
    monkeypatch.setenv("SOMETHING_ELSE", "1")
    assert is_unchanged(capture)


def test_a_copy_of_the_project_is_not_judged_by_the_original(capture, folder, tmp_path):
    assert not basis.is_unchanged(capture.basis(), shutil.copytree(folder, tmp_path / "copy"))


def test_a_process_with_components_of_its_own_cannot_tell(capture):
    monna.aggregator("median")(lambda vectors: vectors[0])
    assert not is_unchanged(capture)


def test_a_script_s_component_leaves_no_basis(tmp_path):
    monna.aggregator("scripted")(lambda vectors: vectors[0])
    monna.Trial.from_settings({"aggregator": "scripted"}, capture := Capture(tmp_path))
    assert capture.basis() is None


@pytest.mark.parametrize("junk", [{"plugins": 3}, {"imports": [[]]}, {"files": [None]}, {"added_to_path": None}])
def test_junk_counts_as_a_change(junk, capture):
    assert not basis.is_unchanged(capture.basis() | junk, capture.folder)
