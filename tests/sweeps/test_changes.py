"""What the commands say after a sweep, or the store itself, has changed."""

import math
import shutil
from unittest import mock

import pytest

import monna_sweeps
from monna_sweeps import spec
from monna_sweeps.errors import InputError, gist
from monna_sweeps.launch import progress
from monna_sweeps.launch.messages import Update
from monna_sweeps.store.outcomes import join_outcomes
from tests.sweeps.test_results import runners

SWEEP = """
trial: {n: 5, f: 1, attack: sign_flip, model: linear, rounds: 20, eval_every: 15}
methods: {A: {aggregator: median}, B: {aggregator: nna}}
"""
NO_RAY = ("--address", "127.0.0.1:1")


def train(project, text):
    project.write(text)
    return [runner.advance(math.inf) for runner in runners(project)]


def test_going_back_to_an_earlier_end_gives_its_results(project, tmp_path):
    train(project, SWEEP)
    before = project.ask("run", *NO_RAY).out, project.rows(), project.rows("--history")
    project.write(SWEEP.replace("rounds: 20", "rounds: 60"))
    first, second = runners(project)
    first.advance(math.inf)
    for _ in range(12):
        second.advance(0)
    second.pause()

    project.write(SWEEP)
    again = project.ask("run", *NO_RAY)
    assert (again.out, project.rows(), project.rows("--history")) == before
    assert "Warning" not in again.err
    assert project.ask("export", "--out", tmp_path / "export").code == 0
    project.store = tmp_path / "export" / "monna-runs"
    assert project.rows("--history") == before[2]


def test_a_result_of_a_later_round_does_not_compete(project, tmp_path):
    train(project, SWEEP.replace("{aggregator: nna}", "{aggregator: nna, rounds: 60}"))
    project.write(SWEEP)
    report = project.ask("report", "--out", tmp_path / "report")
    assert report.out.splitlines()[2].split() == ["B", "missing", "missing"]
    assert "`rounds` was lowered" in report.err
    assert "**" not in (tmp_path / "report/tables/accuracy.md").read_text()


@pytest.mark.parametrize("further", [None, 12], ids=["finished", "interrupted"])
def test_load_refuses_rather_than_give_the_models_of_a_later_round(project, further):
    project.write(SWEEP + "checkpoint: {every_rounds: 5}")
    project.train()
    project.train("trial.rounds=40", rounds=further)
    reached = 32 if further else 40
    with pytest.raises(InputError, match=f"went on to round {reached}, and no longer has its models of round 20"):
        monna_sweeps.load(project.file, "A", store=project.store)
    assert monna_sweeps.load(project.file, "A", store=project.store, overrides=["trial.rounds=40"]).round == reached


def test_load_gives_the_models_of_an_earlier_end_while_they_are_there(project):
    project.write(SWEEP)
    project.train()
    project.train("trial.rounds=40", rounds=3)
    simulation = monna_sweeps.load(project.file, "A", store=project.store)
    assert simulation.round == 20
    assert simulation.evaluate()["final_test_loss"] == pytest.approx(project.rows()[0]["final_test_loss"])


@pytest.mark.parametrize("loss", ["missing", "empty"])
def test_a_store_that_lost_its_database_is_not_taken_for_a_new_one(project, loss):
    train(project, SWEEP)
    database = project.store / "mlflow.db"
    database.unlink()
    if loss == "empty":
        database.touch()
    for command in ("run", "status", "plan", "ui"):
        refusal = project.ask(command)
        assert (refusal.code, f"its mlflow.db is {loss}" in refusal.err) == (1, True)
    assert not database.exists() or not database.stat().st_size


def test_a_missing_checkpoint_is_mentioned(project):
    assert [update.message for update in train(project, SWEEP)] == ["", ""]
    shutil.rmtree(project.checkpoints(project.rows()[0]["run_id"])[0].parent)
    updates = train(project, SWEEP.replace("rounds: 20", "rounds: 22"))
    assert ["reached round 20 but has no checkpoint" in update.message for update in updates] == [True, False]


RULE = "import monna\nfrom factor import HALF\n@monna.aggregator\ndef mine(vectors):\n    return HALF * vectors[0]\n"


def train_and_comment(project, rounds=None):
    """Returns the trial's row from before the comments."""
    (project.folder / "factor.py").write_text("HALF = 0.5\n")
    (project.folder / "mine.py").write_text(RULE)
    project.write("plugins: mine.py\ntrial: {n: 4, rounds: 3, aggregator: mine}")
    project.train(rounds=rounds)
    (before,) = project.rows()
    (project.folder / "mine.py").write_text("# Mine.\n" + RULE.replace("vectors[0]", "vectors[ 0 ]  # its own"))
    (project.folder / "factor.py").write_text("HALF = 0.5  # of it\n")
    return before


def test_after_a_comment_in_a_plug_in_its_trials_are_done_for_every_command(project, tmp_path):
    before = train_and_comment(project)
    assert project.rows() == [before | {"trial_id": mock.ANY}]
    assert "1 trials: 1 finished" in project.ask("status").out
    assert "missing" not in project.ask("report", "--out", tmp_path / "report").out
    assert "with the runs of 1 trials" in project.ask("export", "--out", tmp_path / "export").err
    assert "no such run" in project.ask("forget", "--yes", "--all").err
    assert monna_sweeps.load(project.file, store=project.store).round == 3
    assert "1 of 1 trials are done" in project.ask("run", *NO_RAY).err
    assert project.rows()[0]["run_id"] == before["run_id"]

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


def test_a_trial_counts_as_running_from_its_start_and_is_named_when_it_stalls(project, monkeypatch, capsys):
    project.write(SWEEP)
    outcomes, now = join_outcomes(spec.load(project.file), {}), [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    shown = progress.Progress(outcomes)
    for outcome in outcomes:
        shown.note(Update(outcome.planned.id, "started"))
    for now[0] in (30, 61, 75):
        shown.note(Update(outcomes[0].planned.id, "running", 1))
        shown.show()
    err = capsys.readouterr().err
    assert err.count("0/2 trials done, 2 running") == 3
    assert (err.count("may be stalled"), "B has not ended a round for 60 s" in err) == (1, True)
