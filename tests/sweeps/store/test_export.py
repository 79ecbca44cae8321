"""`monna export`: what the folder holds, what it must not, and what an interruption leaves."""

import csv
import shutil
import signal
import subprocess
import sys
from unittest import mock

import pytest

from monna_sweeps import spec
from monna_sweeps.commands.bundling import Bundle
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from tests.sweeps.project import ROOT, Project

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
    for update in project.train():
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
    client = project.client
    for run in project.runs():
        tags = {"monna.host": HOST, "mlflow.user": USER, "owner": USER, "monna.notes": "See /old/place/a.csv."}
        for key, value in (tags | {"mlflow.note.content": str(home)}).items():
            client.set_tag(run.info.run_id, key, value)
    project.store = project.store.rename(home / "moved")
    with mock.patch("platform.node", lambda: HOST), mock.patch("getpass.getuser", lambda: USER):
        answer = project.ask("export", "--out", home / "for review")
    assert answer.code == 0, answer.err
    assert "Warning" not in answer.err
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


def scores(project):
    return [[row[column] for column in ("trial_id", "status", "final_test_loss")] for row in project.rows()]


@pytest.fixture
def elsewhere(exported, tmp_path):
    return Project(shutil.copytree(exported[2], tmp_path / "elsewhere"))


def test_it_has_the_same_results_elsewhere(exported, elsewhere):
    assert scores(elsewhere) == scores(exported[1])


def test_it_reports_elsewhere(elsewhere, tmp_path):
    reported = elsewhere.ask("report", "--out", tmp_path / "report")
    assert reported.code == 0, reported.err


def test_it_trains_to_the_same_digits(exported, elsewhere, tmp_path):
    elsewhere.store = tmp_path / "again"
    train(elsewhere)
    assert scores(elsewhere) == scores(exported[1])


@pytest.fixture
def small(project):
    for name in ("a.csv", "b.csv"):
        shutil.copy(ROOT / "examples" / "wards.csv", project.folder / name)
    return project


def bundled(project, text):
    """The copy of a sweep file with that text, among the files that it names."""
    project.write(text)
    (out := project.folder / "out").mkdir()
    Bundle(spec.load(project.file), taken=()).write(out)
    return out / "sweep.yaml"


def test_two_data_files_of_equal_content_are_both_copied(small):
    copy = bundled(small, f"{SMALL.replace('path: a.csv, ', '')}grid: {{dataset.path: [a.csv, b.csv]}}")
    assert {file.name for file in copy.parent.glob("*.csv")} == {"a.csv", "b.csv"}


def test_a_file_that_only_a_skipped_cell_names_is_copied(small):
    skipped = f"{{aggregator: bulyan, f: 2, attack: nan, dataset.path: {small.folder}/b.csv}}"
    copy = bundled(small, f"{SMALL}methods: {{kept: {{aggregator: nna}}, skipped: {skipped}}}")
    assert [bool(cell.skipped) for cell in spec.load(copy).cells] == [False, True]
    assert copy.with_name("b.csv").is_file()
    assert str(small.folder) not in copy.read_text()


def test_a_sweep_file_that_needs_no_change_keeps_its_comments(small):
    assert bundled(small, f"# A comment.\n{SMALL}").read_text() == small.file.read_text()


def test_comments_go_if_one_has_a_path(small):
    assert "scratch" not in bundled(small, f"# The data is from /scratch/lab/wards.\n{SMALL}").read_text()


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """The export of a sweep whose plug-in has a path in its code, and lost a comment after training."""
    project = Project(tmp_path_factory.mktemp("edited"))
    code = f"FOLDER = {str(project.folder)!r}\n{RULE}"
    (plugin := project.folder / "rule.py").write_text(f"# By {USER}.\n{code}")
    (project.folder / "half.txt").write_text("0.5")
    rule = "{name: scaled, files: [half.txt]}"
    project.write(f"plugins: [rule.py]\ntrial: {{protocol: dsgd, n: 3, model: linear, rounds: 2, aggregator: {rule}}}")
    train(project)
    plugin.write_text(code)
    return project.folder, project.ask("export", "--out", project.folder / "out").err


def test_a_path_in_the_users_own_code_is_pointed_out(edited):
    folder, said = edited
    assert f"your own text in rule.py has `{folder}`" in said


def test_a_comment_that_was_removed_after_training_is_nowhere_in_it(edited):
    folder, said = edited
    assert "with the runs of 1 trials" in said
    assert not [file for file in (folder / "out").rglob("*.py") if USER in file.read_text()]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_leaves_nothing(small, number):
    small.write(SMALL)
    train(small)
    before = sorted(small.folder.iterdir())
    command = [sys.executable, "-c", INTERRUPTED, "export", "sweep.yaml", "--out", "new/out", str(int(number))]
    ended = subprocess.run(command, cwd=small.folder, capture_output=True, text=True)
    assert ended.returncode == 128 + number, ended.stderr
    assert sorted(small.folder.iterdir()) == before
