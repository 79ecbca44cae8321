"""The store and its readers, with trials run in this process by the workers' own runner."""

import csv
import io
import json
import math
import socket
import time
import weakref

import pytest
import torch

from monna_sweeps import spec
from monna_sweeps.launch import orders
from monna_sweeps.launch.runner import Runner
from monna_sweeps.store import lease
from monna_sweeps.store.ledger import Ledger
from monna_sweeps.store.location import Location
from tests.sweeps.project import Project, ask

SWEEP = """
trial: {n: 5, f: 1, rounds: 12, eval_every: 5, lr_schedule: {name: inverse_time, every: 4}}
methods:
  "=1+1": {aggregator: nna, attack: sign_flip}
  "[bold]<b>é": {aggregator: mean, attack: nan}
"""


def runners(project, device="cpu"):
    sweep, experiment = spec.load(project.file), project.experiment()
    shared = orders.shared_for(sweep, experiment)

    def runner(outcome):
        job, trial = orders.job_for(sweep, outcome, None), sweep.trial(outcome.planned)
        return Runner(job, shared, experiment.connection, trial.load_data, device)

    return [runner(outcome) for outcome in map(Ledger(experiment, sweep).outcome, sweep.trials)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("trained"))
    project.write(SWEEP)
    project.train()
    return project


def test_trials_that_never_ran_are_pending_and_need_no_store(project):
    project.write(SWEEP)
    assert [(row["status"], row["run_id"], row["round"]) for row in project.rows()] == [("pending", None, 0)] * 2
    assert project.rows("--history") == []
    assert not project.store.exists()


def test_a_row_begins_with_what_identifies_its_trial(trained):
    assert list(trained.rows()[0])[:5] == ["trial_id", "run_id", "status", "round", "method"]


def test_a_row_has_the_settings_with_their_defaults(trained):
    assert trained.rows()[0].items() >= {"method": "=1+1", "rounds": 12, "attack.scale": 1}.items()


def test_the_metric_lr_has_a_column_apart_from_the_setting(trained):
    row = trained.rows()[0]
    assert row["lr"] == 0.1
    assert row["lr_latest"] < 0.05


def test_a_diverged_trial_scores_a_blind_guess_in_valid_json(trained):
    _, diverged = json.loads(trained.ask("results", "--format", "json").out, parse_constant=pytest.fail)
    assert diverged["status"] == "diverged"
    assert diverged["final_test_accuracy"] == pytest.approx(0.1)


def test_the_history_has_each_evaluation_and_the_last_round(trained):
    trial_id = trained.rows()[0]["trial_id"]
    history = [row for row in trained.rows("--history") if row["trial_id"] == trial_id]
    assert [row["round"] for row in history if row["metric"] == "test_accuracy"] == [5, 10, 12]


def test_csv_keeps_labels_as_text_and_numbers_whole(trained):
    sheet = list(csv.DictReader(io.StringIO(trained.ask("results", "--format", "csv").out)))
    assert [row["method"] for row in sheet] == ["'=1+1", "[bold]<b>é"]
    assert float(sheet[0]["final_test_accuracy"]) == trained.rows()[0]["final_test_accuracy"]


@pytest.mark.parametrize("command", ["results", "status", "plan"])
def test_a_label_is_printed_as_it_is(trained, command):
    assert "[bold]<b>é" in trained.ask(command).out


def test_more_rounds_reopen_a_finished_trial_but_not_a_diverged_one(trained):
    assert trained.statuses("--set", "trial.rounds=50") == ["pending", "diverged"]


def test_a_new_label_renames_the_run(project):
    project.write("trial: {n: 3, rounds: 1}\nmethods: {Old: {}}")
    project.train()
    project.write("trial: {n: 3, rounds: 1}\nmethods: {New: {}}")
    project.ask("run")
    (run,) = project.runs()
    assert {run.info.run_name, run.data.tags["method"], run.data.tags["group"]} == {"New"}


def test_files_that_are_logged_twice_have_one_run_which_is_no_trial(project):
    project.write("name: logged")
    (project.folder / "paper").mkdir()
    (project.folder / "paper" / "table.csv").write_text("1")
    experiment = project.experiment()
    for _ in range(2):
        experiment.log_files("report", project.folder / "paper")
    (run,) = project.runs()
    assert [file.path for file in project.client.list_artifacts(run.info.run_id)] == ["table.csv"]
    assert experiment.trial_runs() == []


