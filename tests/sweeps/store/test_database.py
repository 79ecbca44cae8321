"""Embedded stores that are new, moved, or of another MLflow."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic.migration import MigrationContext
from filelock import FileLock
from sqlalchemy import NullPool, create_engine

from monna_sweeps.errors import ServiceError
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from monna_sweeps.store.run import Run
from tests.released.store import ARCHIVE


def revision(file):
    with create_engine(f"sqlite:///{file}", poolclass=NullPool).connect() as connection:
        return MigrationContext.configure(connection).get_current_revision()


def files_in(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def new_run(folder, trial_id="a", name="sweep"):
    experiment = Experiment.open(Location(folder), name)
    return Run.open(experiment.connection, experiment.id, trial_id, trial_id, is_new=False)


@pytest.fixture(scope="module")
def current_revision(tmp_path_factory):
    new_run(folder := tmp_path_factory.mktemp("current"))
    return revision(folder / "mlflow.db")


@pytest.fixture
def old(project, current_revision):
    shutil.unpack_archive(ARCHIVE, project.folder)
    if revision(project.store / "mlflow.db") == current_revision:
        pytest.skip("this MLflow is the one that made the released store")
    return project


def test_reading_an_older_store_changes_nothing(old):
    before = (old.store / "mlflow.db").read_bytes()
    assert old.rows("--history")
    assert (old.store / "mlflow.db").read_bytes() == before


def test_a_report_is_not_logged_in_an_older_store(old):
    (experiment,) = Experiment.all(Location(old.store))
    with pytest.raises(ServiceError, match="older MLflow"):
        experiment.log_files("report", old.orders)


def test_an_older_store_is_not_migrated_while_a_sweep_runs_in_it(old):
    before = (old.store / "mlflow.db").read_bytes()
    with FileLock(old.store / ".1.lock"), pytest.raises(ServiceError, match="a sweep is running in it"):
        old.experiment()
    assert (old.store / "mlflow.db").read_bytes() == before


def test_a_migration_keeps_the_old_database_and_says_where(old, capsys):
    then = revision(old.store / "mlflow.db")
    old.experiment()
    backup = old.store / f"mlflow-{then}.backup.db"
    assert revision(backup) == then
    assert f"kept as {backup}" in capsys.readouterr().err


def test_a_migrated_store_has_the_same_results(old, current_revision):
    rows = old.rows()
    old.experiment()
    assert revision(old.store / "mlflow.db") == current_revision
    assert old.rows() == rows


@pytest.mark.slow
@pytest.mark.parametrize("way_in", [Experiment.find, Experiment.open], ids=["reading", "writing"])
def test_a_newer_store_is_refused_untouched(tmp_path, current_revision, way_in):
    new_run(tmp_path)
    file = tmp_path / "mlflow.db"
    file.write_bytes(content := file.read_bytes().replace(current_revision.encode(), b"f" * len(current_revision)))
    with pytest.raises(ServiceError, match="Upgrade MLflow"):
        way_in(Location(tmp_path), "sweep")
    assert file.read_bytes() == content


def test_the_draft_of_a_creation_that_was_killed_does_no_harm(tmp_path):
    (tmp_path / ".draft.db").write_bytes(b"SQLite format 3\0")
    assert Experiment.open(Location(tmp_path), "sweep").trial_runs() == []


def test_reading_leaves_an_empty_database_file_empty(tmp_path):
    (tmp_path / "mlflow.db").touch()
    assert Experiment.find(Location(tmp_path), "sweep") is None
    assert (tmp_path / "mlflow.db").read_bytes() == b""


def test_a_sweep_named_default_keeps_its_files_in_the_store(tmp_path):
    new_run(tmp_path, name="Default").files.write("mine.json", b"1")
    assert len(list(tmp_path.glob("artifacts/*/*/artifacts/mine.json"))) == 1


def test_a_store_that_was_deleted_is_begun_afresh_by_the_same_process(tmp_path):
    new_run(tmp_path / "store")
    shutil.rmtree(tmp_path / "store")
    assert Experiment.open(Location(tmp_path / "store"), "sweep").trial_runs() == []


def test_a_launch_leaves_sqlite_the_statistics_without_which_reading_curves_is_quadratic(tmp_path):
    with Experiment.open(Location(tmp_path), "sweep").lease.hold():
        new_run(tmp_path)
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        assert database.execute("SELECT count(*) FROM sqlite_stat1 WHERE tbl = 'runs'").fetchone()[0]


def test_a_moved_store_has_its_files(tmp_path):
    new_run(tmp_path / "first").files.write("mine.json", b"1")
    moved = (tmp_path / "first").rename(tmp_path / "100% é?")
    assert new_run(moved).files.read("mine.json") == b"1"


def test_a_copied_store_never_writes_to_the_original(tmp_path):
    new_run(tmp_path / "first").files.write("mine.json", b"1")
    before, copy = files_in(tmp_path / "first"), shutil.copytree(tmp_path / "first", tmp_path / "copy")
    new_run(copy).files.delete("mine.json")
    new_run(copy, "another").files.write("mine.json", b"2")
    Experiment.open(Location(copy), "sweep").write_plan("key", b"plan")
    assert files_in(tmp_path / "first") == before


def test_a_plan_moves_with_its_store(tmp_path):
    Experiment.open(Location(tmp_path / "first"), "sweep").write_plan("key", b"plan")
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert Experiment.require(Location(moved), "sweep").read_plan("key") == b"plan"
