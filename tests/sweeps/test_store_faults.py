"""Stores that are old, refuse something, or are written by a worker that was given up."""

import math
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
import torch
from filelock import FileLock
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

from monna_sweeps.errors import Superseded
from monna_sweeps.store import connection, embedded, mlflow_internals
from monna_sweeps.store.run import Run
from tests.released.store import ARCHIVE
from tests.sweeps.test_results import runners

SWEEP = "plugins: steered.py\ntrial: {protocol: dsgd, aggregator: steered, n: 4, rounds: 6, eval_every: 1}\n"


def schema(file):
    with closing(sqlite3.connect(file)) as database:
        return database.execute("SELECT version_num FROM alembic_version").fetchone()[0]


@pytest.fixture
def old(project):
    shutil.unpack_archive(ARCHIVE, project.folder)
    if schema(project.store / "mlflow.db") == mlflow_internals.schemas()[0]:
        pytest.skip("this MLflow is the one that made the released store")
    return project


def test_reading_an_older_store_changes_nothing_and_writing_backs_it_up(old, capsys):
    file = old.store / "mlflow.db"
    content, then = file.read_bytes(), schema(file)
    rows = old.rows()
    assert old.ask("results", "--history").code == 0
    assert "older MLflow" in old.ask("report", "--out", old.folder / "report").err
    with FileLock(old.store / ".1.lock"):
        assert "a sweep is running in it" in old.ask("run").err
    assert file.read_bytes() == content

    old.experiment()
    (backup,) = old.store.glob("*.backup.db")
    assert f"kept as {backup}" in capsys.readouterr().err
    assert (schema(backup), schema(file)) == (then, mlflow_internals.schemas()[0])
    assert old.rows() == rows


def test_a_newer_store_is_refused_untouched(project):
    project.write(SWEEP)
    embedded.create(project.store)
    with closing(sqlite3.connect(file := project.store / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'future'")
    content = file.read_bytes()
    for command in ("status", "run"):
        assert "Upgrade MLflow" in project.ask(command).err
    assert file.read_bytes() == content


def test_a_worker_that_was_given_up_writes_no_more(project, monkeypatch):
    project.write(SWEEP + "checkpoint: {every_rounds: 1}")
    (lost,) = runners(project)
    lost.advance(0)
    runners(project)[0].advance(math.inf)
    monkeypatch.setattr(connection, "_SILENCE_SECONDS", 0)
    with pytest.raises(Superseded):
        lost.advance(math.inf)
    project.assert_undisturbed()


def test_a_request_that_arrives_late_changes_no_result(project):
    project.write(SWEEP)
    (runner,) = runners(project)
    runner.advance(0)
    experiment = project.experiment()
    late = Run(experiment.connection, experiment.trial_runs()[0])
    runner.advance(math.inf)
    rows, curves = project.rows(), project.rows("--history")
    late.log(1, {point["metric"]: point["value"] for point in curves if point["round"] == 1})
    late.flush(1)
    assert (project.rows(), project.rows("--history")) == (rows, curves)


def test_an_error_is_stored_whatever_its_characters_and_whatever_cuda_says_after_it(project, monkeypatch):
    def spoilt():
        raise torch.AcceleratorError("CUDA error: an illegal memory access")

    monkeypatch.setattr(torch.cuda, "empty_cache", spoilt)
    monkeypatch.setenv("MONNA_TEST_ORDERS", str(project.orders))
    project.write(SWEEP)
    project.order("garble-any")
    assert runners(project)[0].advance(math.inf).status == "failed"
    assert "ValueError: a NUL, ␀, and half a pair, ?" in project.ask("status").out


def test_a_user_who_may_not_delete_can_train(project, monkeypatch):
    """MLflow's own application, behind a gate that refuses what its permission EDIT does."""
    from mlflow.server import app, handlers

    embedded.create(project.store)
    monkeypatch.setenv("_MLFLOW_SERVER_FILE_STORE", embedded.uri(project.store / "mlflow.db"))
    monkeypatch.setenv("_MLFLOW_SERVER_ARTIFACT_ROOT", "mlflow-artifacts:/")
    monkeypatch.setenv("_MLFLOW_SERVER_ARTIFACT_DESTINATION", str(project.store / "artifacts"))
    monkeypatch.setenv("_MLFLOW_SERVER_SERVE_ARTIFACTS", "true")
    for cached in ("_tracking_store", "_artifact_repo"):
        monkeypatch.setattr(handlers, cached, None)

    def gate(request, respond):
        return (Response("Permission denied", 403) if request["REQUEST_METHOD"] == "DELETE" else app)(request, respond)

    with make_server("127.0.0.1", 0, gate) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.tracking_uri = f"http://127.0.0.1:{server.port}"
        project.write(SWEEP + "checkpoint: {every_rounds: 1}")
        update = runners(project)[0].advance(math.inf)
        assert (update.status, len(project.checkpoints())) == ("finished", 6)
        assert "does not let this user delete" in update.message
        refusal = project.ask("forget", project.rows()[0]["trial_id"], "--yes")
        assert (refusal.code, project.statuses()) == (1, ["finished"])
        server.shutdown()


def test_a_request_for_the_most_runs_fits_gunicorns_line():
    path = f"GET {mlflow_internals._BULK}?metric_key={'%20' * 250} HTTP/1.1"
    assert len(path + f"&run_id={'0' * 32}" * mlflow_internals.MOST_RUNS) <= 4094
