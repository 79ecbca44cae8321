"""Modules that a plug-in imports from elsewhere than its own folder."""

import base64
import hashlib
import importlib
import json
import sys

import pytest
import torch

import monna
from monna.capture import Capture
from monna.usercode import confinement

RULE = """
import importlib, sys
import monna
{top}

@monna.aggregator
def mine(vectors, *, module: str = ""):
    return vectors[0] + {value}
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on Python's path, with the package `lab`."""
    (tmp_path / "site" / "lab").mkdir(parents=True)
    (tmp_path / "site" / "lab" / "__init__.py").write_text("")
    (tmp_path / "work").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield tmp_path / "site"
    monna.plugins.use([])
    for name in ("lab", "lab.numbers"):
        sys.modules.pop(name, None)


def outcome(site, number, top="from lab.numbers import VALUE", value="VALUE", **options):
    (site / "lab" / "numbers.py").write_text(f"VALUE = {number}\n")
    (file := site.parent / "work" / "rule.py").write_text(RULE.format(top=top, value=value))
    monna.plugins.use([file])
    trial = monna.Trial.from_settings({"aggregator": {"name": "mine", **options}}, Capture(file.parent))
    return trial.id, float(trial.aggregator(torch.zeros(1, 1)))


def record_installation(site, folder="lab-1.0.dist-info", **files):
    (site / folder).mkdir()
    for name, text in files.items():
        (site / folder / name.replace("_json", ".json").replace("_txt", ".txt")).write_text(text)


INSTALLED = {"METADATA": "Name: lab-tools\n", "RECORD": "lab/__init__.py,,\nlab/numbers.py,,\n"}


@pytest.mark.parametrize(
    ("top", "value", "options"),
    [
        ("from lab.numbers import VALUE", "VALUE", {}),
        ("from lab import numbers", "numbers.VALUE", {}),
        ("", "importlib.import_module('lab.numbers').VALUE", {}),
        ("", "importlib.import_module('.numbers', 'lab').VALUE", {}),
        ("", "__import__('lab.numbers', fromlist=['VALUE']).VALUE", {}),
        ("from importlib import import_module as load\nNAME = 'lab.numbers'", "load(NAME).VALUE", {}),
        ("PART = 'num' + 'bers'", "importlib.import_module(f'lab.{PART}').VALUE", {}),
        ("", "importlib.import_module(module).VALUE", {"module": "lab.numbers"}),
    ],
)
def test_an_edited_module_makes_a_new_trial_that_runs_the_edit(top, value, options, site):
    (before, _), (after, result) = (outcome(site, number, top, value, **options) for number in (1, 20))
    assert before != after
    assert result == 20


@pytest.mark.parametrize(
    "origin",
    [
        {"url": "file:///home/me/lab", "dir_info": {}},
        {"url": "file:///home/me/lab-1.0-py3-none-any.whl", "archive_info": {}},
        {"url": "https://example.org/lab.git", "vcs_info": {"vcs": "git"}},
    ],
)
def test_a_package_installed_from_the_user_s_own_source_counts(origin, site):
    record_installation(site, **INSTALLED, direct_url_json=json.dumps(origin))
    assert outcome(site, 1)[0] != outcome(site, 20)[0]


def test_a_project_s_egg_info_does_not_make_it_a_library(site):
    record_installation(site, "lab.egg-info", **{"PKG-INFO": "Name: lab\n"}, top_level_txt="lab\n")
    assert outcome(site, 1)[0] != outcome(site, 20)[0]


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"direct_url_json": '{"url": "https://example.org/lab.whl", "archive_info": {}}'},
        {"direct_url_json": '{"url": "file:///feedstock/work", "dir_info": {}}', "INSTALLER": "conda\n"},
    ],
)
def test_upgrading_a_published_library_changes_no_id(more, site):
    record_installation(site, **INSTALLED, **more)
    assert outcome(site, 1)[0] == outcome(site, 20)[0]


def test_a_library_that_is_edited_where_it_was_installed_counts(site):
    def record(number):
        digest = base64.urlsafe_b64encode(hashlib.sha256(b"VALUE = %d\n" % number).digest()).decode().rstrip("=")
        (site / "lab-1.0.dist-info" / "RECORD").write_text(f"lab/numbers.py,sha256={digest},10\n")

    record_installation(site, **INSTALLED)
    record(1)
    installed, edited = outcome(site, 1)[0], outcome(site, 2)[0]
    record(2)
    upgraded = outcome(site, 2)[0]
    assert upgraded == installed != edited


def test_a_module_that_is_not_imported_stays_out(site):
    assert outcome(site, 1, "import lab", "0")[0] == outcome(site, 20, "import lab", "0")[0]


def test_a_folder_that_the_plug_in_adds_to_the_path_counts_from_the_first_time(site):
    sys.path.remove(str(site))
    top = f"sys.path.append({str(site)!r})\nfrom lab.numbers import VALUE"
    first, again, edited = (outcome(site, number, top)[0] for number in (1, 1, 20))
    assert first == again != edited


def test_a_package_still_reads_its_data_files(site):
    (site / "lab" / "value.txt").write_text("7")
    assert outcome(site, 1, "import lab, pkgutil", "int(pkgutil.get_data('lab', 'value.txt'))")[1] == 7


def test_reloading_a_module_reads_its_file(site):
    outcome(site, 1)
    (site / "lab" / "numbers.py").write_text("VALUE = 20\n")
    assert importlib.reload(sys.modules["lab.numbers"]).VALUE == 20


def test_a_worker_refuses_a_module_that_the_id_has_missed(site, monkeypatch):
    monkeypatch.setattr(confinement, "current", confinement.Confinement())
    with pytest.raises(monna.SettingError, match="imports lab, whose code does not count"):
        outcome(site, 1, "", "importlib.import_module('bal'[::-1])")
