"""What the commands say after a sweep, or the store itself, has changed."""

import shutil
from types import SimpleNamespace
from unittest import mock

import pytest

import monna_sweeps
from monna_sweeps.errors import InputError, gist
from tests.sweeps.project import NO_RAY, Project

SWEEP = """
trial: {n: 5, f: 1, attack: sign_flip, model: linear, rounds: 20, eval_every: 15}
methods: {A: {aggregator: median}, B: {aggregator: nna}}
"""


def train(project, text):
    project.write(text)
    return project.train()


@pytest.fixture(scope="module")
def original(original):
    train(original, SWEEP + "checkpoint: {every_rounds: 5}")
    return original


@pytest.fixture(scope="module")
def gone_back(original, tmp_path_factory):
    """A sweep that ended at round 20 and then went on: one trial to a later end, and one into an interruption."""
    project = Project(tmp_path_factory.mktemp("gone-back"))
    shutil.copytree(original.folder, project.folder, dirs_exist_ok=True)
    before = SimpleNamespace(table=project.ask("run", *NO_RAY).out, rows=project.rows())
    before.history = project.rows("--history")
    project.train("methods.A.rounds=30", "methods.B.rounds=40", rounds=12)
    return project, before


def test_going_back_to_an_earlier_end_trains_nothing_and_prints_its_table(gone_back):
    project, before = gone_back
    again = project.ask("run", *NO_RAY)
    assert again.out == before.table
    assert "Warning" not in again.err


def test_going_back_to_an_earlier_end_gives_its_results_and_curves(gone_back):
    project, before = gone_back
    assert project.rows() == before.rows
    assert project.rows("--history") == before.history


def test_an_export_of_an_earlier_end_has_its_curves(gone_back, tmp_path):
    project, before = gone_back
    assert project.ask("export", "--out", tmp_path / "export").code == 0
    with mock.patch.object(project, "store", tmp_path / "export" / "monna-runs"):
        assert project.rows("--history") == before.history


@pytest.mark.parametrize(("method", "rounds", "reached"), [("A", 30, 30), ("B", 40, 32)], ids=["ended", "interrupted"])
def test_load_refuses_rather_than_give_the_models_of_a_later_round(gone_back, method, rounds, reached):
    project, _ = gone_back
    with pytest.raises(InputError, match=f"went on to round {reached}, and no longer has its models of round 20"):
        monna_sweeps.load(project.file, method, store=project.store)
    raised = [f"trial.rounds={rounds}"]
    assert monna_sweeps.load(project.file, method, store=project.store, overrides=raised).round == reached


def test_a_result_of_a_later_round_does_not_compete(project, tmp_path):
    train(project, SWEEP.replace("{aggregator: nna}", "{aggregator: nna, rounds: 21}"))
    project.write(SWEEP)
    report = project.ask("report", "--out", tmp_path / "report")
    assert report.out.splitlines()[2].split() == ["B", "missing", "missing"]
    assert "`rounds` was lowered" in report.err
    assert "**" not in (tmp_path / "report/tables/accuracy.md").read_text()


def test_load_gives_the_models_of_an_earlier_end_while_they_are_there(project, copy_into):
    copy_into(project).write(SWEEP)
    project.train("trial.rounds=40", rounds=3)
    simulation = monna_sweeps.load(project.file, "A", store=project.store)
    assert simulation.round == 20
    assert simulation.evaluate()["final_test_loss"] == pytest.approx(project.rows()[0]["final_test_loss"])


@pytest.mark.parametrize("loss", ["missing", "empty"])
def test_a_store_that_lost_its_database_is_not_taken_for_a_new_one(project, copy_into, loss):
    copy_into(project)
    database = project.store / "mlflow.db"
    database.unlink()
    if loss == "empty":
        database.touch()
    for command in ("run", "status", "plan", "ui"):
        refusal = project.ask(command)
        assert refusal.code == 1
        assert f"its mlflow.db is {loss}" in refusal.err
    assert not database.exists() or not database.stat().st_size


RULE = "import monna\nfrom factor import HALF\n@monna.aggregator\ndef mine(vectors):\n    return HALF * vectors[0]\n"


def train_and_comment(project, rounds=None):
    """Returns the trial's row from before the comments."""
    (project.folder / "factor.py").write_text("HALF = 0.5\n")
    (project.folder / "mine.py").write_text(RULE)
    project.write("plugins: mine.py\ntrial: {n: 4, model: linear, rounds: 3, aggregator: mine}")
    project.train(rounds=rounds)
    (before,) = project.rows()
    (project.folder / "mine.py").write_text("# Mine.\n" + RULE.replace("vectors[0]", "vectors[ 0 ]  # its own"))
    (project.folder / "factor.py").write_text("HALF = 0.5  # of it\n")
    return before


@pytest.fixture(scope="module")
def commented(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("commented"))
    return project, train_and_comment(project)


def test_after_a_comment_in_a_plug_in_its_trial_has_the_same_results(commented):
    project, before = commented
    assert project.rows() == [before | {"trial_id": mock.ANY}]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["status"], "1 trials: 1 finished"),
        (["export", "--out", "export"], "with the runs of 1 trials"),
        (["forget", "--yes", "--all"], "no such run"),
        (["run", *NO_RAY], "1 of 1 trials are done"),
    ],
    ids=["status", "export", "forget", "run"],
)
def test_after_a_comment_in_a_plug_in_its_trial_is_done_for_each_command(commented, words, expected, monkeypatch):
    project, before = commented
    monkeypatch.chdir(project.folder)
    answer = project.ask(*words)
    assert expected in answer.out + answer.err
    assert project.rows()[0]["run_id"] == before["run_id"]


def test_after_a_comment_in_a_plug_in_its_trial_is_in_the_report(commented, tmp_path):
    report = commented[0].ask("report", "--out", tmp_path / "report")
    assert report.code == 0
    assert "missing" not in report.out


def test_after_a_comment_in_a_plug_in_its_models_load(commented):
    project, _ = commented
    assert monna_sweeps.load(project.file, store=project.store).round == 3


def test_a_changed_number_beside_the_comment_makes_a_new_trial(project, commented):
    shutil.copytree(commented[0].folder, project.folder, dirs_exist_ok=True)
    assert project.statuses() == ["finished"]
    (project.folder / "factor.py").write_text("HALF = 0.6  # of it\n")
    assert project.statuses() == ["pending"]


def test_after_a_comment_in_a_plug_in_an_interrupted_trial_resumes(project):
    train_and_comment(project, rounds=2)
    project.train()
    assert [run.data.tags["monna.resumed_from"] for run in project.runs()] == ["2"]
    project.assert_undisturbed()


def test_an_error_of_several_lines_keeps_its_type_and_message(project, tmp_path):
    (project.folder / "mine.py").write_text(
        "import monna\n@monna.aggregator\ndef mine(vectors):\n"
        "    raise ValueError('shapes differ:\\n  got 3\\nnot 4')\n"
    )
    (update,) = train(project, "plugins: mine.py\ntrial: {n: 4, aggregator: mine}")
    assert gist(update.message) == "ValueError: shapes differ: got 3 not 4"
    project.ask("report", "--out", tmp_path / "report")
    assert "ValueError: shapes differ: got 3 not 4" in (tmp_path / "report/tables/gaps.csv").read_text()
