"""`init --from`, `debug`, `export`, `forget`, reading from Python, and trials that another sweep has finished."""

import io
import shutil
import signal
import tomllib

import pytest
import torch

import monna
import monna_sweeps
from monna_sweeps import spec
from monna_sweeps.launch.agenda import Agenda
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
def project(trained, tmp_path):
    """A copy, which has so been moved."""
    shutil.copytree(trained, tmp_path / "copy")
    yield Project(tmp_path / "copy" / "work")
    monna.plugins.use([])


def files_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and "artifacts" in file.parts}


def test_python_reads_the_rows_and_a_model_and_changes_nothing(project):
    before = files_of(project.store)
    frame = monna_sweeps.results(project.file, store=project.store)
    best = frame.loc[frame.groupby("aggregator")["final_val_accuracy"].idxmax()]
    assert sorted(frame[frame["chosen"]].index) == sorted(best.index)
    assert frame["chosen"].tolist() == [row["chosen"] for row in project.rows()]

    row = frame.iloc[1]
    for wanted in (row["trial_id"], row["trial_id"][:6], "lr=0.3 aggregator=cge"):
        simulation = monna_sweeps.load(project.file, wanted, store=project.store)
        assert (simulation.trial.id, simulation.round) == (row["trial_id"], 4)
    data = simulation.trial.load_data()
    accuracy = (simulation.module()(data.test_x).argmax(1) == data.test_y).double().mean().item()
    assert accuracy == pytest.approx(row["final_test_accuracy"])
    assert simulation.records()["sender_weights"]["honest_dropped"] == row["final_honest_dropped"]
    assert files_of(project.store) == before


def test_results_is_still_the_released_module_too(project):
    import monna_sweeps.results

    assert len(monna_sweeps.results.read(spec.load(project.file), Location(project.store))) == 4
    assert len(monna_sweeps.results(project.file, store=project.store)) == 4


@pytest.mark.parametrize(("wanted", "message"), [("lr=0.3", "2 trials match 'lr=0.3'"), ("lr=7", "no trial is 'lr=7'")])
def test_a_trial_that_is_not_singled_out_is_refused_with_examples(project, wanted, message):
    answer = ask("debug", project.file, wanted)
    assert (answer.code, message in answer.err, "aggregator=cge lr=0.3" in answer.err) == (2, True, True)


def test_debug_gives_a_workers_numbers_and_lets_an_error_through(project, request):
    handler = signal.getsignal(signal.SIGINT)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    stored = project.rows()[3]
    shutil.rmtree(project.store)
    answer = ask("debug", project.file, "aggregator=halved lr=0.3")
    assert f"final_test_loss={stored['final_test_loss']:.6g}" in answer.out.splitlines()[-1]
    assert not project.store.exists()
    (project.folder.parent / "beside" / "rule.py").write_text(RULE.replace("HALF *", "1 / 0 *"))
    with pytest.raises(ZeroDivisionError):
        ask("debug", project.file, "aggregator=halved lr=0.3")


def test_an_export_gives_the_same_table_elsewhere(project, tmp_path):
    narrower = ("--set", "grid.lr=[0.3]")
    here = project.ask("report", "--out", tmp_path / "here", *narrower)
    exported = project.ask("export", "--out", tmp_path / "export", *narrower)
    assert exported.code == 0, exported.err
    assert "is not empty" in project.ask("export", "--out", tmp_path / "export").err
    shutil.rmtree(tmp_path / "copy")
    folder = (tmp_path / "export").rename(tmp_path / "else where")

    there = ask("report", folder / "sweep.yaml", "--store", folder / "monna-runs", "--out", tmp_path / "there")
    assert (there.code, there.out) == (0, here.out)
    for table in (tmp_path / "here" / "tables").iterdir():
        assert (tmp_path / "there" / "tables" / table.name).read_text() == table.read_text()
    assert f"torch=={torch.__version__.partition('+')[0]}" in (folder / "versions.txt").read_text()
    assert len((folder / "results.csv").read_text().splitlines()) == 3
    assert not list(folder.rglob("*.safetensors"))


def test_forget_shows_asks_and_removes_just_what_the_file_lacks(project, monkeypatch):
    narrower, before = ("--set", "grid.lr=[0.3]"), files_of(project.store)
    for typed in ("n\n", "\n", ""):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        refused = project.ask("forget", *narrower)
        assert (refused.code, refused.out.count("lr=0.001"), "lr=0.3" in refused.out) == (1, 2, False)
    assert files_of(project.store) == before
    assert "no such run" in project.ask("forget").err

    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert "Removed 2 runs" in project.ask("forget", *narrower).err
    assert project.statuses() == ["pending", "finished"] * 2
    assert project.ask("forget", "aggregator=cge lr=0.3", "--yes").code == 0
    assert project.statuses() == ["pending"] * 3 + ["finished"]
    assert len(project.checkpoints()) == 1


def test_forget_cannot_touch_a_running_sweep(project):
    with project.experiment().lease.hold():
        refused = project.ask("forget", "aggregator=cge lr=0.3", "--yes")
    assert (refused.code, "already running" in refused.err) == (1, True)
    assert project.statuses() == ["finished"] * 4


def test_a_trial_finished_under_another_name_is_copied_whole(project, monkeypatch):
    project.write(SWEEP + "name: second\n")
    with monkeypatch.context() as patch:
        patch.setattr("monna_sweeps.store.run.Run.finish", lambda run, *_: (run.flush(4), 1 / 0))
        with pytest.raises(ZeroDivisionError):
            project.ask("run", *NO_RAY)
    ended = project.ask("run", *NO_RAY)
    assert (ended.code, "Copied 4 finished trials from `sweep`" in ended.err) == (0, True), ended.err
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


def test_init_writes_a_shipped_sweep_with_its_files_and_overwrites_nothing(tmp_path):
    assert ask("init", tmp_path / "mine.yaml", "--from", "wards").code == 0
    assert sorted(file.name for file in tmp_path.iterdir()) == ["mine.yaml", "wards.csv"]
    assert spec.load(tmp_path / "mine.yaml").trials
    assert ask("init", tmp_path / "again.yaml", "--from", "wards.yaml").code == 0
    assert "File exists" in ask("init", tmp_path / "mine.yaml", "--from", "methods").err
    (tmp_path / "sleeper.py").write_text("mine")
    assert "that name is taken" in ask("init", tmp_path / "other.yaml", "--from", "methods").err
    assert "Choose from: adaptive_rates, " in ask("init", tmp_path / "other.yaml", "--from", "../x").err
    assert sorted(file.name for file in tmp_path.iterdir()) == ["again.yaml", "mine.yaml", "sleeper.py", "wards.csv"]


def test_every_study_ships_and_the_version_is_the_packages():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    listed = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert set(listed) >= {f"sweeps/{file.name}" for file in (ROOT / "sweeps").glob("*.*")}
    assert ask("--version").out == f"monna {settings['project']['version']}\n"