def test_a_deleted_experiment_is_refused_with_the_way_to_restore_it(project):
    project.write("name: deleted")
    experiment = project.experiment()
    project.client.delete_experiment(experiment.id)
    refusal = project.ask("run")
    assert refusal.code == 2
    assert f"mlflow experiments restore --experiment-id {experiment.id}" in refusal.err


def test_keep_none_has_checkpoints_only_while_the_trial_runs(project):
    project.write("trial: {n: 4, rounds: 6}\ncheckpoint: {every_rounds: 1, keep: none}")
    (runner,) = runners(project)
    assert [runner.advance(0).round for _ in range(4)] == [1, 2, 3, 4]
    assert [file.name[:14] for file in project.checkpoints()] == ["round-00000003", "round-00000004"]
    assert runner.advance(math.inf).status == "finished"
    assert project.checkpoints() == []


def test_a_run_that_is_deleted_while_it_trains_leaves_its_trial_pending(project):
    project.write("trial: {n: 4, rounds: 6}\ncheckpoint: {every_rounds: 1}")
    (runner,) = runners(project)
    runner.advance(0)
    project.client.delete_run(project.rows()[0]["run_id"])
    assert "deleted while it ran" in runner.advance(math.inf).message
    assert project.statuses() == ["pending"]


@pytest.mark.cuda
def test_a_trial_moves_between_devices_and_frees_its_gpu(project):
    project.write("trial: {n: 100, rounds: 6}")
    for device, reached in [("cuda", 1), ("cpu", 2), ("cuda", 3)]:
        (runner,) = runners(project, device)
        assert runner.advance(0).round == reached
        busy = torch.cuda.memory_allocated()
        runner.pause()
        # cuBLAS keeps its workspace, so less than everything is freed: at least the models.
        assert device == "cpu" or busy - torch.cuda.memory_allocated() >= 100 * 7510 * 4


def test_a_trial_that_ends_lets_go_of_its_simulation(project):
    project.write("trial: {n: 4, rounds: 2}")
    (runner,) = runners(project)
    runner.advance(0)
    simulation = weakref.ref(runner._simulation)
    assert runner.advance(math.inf).status == "finished"
    assert simulation() is None


def test_a_launcher_that_died_on_another_machine_is_waited_out(project, monkeypatch):
    project.write("name: leased")
    experiment, said = project.experiment(), []
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 2)
    dead = {"token": "0", "host": f"not-{socket.gethostname()}", "pid": 1, "time": time.time()}
    project.client.set_experiment_tag(experiment.id, "monna.launcher", json.dumps(dead))
    mine = lease.TagLease(experiment.connection, experiment.id)
    experiment.connection.say = said.append
    with mine.hold():
        assert json.loads(project.client.get_experiment(experiment.id).tags["monna.launcher"])["token"] != "0"
    assert "is still alive" in said[0]


def test_a_store_that_is_no_database_is_left_as_it_is(project):
    project.write("name: broken")
    project.store.mkdir()
    (project.store / "mlflow.db").write_text("not a database, but somebody's file")
    refusal = project.ask("run")
    assert refusal.code == 1
    assert "not a database" in refusal.err
    assert (project.store / "mlflow.db").read_text() == "not a database, but somebody's file"


@pytest.mark.parametrize(
    "uri", ["https://ada:p@ss%2Fword@host:5000/", "postgresql://ada:secret@host:5000", "https://token@host:5000"]
)
def test_a_location_never_shows_credentials(uri):
    location = Location.choose(tracking_uri=uri)
    assert str(location).endswith("://host:5000")
    assert "host" not in repr(location)


def test_a_password_that_would_pass_for_a_host_is_refused_unseen(project):
    project.write("name: secret")
    project.tracking_uri = "http://ada:hunter/2@127.0.0.1:1"
    refusal = project.ask("status")
    assert refusal.code == 2
    assert "hunter" not in refusal.err


def test_the_ui_needs_a_store(project):
    refusal = ask("ui", "--store", project.store)
    assert refusal.code == 2
    assert not project.store.exists()
