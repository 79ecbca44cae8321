"""The files of a store on a real MLflow server: those that it serves, and those in S3."""

import base64
import itertools
import math
import os
import threading
import uuid
from types import SimpleNamespace

import pytest
import requests
from werkzeug.middleware.http_proxy import ProxyMiddleware
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

from monna_sweeps.store import queries
from monna_sweeps.store.connection import Connection
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from monna_sweeps.store.run import Run
from tests.sweeps.services import S3, Server
from tests.sweeps.test_results import runners

pytestmark = pytest.mark.slow

SWEEP = "name: {name}\ntrial: {{n: 3, model: linear, rounds: 4, seed: {seed}}}\ncheckpoint: {{every_rounds: 1}}"
SEEDS = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("mlflow") / "server", dict(os.environ))
    try:
        server.start()
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.kill()


@pytest.fixture
def gate(server):
    """The way to the server. It answers with `gate.status` to a request for which `gate.refuses` holds."""
    gate = SimpleNamespace(refuses=lambda request: False, status=403)
    proxy = ProxyMiddleware(Response(status=404), {"/api/": {"target": server, "host": None}})

    def answer(request, respond):
        return (Response("Permission denied", gate.status) if gate.refuses(request) else proxy)(request, respond)

    with make_server("127.0.0.1", 0, answer) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        gate.uri = f"http://127.0.0.1:{listener.port}"
        yield gate
        listener.shutdown()


@pytest.fixture(params=["served", "s3"])
def experiment(request, server, monkeypatch):
    location, name = Location(uri=server), uuid.uuid4().hex
    if request.param == "s3":
        s3 = S3()
        request.addfinalizer(s3.kill)
        for variable, value in s3.environment.items():
            monkeypatch.setenv(variable, value)
        Connection(location).client.create_experiment(name, f"s3://runs/{name}")
    return Experiment.open(location, name)


def new_files(experiment):
    return Run.open(experiment.connection, experiment.id, "id", "name", is_new=True).files


def test_a_file_is_read_as_it_was_written(experiment):
    files = new_files(experiment)
    files.write("plugins/100% é.py", b"\0content")
    assert files.read("plugins/100% é.py") == b"\0content"


def test_a_deleted_file_is_gone_and_no_other(experiment):
    files = new_files(experiment)
    for name in ("a.json", "plugins/100% é.py", "plugins/package/b.py"):
        files.write(name, b"1")
    files.delete("plugins/100% é.py")
    assert sorted(files.names()) == ["a.json", "plugins/package/b.py"]


def test_a_deletion_may_be_repeated(experiment):
    files = new_files(experiment)
    files.write("a.json", b"1")
    files.delete("a.json")
    files.delete("a.json")


def test_the_last_plan_under_a_key_is_kept(experiment):
    assert experiment.read_plan("key") is None
    experiment.write_plan("key", b"first")
    experiment.write_plan("key", b"second")
    assert experiment.read_plan("key") == b"second"


@pytest.mark.parametrize("login", ["variables", "file", "address", "token"])
def test_a_deletion_carries_the_login_that_mlflow_uses(gate, login, monkeypatch, tmp_path):
    uri, wanted = gate.uri, "Basic " + base64.b64encode(b"ada:secret").decode()
    monkeypatch.setenv("HOME", str(tmp_path))
    if login == "variables":
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "ada")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "secret")
    elif login == "file":
        (tmp_path / ".mlflow").mkdir()
        saved = "[mlflow]\nmlflow_tracking_username = ada\nmlflow_tracking_password = secret\n"
        (tmp_path / ".mlflow" / "credentials").write_text(saved)
    elif login == "address":
        uri = uri.replace("://", "://ada:secret@")
    else:
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "secret")
        wanted = "Bearer secret"
    gate.refuses = lambda request: request.get("HTTP_AUTHORIZATION") != wanted
    files = new_files(Experiment.open(Location(uri=uri), login))
    files.write("a.json", b"1")
    files.delete("a.json")
    assert files.names() == []


@pytest.fixture
def project(project, gate):
    project.tracking_uri = gate.uri
    # With another test's seed, its finished trial would be copied and not trained.
    project.write(SWEEP.format(name=uuid.uuid4().hex, seed=next(SEEDS)))
    return project


def checkpoints(project):
    experiment = project.experiment()
    return experiment.files(experiment.trial_runs()[0]).names("checkpoints")


def test_a_finished_trial_keeps_one_checkpoint(project):
    project.train()
    assert len(checkpoints(project)) == 1


@pytest.mark.parametrize("status", [403, 405, 500, 501])
def test_a_user_who_may_not_delete_can_train_and_is_warned(project, gate, status):
    """MLflow answers 500 if its storage refuses, and a proxy may answer any of the others."""
    gate.refuses, gate.status = lambda request: request["REQUEST_METHOD"] == "DELETE", status
    assert "does not let this user delete" in runners(project)[0].advance(math.inf).message
    assert project.statuses() == ["finished"]
    assert len(checkpoints(project)) == 4


@pytest.mark.parametrize(("status", "refusals"), [(500, 1), (503, 4)])
def test_a_deletion_outlasts_an_outage(project, gate, status, refusals):
    left = iter(range(refusals, 0, -1))
    gate.refuses, gate.status = lambda request: request["REQUEST_METHOD"] == "DELETE" and next(left, 0), status
    project.train()
    assert len(checkpoints(project)) == 1


@pytest.mark.parametrize("status", [403, 500])
def test_a_user_who_may_not_delete_cannot_forget(project, gate, status):
    project.train()
    gate.refuses, gate.status = lambda request: request["REQUEST_METHOD"] == "DELETE", status
    assert project.ask("forget", project.rows()[0]["trial_id"], "--yes").code == 1
    assert project.statuses() == ["finished"]


def test_an_experiment_is_found_among_more_than_a_page_of_them(server):
    first = Experiment.open(Location(uri=server), uuid.uuid4().hex)
    with requests.Session() as session:
        for _ in range(1000):
            session.post(f"{server}/api/2.0/mlflow/experiments/create", json={"name": uuid.uuid4().hex})
    found = [each.experiment_id for each in queries.experiments(first.connection)]
    assert found.index(first.id) == 1000
