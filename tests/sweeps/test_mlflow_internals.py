"""The installed MLflow still behaves as `mlflow_internals` and `mlflow_tables` assume."""

import math
import re
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path
from unittest import mock

import mlflow
import pytest
from mlflow.exceptions import MlflowException
from werkzeug.serving import make_server

from monna_sweeps.store import embedded, mlflow_internals, mlflow_tables
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import DATABASE, Location
from monna_sweeps.store.record import Record
from monna_sweeps.store.run import Run
from tests.sweeps.project import sources


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    experiment = Experiment.open(Location(tmp_path_factory.mktemp("internals")), "sweep")
    for trial_id, last in [("a", 2.0), ("b", math.nan)]:
        run = Run.open(experiment.connection, experiment.id, trial_id, trial_id, is_new=True)
        run.log(5, {"accuracy": 0.5, "loss": 1.0})
        run.log(10, {"loss": last})
        run.finish(10, "rounds")
    return experiment


@pytest.fixture
def run_ids(experiment):
    return [record.run_id for _, record in sorted(experiment.records().items())]


@pytest.fixture
def server(experiment, monkeypatch):
    """MLflow's own application in a thread, which saves the seconds that `mlflow server` takes to start."""
    from mlflow.server import app, handlers

    store = mock.Mock(wraps=experiment.connection.client._tracking_client.store)
    monkeypatch.setattr(handlers, "_get_tracking_store", lambda: store)
    listener = make_server("127.0.0.1", 0, app)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{listener.port}", store
    listener.shutdown()


def test_no_other_file_reaches_into_mlflow():
    private = re.compile(
        r"(from|import) mlflow\.(?!entities\b|exceptions\b)|_metric_objs|_engine_map|_tracking_client|ajax-api|SELECT "
    )
    reaching = {name for name, text in sources().items() if private.search(text)}
    assert reaching == {"store/mlflow_internals.py", "store/mlflow_tables.py"}


def test_the_latest_metrics_have_their_steps(experiment, run_ids):
    metrics = mlflow_internals.latest_metrics(experiment.connection.client.get_run(run_ids[0]))
    assert {(metric.key, metric.step, metric.value) for metric in metrics} == {("accuracy", 5, 0.5), ("loss", 10, 2.0)}


def test_the_tables_give_every_point(experiment, run_ids):
    first, second = (sorted(mlflow_tables.points(experiment.connection.database, run_id)) for run_id in run_ids)
    assert first == [(5, "accuracy", 0.5), (5, "loss", 1.0), (10, "loss", 2.0)]
    assert math.isnan(second[2][2])
    everything = embedded.histories(experiment.connection.database.parent, experiment.id)
    assert sorted(row[1:] for row in everything if row[0] == run_ids[0]) == first


def test_the_tables_give_what_the_client_does(tmp_path):
    experiment, other, gone = (Experiment.open(Location(tmp_path), name) for name in ("it's 100%", "other", "gone"))
    client, file = experiment.connection.client, tmp_path / DATABASE
    client.delete_experiment(gone.id)
    for number, status in enumerate(["FINISHED", "RUNNING", "SCHEDULED", "FAILED", "FINISHED", "FINISHED"]):
        run = Run.open(
            experiment.connection, other.id if number == 5 else experiment.id, str(number % 2), "é", is_new=True
        )
        run.begin({"lr": number, "empty": ""}, {"odd": "a\n'b"})
        run.log(number, {"loss": math.inf, "accuracy": -number / 7})
        run.flush(number)
        client.update_run(run.id, status)
        if number == 4:
            client.delete_run(run.id)

    for ids, status, tag, condition, count in [
        ([experiment.id], None, None, "", 4),
        ([experiment.id], "RUNNING", None, "attributes.status = 'RUNNING'", 1),
        ([experiment.id, other.id], None, ("monna.trial_id", "1"), "tags.`monna.trial_id` = '1'", 3),
    ]:
        expected = [Record.of(run) for run in client.search_runs(ids, condition, order_by=["start_time ASC"])]
        assert list(map(Record.of_tables, mlflow_tables.runs(file, ids, status, tag))) == expected
        assert len(expected) == count
    for stored in mlflow_tables.experiments(file):
        theirs = client.get_experiment(stored.experiment_id)
        assert stored._asdict() == {name: getattr(theirs, name) for name in stored._fields}
    assert [each.name for each in Experiment.all(Location(tmp_path))] == ["other", "it's 100%"]


def test_a_run_made_in_the_tables_is_as_the_clients(tmp_path):
    experiment, tag = Experiment.open(Location(tmp_path), "it's 100%"), ("key", "value")
    client, file = experiment.connection.client, tmp_path / DATABASE
    theirs = client.create_run(experiment.id, tags=dict([tag]), run_name="é").info.run_id
    mlflow_tables.create_run(file, experiment.id, "é", tag)
    (ours,) = {run.run_id for run in mlflow_tables.runs(file, [experiment.id], None, tag)} - {theirs}

    def rows(run_id):
        """All in the database that names the run, but for its id and its times."""
        with closing(sqlite3.connect(file)) as database:
            lines = [line.replace(run_id, "RUN") for line in database.iterdump() if run_id in line]
        return sorted(re.sub(r"\b\d{13}\b", "TIME", line) for line in lines)

    assert rows(ours) == rows(theirs) != []
    client.set_terminated(theirs)
    mlflow_tables.finish_run(file, ours)
    assert rows(ours) == rows(theirs)


