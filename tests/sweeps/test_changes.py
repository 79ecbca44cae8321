"""What the store and MLflow's list say after a sweep, or the store itself, has changed."""

import math
import shutil

import pytest

from monna_sweeps import spec
from monna_sweeps.errors import gist
from monna_sweeps.everyday import browsing
from monna_sweeps.launch import progress
from monna_sweeps.launch.messages import Update
from monna_sweeps.store import view
from monna_sweeps.store.location import Location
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


def listed(project, *tags):
    browsing.ready(Location(project.store), project.file, [])
    runs = sorted(project.runs(), key=lambda run: run.info.start_time)
    return [(run.info.status, *(run.data.tags.get(tag) for tag in tags)) for run in runs]


def test_going_back_to_an_earlier_end_gives_its_results(project, tmp_path):
    train(project, SWEEP)
    before = project.ask("run", *NO_RAY).out, project.rows(), project.rows("--history")
    project.write(SWEEP.replace("rounds: 20", "rounds: 60"))
    assert listed(project, "status", "rounds") == [("SCHEDULED", "pending", "60")] * 2
    first, second = runners(project)
    first.advance(math.inf)
    for _ in range(12):
        second.advance(0)
    second.pause()
    assert listed(project, "status", "monna.round") == [("FINISHED", "finished", "60"), ("KILLED", "interrupted", "32")]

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


def test_superseded_runs_leave_the_group_and_return_with_their_settings(project):
    seeds = SWEEP.replace(", B: {aggregator: nna}", "").replace("rounds: 20", "rounds: 2") + "grid: {seed: [0, 1]}"
    for rule in ("median", "mean", "nna"):
        train(project, seeds.replace("median", rule))
        groups = [group for _, group in listed(project, "group")]
    assert groups == ["A (superseded 1)"] * 2 + ["A (superseded 2)"] * 2 + ["A"] * 2
    project.write(seeds.replace("[0, 1]", "[0]"))
    groups = [group for _, group in listed(project, "group")]
    assert (groups[0], groups[4:]) == ("A", ["A (superseded 3)"] * 2)
    train(project, seeds.replace("[0, 1]", "[7]"))
    assert listed(project, "group")[0] == ("FINISHED", "A")


def test_the_list_tells_the_states_apart_and_has_true_means(project, monkeypatch):
    monkeypatch.setenv("MONNA_TEST_ORDERS", str(project.orders))
    monkeypatch.setattr(view, "RUNS_LOADED", 3)
    project.order("raise-any")
    text = "plugins: steered.py\ntrial: {n: 5, f: 1, rounds: 2, aggregator: steered}\n"
    text += "grid: {attack: [none, nan], seed: [0, 1]}"
    train(project, text)
    assert set(listed(project, "status")) == {("FAILED", "failed")}
    assert len(list(project.store.rglob("error.txt"))) == 4
    project.order()
    train(project, text)
    mean = sum(row["final_test_accuracy"] for row in project.rows()[:2]) / 2
    assert listed(project, "status", "group_mean")[1:3] == [
        ("FINISHED", "finished", f"{mean:.4g} over 2 seeds"),
        ("FINISHED", "diverged", "0.1 over 2 seeds"),
    ]
    assert list(project.store.rglob("error.txt")) == []


def test_the_ui_marks_dead_runs_but_not_those_of_a_running_sweep(project):
    project.write(SWEEP)
    runners(project)[0].advance(0)
    with project.experiment().lease.hold():
        assert listed(project, "status")[0] == ("RUNNING", "running")
    browsing.ready(Location(project.store), None, [])
    assert {run.info.status for run in project.runs()} == {"KILLED"}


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


def test_a_comment_in_a_plug_in_trains_nothing_again(project):
    (project.folder / "factor.py").write_text("HALF = 0.5\n")
    rule = (
        "import monna\nfrom factor import HALF\n@monna.aggregator\ndef mine(vectors):\n    return HALF * vectors[0]\n"
    )
    (project.folder / "mine.py").write_text(rule)
    train(project, "plugins: mine.py\ntrial: {n: 4, rounds: 3, aggregator: mine}")
    (before,) = project.rows()
    (project.folder / "mine.py").write_text("# Mine.\n" + rule.replace("vectors[0]", "vectors[ 0 ]  # its own"))
    (project.folder / "factor.py").write_text("HALF = 0.5  # of it\n")
    ended = project.ask("run", *NO_RAY)
    assert (ended.code, "1 of 1 trials are done" in ended.err) == (0, True), ended.err
    assert project.rows()[0]["final_test_loss"] == before["final_test_loss"]
    project.assert_undisturbed()

    (project.folder / "factor.py").write_text("HALF = 0.6  # of it\n")
    assert project.ask("run", *NO_RAY).code != 0
    assert project.statuses() == ["pending"]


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
        shown.start(outcome.planned.id)
    for now[0] in (30, 61, 75):
        shown.note(Update(outcomes[0].planned.id, "running", 1))
        shown.show()
    err = capsys.readouterr().err
    assert err.count("0/2 trials done, 2 running") == 3
    assert (err.count("may be stalled"), "B has not ended a round for 60 s" in err) == (1, True)
