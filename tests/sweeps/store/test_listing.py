"""MLflow's list says what `monna results` says. Each view is read as the UI reads it, by its filter and columns."""

import json
import shlex
import shutil

import pytest

from monna_sweeps.commands import browsing
from monna_sweeps.store.location import Location
from tests.sweeps.project import NO_RAY, ask
from tests.sweeps.test_results import runners

SWEEP = """
trial: {protocol: dsgd, n: 5, f: 1, attack: sign_flip, model: linear, rounds: 4, eval_every: 2}
methods: {A: {aggregator: median}}
grid: {seed: [0, 1]}
"""


def listed(project, *overrides, view="monna"):
    """The rows that `monna ui FILE` shows, without their empty cells."""
    visit = browsing.prepare(Location(project.store), project.file, overrides)
    (experiment,) = visit.experiments
    if visit.listing:
        experiment = experiment.copied_to(project.folder / f"copy-{len(list(project.folder.iterdir()))}.db")
        visit.listing.write(experiment)
    client = experiment.connection.client
    state = json.loads(json.loads(client.get_experiment(experiment.id).tags[f"mlflow.sharedViewState.{view}"])["state"])
    columns = [column.removeprefix("tags.").strip("`") for column in state["selectedColumns"]]
    return [
        {"name": run.info.run_name, "icon": run.info.status}
        | {column: run.data.tags[column] for column in columns if run.data.tags.get(column)}
        for run in client.search_runs([experiment.id], state["searchFilter"], order_by=[state["orderByKey"]])
    ]


def assert_lists_the_results(project, *overrides):
    table = project.ask("results", *(word for each in overrides for word in ("--set", each))).out
    scores = ["final_val_accuracy", "final_test_accuracy", "final_test_accuracy_worst"]
    cells = [[row.get(key, "-") for key in ("name", "status", "round", *scores)] for row in listed(project, *overrides)]
    begun = [line.split() for line in table.splitlines()[1:] if line.split()[-5:-3] != ["pending", "0"]]
    assert [" ".join(row).split() for row in cells] == begun


def is_listed_in_the_store(project):
    return browsing.prepare(Location(project.store), project.file, []).listing is None


@pytest.fixture(scope="module")
def original(original):
    original.write(SWEEP)
    original.train()
    return original


@pytest.fixture
def project(project, copy_into):
    return copy_into(project)


def test_trials_are_listed_as_pending_once_rounds_is_raised(project):
    assert_lists_the_results(project, "trial.rounds=9")
    assert [row["icon"] for row in listed(project, "trial.rounds=9")] == ["SCHEDULED"] * 2


def test_a_trial_that_was_stopped_on_its_way_to_more_rounds_is_listed_as_interrupted(project):
    project.train("trial.rounds=9", rounds=3)
    interrupted = {"name": "A seed=0", "icon": "KILLED", "status": "interrupted", "round": "7"}
    assert listed(project, "trial.rounds=9")[0] == interrupted


def test_lowering_rounds_lists_the_earlier_end_without_finishing_the_later_attempt(project):
    project.train("trial.rounds=9", rounds=3)
    assert_lists_the_results(project)
    project.train()
    assert [row["icon"] for row in listed(project)] == ["FINISHED"] * 2
    assert project.statuses("--set", "trial.rounds=7") == ["interrupted"] * 2


def test_either_end_of_a_trial_is_listed_as_the_file_asks(project):
    project.train("trial.rounds=9")
    assert_lists_the_results(project, "trial.rounds=9")
    assert_lists_the_results(project)


def test_a_trial_that_goes_on_loses_its_final_scores_at_once(project):
    project.write(SWEEP.replace("rounds: 4", "rounds: 9"))
    runners(project)[0].advance(0)
    with project.experiment().lease.hold():
        assert listed(project)[0] == {"name": "A seed=0", "icon": "RUNNING", "status": "running", "round": "4"}


def test_a_restored_run_is_not_listed_beside_its_successor_and_is_forgotten(project):
    first = project.rows()[0]["run_id"]
    project.client.delete_run(first)
    project.train()
    project.client.restore_run(first)
    project.train()
    assert_lists_the_results(project)
    assert [row["name"] for row in listed(project, view="monna-other")] == ["(superseded 1) A seed=0"]
    assert "Removed 1 runs" in project.ask("forget", "--yes").err
    project.assert_undisturbed()


