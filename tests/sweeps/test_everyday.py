"""`init --from`, `debug`, `export`, `forget`, reading from Python, and trials that another sweep has finished."""

import io
import re
import shutil
import signal
import tomllib

import pytest
import torch

import monna
import monna_sweeps
from monna_sweeps import spec
from monna_sweeps.errors import InputError
from monna_sweeps.launch.agenda import Agenda
from monna_sweeps.spec.picking import pick
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from tests.sweeps.project import ROOT, Project, ask

SWEEP = """\
# A comment.
plugins: [../beside/rule.py]
trial: {protocol: dsgd, dataset: {name: csv, path: data/wards.csv, label: outcome, client: hospital}, partition: iid,
        n: 5, f: 1, attack: sign_flip, rounds: 4, eval_every: 2, momentum: 0}
grid: {aggregator: [cge, halved], lr: [0.001, 0.3]}
"""
RULE = """\
import monna
from factor import HALF

@monna.aggregator
def halved(vectors):
    return HALF * vectors.median(0).values
"""
NO_RAY = ("--address", "127.0.0.1:1")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """By the workers' own runner, in this process."""
    root = tmp_path_factory.mktemp("trained")
    for folder in ("beside", "work/data"):
        (root / folder).mkdir(parents=True)
    (root / "beside" / "rule.py").write_text(RULE)
    (root / "beside" / "factor.py").write_text("HALF = 0.5\n")
    shutil.copy(ROOT / "examples" / "wards.csv", root / "work" / "data")
    work = Project(root / "work")
    work.write(SWEEP)
    work.train()
    assert work.statuses() == ["finished"] * 4
    work.orders.rmdir()
    return root


@pytest.fixture
def project(trained, same_path):
    """A copy, which has so been moved."""
    shutil.copytree(trained, same_path / "copy")
    yield Project(same_path / "copy" / "work")
    monna.plugins.use([])


def files_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and "artifacts" in file.parts}


def test_python_reads_the_rows_of_the_command(project):
    frame = monna_sweeps.results(project.file, store=project.store)
    assert frame["final_test_accuracy"].tolist() == [row["final_test_accuracy"] for row in project.rows()]


def test_the_chosen_rows_are_the_best_on_validation(project):
    frame = monna_sweeps.results(project.file, store=project.store)
    assert sorted(frame[frame["chosen"]].index) == sorted(frame.groupby("aggregator")["final_val_accuracy"].idxmax())


def test_a_trial_is_loaded_by_its_id_the_start_of_that_or_words_of_its_name(project):
    trial_id = project.rows()[1]["trial_id"]
    for wanted in (trial_id, trial_id[:6], "lr=0.3 aggregator=cge"):
        assert monna_sweeps.load(project.file, wanted, store=project.store).trial.id == trial_id


def test_a_loaded_trial_is_as_it_ended(project):
    row = project.rows()[1]
    simulation = monna_sweeps.load(project.file, row["trial_id"], store=project.store)
    data = simulation.trial.load_data()
    accuracy = (simulation.module()(data.test_x).argmax(1) == data.test_y).double().mean().item()
    assert simulation.round == 4
    assert accuracy == pytest.approx(row["final_test_accuracy"])
    assert simulation.records()["sender_weights"]["honest_dropped"] == row["final_honest_dropped"]


def test_reading_from_python_changes_nothing(project):
    before = files_of(project.store)
    monna_sweeps.results(project.file, store=project.store)
    monna_sweeps.load(project.file, "lr=0.3 aggregator=cge", store=project.store)
    assert files_of(project.store) == before


@pytest.mark.parametrize(("wanted", "message"), [("lr=0.3", "2 trials match 'lr=0.3'"), ("lr=7", "no trial is 'lr=7'")])
def test_a_trial_that_is_not_singled_out_is_refused_with_examples(project, wanted, message):
    with pytest.raises(InputError, match=f"(?s){message}.*aggregator=cge lr=0.3"):
        pick(spec.load(project.file), wanted)


@pytest.fixture
def debug(project):
    handler = signal.getsignal(signal.SIGINT)
    yield lambda: ask("debug", project.file, "aggregator=halved lr=0.3")
    signal.signal(signal.SIGINT, handler)


def test_debug_gives_a_workers_numbers_with_no_store(project, debug):
    stored = project.rows()[3]
    shutil.rmtree(project.store)
    assert f"final_test_loss={stored['final_test_loss']:.6g}" in debug().out.splitlines()[-1]
    assert not project.store.exists()


def test_debug_lets_an_error_through(project, debug):
    (project.folder.parent / "beside" / "rule.py").write_text(RULE.replace("HALF *", "1 / 0 *"))
    with pytest.raises(ZeroDivisionError):
        debug()


NARROWER = ("--set", "grid.lr=[0.3]")


def test_an_export_gives_the_same_table_elsewhere(project, tmp_path):
    here = project.ask("run", *NO_RAY, *NARROWER)
    project.ask("export", "--out", tmp_path / "export", *NARROWER)
    shutil.rmtree(project.folder.parent)
    folder = (tmp_path / "export").rename(tmp_path / "else where")
    there = ask("run", folder / "sweep.yaml", "--store", folder / "monna-runs", *NO_RAY)
    assert here.out.startswith("Final test accuracy")
    assert there.out == here.out


