"""`monna export`: what the folder holds, what it must not, and what an interruption leaves."""

import csv
import math
import shutil
import signal
import subprocess
import sys
from unittest import mock

import pytest

from monna_sweeps import spec
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from tests.sweeps.project import ROOT, Project
from tests.sweeps.test_results import runners

USER, HOST = "alovelace", "engine7.example.org"
SWEEP = """\
# Run on {host}.
plugins: [{home}/code/rule.py]
trial:
  protocol: dsgd
  dataset: {{name: csv, label: outcome, client: hospital}}
  aggregator: {{name: scaled, files: [../code/half.txt]}}
  partition: iid
  n: 5
  rounds: 2
grid:
  dataset.path: [{home}/data/a.csv, ../data/b.csv]
"""
RULE = """\
from pathlib import Path
import monna

@monna.aggregator
def scaled(vectors, *, files: list[Path]):
    return float(files[0].read_text()) * vectors.mean(0)
"""
SMALL = (
    "trial: {protocol: dsgd, n: 5, rounds: 2, dataset: {name: csv, path: a.csv, label: outcome, client: hospital}}\n"
)
# The signal comes when the data and a first run are in the unfinished folder.
INTERRUPTED = """
import os, sys
from monna_sweeps import commands
from monna_sweeps.store.run import Run

number = int(sys.argv.pop())
Run.finish = lambda *_: os.kill(os.getpid(), number)
commands.main()
"""


def train(project):
    for runner in runners(project):
        update = runner.advance(math.inf)
        assert update.status == "finished", update.message


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Of a sweep whose store has moved since, and whose runs have been tagged in the UI."""
    root = tmp_path_factory.mktemp("machine")
    home = root / USER
    for folder in ("code", "data", "work"):
        (home / folder).mkdir(parents=True)
    (home / "code" / "rule.py").write_text(RULE)
    (home / "code" / "half.txt").write_text("0.5")
    lines = (ROOT / "examples" / "wards.csv").read_text().splitlines(keepends=True)
    (home / "data" / "a.csv").write_text("".join(lines))
    (home / "data" / "b.csv").write_text("".join(lines[:-1]))
    project = Project(home / "work")
    project.write(SWEEP.format(home=home, host=HOST))
    train(project)
    for run in project.runs():
        tags = {"monna.host": HOST, "mlflow.user": USER, "owner": USER, "monna.notes": "See /old/place/a.csv."}
        for key, value in (tags | {"mlflow.note.content": str(home)}).items():
            project.client.set_tag(run.info.run_id, key, value)
    project.store = project.store.rename(home / "moved")
    with mock.patch("platform.node", lambda: HOST), mock.patch("getpass.getuser", lambda: USER):
        answer = project.ask("export", "--out", home / "for review")
    assert (answer.code, "Warning" in answer.err) == (0, False), answer.err
    return root, project, home / "for review"


def test_no_byte_of_it_names_the_host_the_user_or_a_path(exported):
    root, _, folder = exported
    words = [USER, "engine7", root.name, str(root.parent), str(ROOT), "/old/place"]
    files = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    assert {"sweep.yaml", "results.csv", "monna-runs/mlflow.db"} < files.keys()
    assert [(name, word) for name in files for word in words if word.encode() in name.encode() + files[name]] == []


def test_its_results_and_runs_name_the_copies_of_the_files(exported):
    *_, folder = exported
    paths = [row["dataset.path"] for row in csv.DictReader((folder / "results.csv").read_text().splitlines())]
    assert [(folder / path).name for path in paths if (folder / path).is_file()] == ["a.csv", "b.csv"]
    runs = Experiment.require(Location(folder / "monna-runs"), "sweep").trial_runs()
    assert [run.params["dataset.path"] for run in runs] == paths
    assert [run.tags["mlflow.runName"] for run in runs] == [f"dataset.path={path}" for path in paths]


def test_it_reports_elsewhere_and_trains_to_the_same_digits(exported, tmp_path):
    _, project, folder = exported
    columns = ("trial_id", "status", "final_test_loss")
    expected = [[row[column] for column in columns] for row in project.rows()]
    copy = Project(shutil.copytree(folder, tmp_path / "elsewhere"))
    assert [[row[column] for column in columns] for row in copy.rows()] == expected
    reported = copy.ask("report", "--out", tmp_path / "report")
    assert reported.code == 0, reported.err
    copy.store = tmp_path / "again"
    train(copy)
    assert [[row[column] for column in columns] for row in copy.rows()] == expected


@pytest.fixture
def small(project):
    shutil.copy(ROOT / "examples" / "wards.csv", project.folder / "a.csv")
    project.write(SMALL)
    train(project)
    return project


def test_two_data_files_of_equal_content_are_both_copied(small):
    shutil.copy(small.folder / "a.csv", small.folder / "b.csv")
    small.write(f"# A comment.\n{SMALL.replace('path: a.csv, ', '')}grid: {{dataset.path: [a.csv, b.csv]}}")
    answer = small.ask("export", "--out", small.folder / "out")
    assert answer.code == 0, answer.err
    assert {file.name for file in (small.folder / "out").glob("?.csv")} == {"a.csv", "b.csv"}
    assert (small.folder / "out" / "sweep.yaml").read_text() == small.file.read_text()


def test_a_file_that_only_a_skipped_cell_names_is_copied(small):
    shutil.copy(small.folder / "a.csv", small.folder / "b.csv")
    skipped = f"{{aggregator: bulyan, f: 2, attack: nan, dataset.path: {small.folder}/b.csv}}"
    small.write(f"{SMALL}methods: {{kept: {{aggregator: nna}}, skipped: {skipped}}}")
    assert small.ask("export", "--out", small.folder / "out").code == 0
    copy = small.folder / "out" / "sweep.yaml"
    assert [bool(cell.skipped) for cell in spec.load(copy).cells] == [False, True]
    assert (copy.with_name("b.csv").is_file(), str(small.folder) in copy.read_text()) == (True, False)


def test_comments_go_if_one_has_a_path(small):
    small.write(f"# The data is from /scratch/lab/wards.\n{SMALL}")
    assert small.ask("export", "--out", small.folder / "out").code == 0
    assert "scratch" not in (small.folder / "out" / "sweep.yaml").read_text()


def test_a_path_in_the_users_own_code_is_pointed_out(small):
    (small.folder / "mine.py").write_text(f"FOLDER = {str(small.folder)!r}\n")
    small.write(f"plugins: [mine.py]\n{SMALL}")
    assert f"your own text in mine.py has `{small.folder}`" in small.ask("export", "--out", small.folder / "out").err


def test_a_comment_that_was_removed_after_training_is_nowhere_in_it(small):
    (plugin := small.folder / "rule.py").write_text(f"# By {USER}.\n{RULE}")
    (small.folder / "half.txt").write_text("0.5")
    small.write(f"plugins: [rule.py]\n{SMALL}methods: {{mine: {{aggregator: {{name: scaled, files: [half.txt]}}}}}}")
    train(small)
    plugin.write_text(RULE)
    assert "with the runs of 1 trials" in small.ask("export", "--out", small.folder / "out").err
    assert not [file for file in (small.folder / "out").rglob("*.py") if USER in file.read_text()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_leaves_nothing(small, number):
    before = sorted(small.folder.iterdir())
    command = [sys.executable, "-c", INTERRUPTED, "export", "sweep.yaml", "--out", "new/out", str(int(number))]
    ended = subprocess.run(command, cwd=small.folder, capture_output=True, text=True)
    assert ended.returncode == 128 + number, ended.stderr
    assert sorted(small.folder.iterdir()) == before
