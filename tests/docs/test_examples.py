"""The examples in the docs and in the docstrings work."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs import manual
from tests.sweeps.project import ROOT, ask

DOCS = ROOT / "docs"
PYTHON = manual.examples(DOCS, manual.PYTHON) + manual.examples_in_docstrings(manual.PYTHON)
YAML = manual.examples(DOCS, manual.YAML) + manual.examples_in_docstrings(manual.YAML)
SHELL = manual.examples(DOCS, manual.SHELL) + manual.examples_in_docstrings(manual.SHELL)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ray(shared_ray, monkeypatch):
    for name, value in shared_ray.environment.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("example", [each for each in PYTHON if not each.needs_a_launch], ids=str)
def test_python_runs(example):
    manual.run_python(example)


@pytest.mark.slow
@pytest.mark.parametrize("example", [each for each in PYTHON if each.needs_a_launch], ids=str)
def test_python_that_launches_a_sweep_runs(example, ray):
    manual.run_python(example)


@pytest.mark.parametrize("example", YAML, ids=str)
def test_a_sweep_is_planned_and_its_trials_start(example):
    manual.try_sweep(example)


@pytest.mark.parametrize("example", SHELL, ids=str)
def test_commands_are_understood(example):
    manual.parse_shell(example)


def test_the_words_with_which_a_page_picks_a_trial_find_it():
    shown = manual.examples_on(DOCS / "sweeps.md")
    (debugging,) = (example for example in shown if example.code.startswith("monna debug"))
    manual.prepare(debugging)
    (words,) = manual.commands_in(debugging)
    debugged = ask(*words[1:], "--set", "trial.rounds=1")
    assert debugged.code == 0, debugged.err


def diverged_cells(markdown):
    """The (method, column) of each, in the last table."""
    table = re.findall(r"(?:^\|.*\n)+", markdown, re.MULTILINE)[-1]
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    return {(row[1], column) for row in rows for column, cell in zip(header, row, strict=True) if "diverged" in cell}


@pytest.mark.slow
def test_the_tutorial_ends_with_the_failures_that_it_shows(ray):
    page = DOCS / "tutorial.md"
    for example in manual.examples_on(page):
        manual.prepare(example)
        if example.language in manual.SHELL:
            for words in manual.commands_in(example):
                subprocess.run([sys.executable, "-m", "monna_sweeps", *words[1:]], check=True)
    shown = diverged_cells(page.read_text())
    assert ("Near median", "nan") in shown
    assert shown <= diverged_cells(Path("report/tables/accuracy.md").read_text())