def test_looking_changes_nothing(project):
    assert is_listed_in_the_store(project)
    project.train("trial.n=6", "grid.seed=[0]")
    before = (project.store / "mlflow.db").read_bytes()
    assert_lists_the_results(project)
    assert_lists_the_results(project, "trial.n=6", "grid.seed=[0]")
    assert (project.store / "mlflow.db").read_bytes() == before


def test_all_old_runs_are_apart_and_return_with_their_settings(project):
    project.train("trial.n=6", "grid.seed=[0]")
    project.train("trial.n=7", "grid.seed=[0]")
    old = listed(project, "trial.n=7", "grid.seed=[0]", view="monna-other")
    assert [row["name"] for row in old] == ["(superseded 1) A seed=0", "(superseded 1) A seed=1", "(superseded 2) A"]
    assert {run.data.tags["group"] for run in project.runs()} == {"A", "(superseded 1) A", "(superseded 2) A"}
    project.train()
    assert is_listed_in_the_store(project)
    assert_lists_the_results(project)


@pytest.mark.parametrize("option", ["--store", "--tracking-uri"])
def test_the_printed_command_names_the_same_trials_in_the_same_store(project, monkeypatch, option):
    monkeypatch.chdir(project.folder)
    shutil.move(project.store, "my runs")
    place = "my runs" if option == "--store" else "sqlite:///my runs/mlflow.db"
    ended = ask("run", "sweep.yaml", option, place, "--set", "trial.n=5", "--set", "grid.seed=[0, 1]", *NO_RAY)
    printed = shlex.split(ended.err.splitlines()[-1].partition("monna ui")[2])
    assert printed == ["sweep.yaml", "--store", "my runs", "--set", "trial.n=5", "--set", "grid.seed=[0, 1]"]


def test_each_group_has_one_row_with_the_mean_of_all_its_seeds(project):
    first, second = (row["final_test_accuracy"] for row in project.rows())
    (row,) = listed(project, "grid.seed=[0, 1, 2]", view="monna-means")
    assert row["group"] == "A"
    assert row["group_mean"] == f"{(first + second) / 2:.4f} over 2 of 3 seeds"


def test_a_diverged_trial_has_no_tick_and_no_plausible_number(project):
    project.write("trial: {protocol: dsgd, dataset: least_squares, n: 5, f: 1, attack: nan, rounds: 4}")
    project.train()
    (row,) = listed(project)
    assert row.items() >= {"icon": "FAILED", "status": "diverged", "final_test_rmse": "inf"}.items()
    assert listed(project, view="monna-means")[0]["group_mean"] == "diverged (1 of 1 seeds)"
    assert project.train() == []


def test_a_long_traceback_is_headed_by_its_error_until_the_trial_succeeds(project):
    project.write(SWEEP.replace("rounds: 4", "rounds: 5"))
    frames = '  File "mine.py", line 1, in rule\n    rule()\n' * 500
    runners(project)[0]._run.fail(f"Traceback (most recent call last):\n{frames}ValueError: no good")
    assert listed(project)[0]["error"] == "ValueError: no good"
    tag = project.client.get_run(project.rows()[0]["run_id"]).data.tags["monna.error"]
    assert tag.splitlines()[0] == tag.splitlines()[-1] == "ValueError: no good"
    project.train()
    assert "error" not in listed(project)[0]
    assert list(project.store.rglob("error.txt")) == []


def test_the_runs_of_a_killed_launcher_are_interrupted(project):
    project.write(SWEEP.replace("rounds: 4", "rounds: 9"))
    runners(project)[0].advance(0)
    browsing.prepare(Location(project.store), None, [])
    assert project.client.get_run(project.rows()[0]["run_id"]).info.status == "KILLED"


def test_a_report_is_listed_apart(project):
    project.experiment().log_files("report", project.orders)
    assert [row["name"] for row in listed(project, view="monna-reports")] == ["report"]
    assert_lists_the_results(project)
