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
from monna_sweeps.store.location import Location
from monna_sweeps.store.outcomes import join_outcomes
from tests.sweeps.project import ask

SWEEP = """
trial: {n: 5, f: 1, rounds: 12, eval_every: 5, lr_schedule: {name: inverse_time, every: 4}}
methods:
  "=1+1": {aggregator: nna, attack: sign_flip}
  "[bold]<b>é": {aggregator: mean, attack: nan}
"""


def runners(project, device="cpu"):
    sweep, experiment = spec.load(project.file), project.experiment()
    shared = orders.shared_for(sweep, experiment)
    return [
        Runner(orders.job_for(outcome, None), shared, experiment.connection, outcome.planned.trial.load_data, device)
        for outcome in join_outcomes(sweep, experiment.records())
    ]


def test_results_list_every_trial_in_every_format(project):
    project.write(SWEEP)
    pending = project.rows()
    assert [(row["status"], row["run_id"], row["round"]) for row in pending] == [("pending", None, 0)] * 2
    assert project.rows("--history") == []
    assert not project.store.exists()

    assert [runner.advance(math.inf).status for runner in runners(project)] == ["finished", "diverged"]
    sound, diverged = json.loads(project.ask("results", "--format", "json").out, parse_constant=pytest.fail)
    assert list(sound)[:5] == ["trial_id", "run_id", "status", "round", "method"]
    assert (sound["method"], sound["round"], sound["attack.scale"], sound["lr"]) == ("=1+1", 12, 1, 0.1)
    assert sound["lr_latest"] < 0.05
    assert (diverged["status"], diverged["final_test_accuracy"]) == ("diverged", pytest.approx(0.1))
    history = [row for row in project.rows("--history") if row["trial_id"] == sound["trial_id"]]
    assert [row["round"] for row in history if row["metric"] == "test_accuracy"] == [5, 10, 12]

    sheet = list(csv.DictReader(io.StringIO(project.ask("results", "--format", "csv").out)))
    assert [row["method"] for row in sheet] == ["'=1+1", "[bold]<b>é"]
    assert float(sheet[0]["final_test_accuracy"]) == sound["final_test_accuracy"]
    assert all("[bold]<b>é" in project.ask(command).out for command in ("results", "status", "plan"))
    assert project.statuses("--set", "trial.rounds=50") == ["pending", "diverged"]

    project.write(SWEEP.replace("=1+1", "MoNNA"))
    assert project.ask("run").code == 0
    renamed = project.client.get_run(sound["run_id"])
    assert (renamed.info.run_name, renamed.data.tags["method"], renamed.data.tags["group"]) == ("MoNNA",) * 3

    (project.folder / "paper").mkdir()
    (project.folder / "paper" / "table.csv").write_text("1")
    experiment = project.experiment()
    (run_id,) = {experiment.log_files("report", project.folder / "paper") for _ in range(2)}
    assert [file.path for file in project.client.list_artifacts(run_id)] == ["table.csv"]
    assert len(experiment.records()) == 2

    project.client.delete_experiment(experiment.id)
    refusal = project.ask("run")
    assert refusal.code == 2
    assert f"mlflow experiments restore --experiment-id {experiment.id}" in refusal.err


def test_keep_none_and_a_run_deleted_while_it_trains(project):
    project.write("trial: {n: 4, rounds: 6}\ngrid: {seed: [0, 1]}\ncheckpoint: {every_rounds: 1, keep: none}")
    kept, deleted = runners(project)
    assert [kept.advance(0).round for _ in range(4)] == [1, 2, 3, 4]
    assert [file.name[:14] for file in project.checkpoints()] == ["round-00000003", "round-00000004"]
    assert kept.advance(math.inf).status == "finished"
    assert project.checkpoints() == []

    deleted.advance(0)
    project.client.delete_run(project.rows()[1]["run_id"])
    assert "deleted while it ran" in deleted.advance(math.inf).message
    assert project.statuses() == ["finished", "pending"]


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