def test_an_export_has_versions_and_results_but_no_checkpoint_and_no_plan(project, tmp_path):
    project.ask("export", "--out", folder := tmp_path / "export", *NARROWER)
    assert f"torch=={torch.__version__.partition('+')[0]}" in (folder / "versions.txt").read_text()
    assert len((folder / "results.csv").read_text().splitlines()) == 3
    assert not [*folder.rglob("*.safetensors"), *folder.rglob("*.json.gz")]


def test_an_export_needs_an_empty_folder(project):
    assert "is not empty" in project.ask("export", "--out", project.folder / "data").err


@pytest.mark.parametrize("typed", ["n\n", "\n", ""])
def test_forget_shows_the_runs_and_removes_none_without_a_yes(project, monkeypatch, typed):
    before = files_of(project.store)
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    refused = project.ask("forget", *NARROWER)
    assert refused.code == 1
    assert re.findall(r"lr=[\d.]+", refused.out) == ["lr=0.001"] * 2
    assert files_of(project.store) == before


def test_forget_removes_just_what_the_file_lacks(project, monkeypatch):
    assert "no such run" in project.ask("forget").err
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert "Removed 2 runs" in project.ask("forget", *NARROWER).err
    assert project.statuses() == ["pending", "finished"] * 2


def test_forget_removes_a_named_trial_with_its_checkpoint(project):
    project.ask("forget", "aggregator=cge lr=0.3", "--yes")
    assert project.statuses() == ["finished", "pending", "finished", "finished"]
    assert len(project.checkpoints()) == 3


def test_forget_cannot_touch_a_running_sweep(project):
    with project.experiment().lease.hold():
        refused = project.ask("forget", "aggregator=cge lr=0.3", "--yes")
    assert refused.code == 1
    assert "already running" in refused.err
    assert project.statuses() == ["finished"] * 4


def test_a_trial_finished_under_another_name_is_copied_whole(project, monkeypatch):
    project.write(SWEEP + "name: second\n")
    with monkeypatch.context() as patch:
        patch.setattr("monna_sweeps.store.run.Run.finish", lambda run, *_: (run.flush(4), 1 / 0))
        with pytest.raises(ZeroDivisionError):
            project.ask("run", *NO_RAY)
    ended = project.ask("run", *NO_RAY)
    assert "Copied 4 finished trials from `sweep`" in ended.err
    assert [line.split()[:2] for line in ended.out.splitlines()[:4]] == [
        ["Final", "test"],
        ["method", "lr"],
        ["cge", "0.3‡"],
        ["halved", "0.3‡"],
    ]
    project.assert_undisturbed()


@pytest.mark.parametrize("change", ["shorter", "longer", "predates"])
def test_a_twin_that_training_would_not_give_is_left(project, change):
    if change == "predates":
        for run in project.runs():
            project.client.delete_tag(run.info.run_id, "monna.revision")
    rounds = {"shorter": 2, "longer": 6}.get(change, 4)
    sweep = spec.load(project.file, ["name=second", f"trial.rounds={rounds}", "grid.aggregator=[halved]"])
    agenda = Agenda(sweep, Experiment.open(Location(project.store), "second"))
    assert [outcome.status for outcome in agenda.more()] == ["pending"] * 2


def test_init_writes_a_shipped_sweep_with_its_files(tmp_path):
    ask("init", tmp_path / "mine.yaml", "--from", "wards")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["mine.yaml", "wards.csv"]
    assert spec.load(tmp_path / "mine.yaml").trials


def test_init_shares_a_file_that_is_there_with_the_same_content(tmp_path):
    ask("init", tmp_path / "mine.yaml", "--from", "wards")
    assert ask("init", tmp_path / "again.yaml", "--from", "wards.yaml").code == 0


@pytest.mark.parametrize(("taken", "message"), [("mine.yaml", "File exists"), ("sleeper.py", "that name is taken")])
def test_init_writes_nothing_if_a_name_is_taken(tmp_path, taken, message):
    (tmp_path / taken).write_text("mine")
    assert message in ask("init", tmp_path / "mine.yaml", "--from", "methods").err
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {taken: "mine"}


def test_init_says_what_a_cluster_still_lacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = ask("init", "cluster.yaml", "--from", "cluster").err
    assert "replace ami-REPLACE-ME in it" in said
    assert "aws ssm get-parameter --region us-west-2" in said
    assert "must be a clone" in said


def test_init_lists_what_ships_if_the_name_is_unknown(tmp_path):
    assert "Choose from: adaptive_rates, " in ask("init", tmp_path / "other.yaml", "--from", "../x").err


PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_every_study_ships():
    listed = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert set(listed) >= {f"sweeps/{file.name}" for file in (ROOT / "sweeps").glob("*.*")}


def test_the_version_is_the_packages():
    assert ask("--version").out == f"monna {PYPROJECT['project']['version']}\n"