def test_a_new_store_is_the_same_from_the_kept_database_and_without_a_home_to_keep_it_in(tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    dumps = []
    for name, home in [("first", "home"), ("second", "home"), ("third", "a file")]:
        monkeypatch.setenv("HOME", str(tmp_path / home))
        experiment = Experiment.open(Location(tmp_path / name), "Default")
        assert experiment.artifact_uri == (tmp_path / name / "artifacts" / "0").as_uri()
        assert experiment.connection.client.create_run(experiment.id).info.status == "RUNNING"
        with closing(sqlite3.connect(tmp_path / name / DATABASE)) as database:
            dumps.append(set(database.execute("SELECT type, name FROM sqlite_master")))
    assert dumps[0] == dumps[1] == dumps[2]
    (kept,) = (tmp_path / "home/.cache/monna").iterdir()
    assert str(tmp_path).encode() not in kept.read_bytes()


def test_the_schema_is_known_without_importing_mlflow(experiment):
    made = mlflow_tables.schema_of(experiment.connection.database)
    assert mlflow_internals.current_schema() == mlflow_internals.schemas()[0] == made


def test_the_charts_endpoint_gives_many_runs_within_its_limits(server, run_ids):
    address, store = server
    rows = mlflow_internals.bulk_history(address, "accuracy", run_ids)
    assert sorted(rows) == [(run_id, 5, "accuracy", 0.5) for run_id in sorted(run_ids)]
    assert store.get_metric_history_bulk.call_args.kwargs["max_results"] == mlflow_internals.MOST_POINTS
    most = [f"{number:032x}" for number in range(mlflow_internals.MOST_RUNS)]
    assert mlflow_internals.bulk_history(address, "accuracy", most) == []


def test_a_write_to_a_deleted_run_is_told_from_other_errors(experiment):
    client = experiment.connection.client
    run_id = client.create_run(experiment.id).info.run_id
    client.delete_run(run_id)
    for target, is_deleted in [(run_id, True), ("0" * 32, False)]:
        with pytest.raises(MlflowException) as raised:
            client.log_metric(target, "loss", 1.0)
        assert mlflow_internals.is_about_deleted_run(raised.value) == is_deleted


def test_a_repository_writes_lists_reads_and_deletes(tmp_path):
    root, file = tmp_path / "100% é", tmp_path / "state"
    file.write_text("1")
    assert mlflow_internals.local_path(root.as_uri()) == root
    repository = mlflow_internals.artifact_repository(root.as_uri(), "http://127.0.0.1:1")
    repository.log_artifact(str(file), "checkpoints")
    assert [entry.path for entry in repository.list_artifacts("checkpoints")] == ["checkpoints/state"]
    assert Path(repository.download_artifacts("checkpoints/state", str(tmp_path))).read_text() == "1"
    repository.delete_artifacts("checkpoints/state")
    assert repository.list_artifacts("checkpoints") == []


def test_a_new_database_has_the_default_experiment_tagged(experiment):
    assert experiment.connection.client.get_experiment_by_name("Default").tags == {embedded.FOLDER_TAG: "0"}


def test_artifacts_are_moved_and_connections_do_not_follow_a_replaced_file(experiment, run_ids, tmp_path):
    original, copy = experiment.connection.location.folder / DATABASE, tmp_path / DATABASE
    shutil.copy(original, copy)
    client = mlflow.MlflowClient(embedded.uri(copy))
    mlflow_tables.move_artifacts(copy, embedded.FOLDER_TAG, lambda name: "file:///moved")
    moved = client.get_run(run_ids[0]).info.artifact_uri
    assert moved == f"file:///moved/{run_ids[0]}/artifacts"
    assert client.create_run(experiment.id).info.artifact_uri.startswith("file:///moved/")

    copy.unlink()
    shutil.copy(original, copy)
    mlflow_internals.close_connections(copy)
    assert client.get_run(run_ids[0]).info.artifact_uri != moved


def test_the_ui_still_knows_the_tags_and_the_links_parameters():
    """It would ignore an unknown one silently. test_browser checks what a link does open on."""
    scripts = Path(mlflow.__file__).parent.glob("server/js/build/static/js/*.js")
    unseen = {
        mlflow_internals.KIND_TAG,
        mlflow_internals.MACHINE_LEARNING_KIND,
        mlflow_internals.VIEW_TAG_PREFIX,
        mlflow_internals.VIEW_PARAMETER,
        mlflow_internals.CREATED_COLUMN,
        *mlflow_internals.MACHINE_LEARNING_QUERY.split("="),
    }
    for content in map(Path.read_bytes, scripts):
        unseen = {word for word in unseen if word.encode() not in content}
    assert not unseen
