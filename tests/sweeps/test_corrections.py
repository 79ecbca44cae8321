"""A trial whose run predates a correction is trained again, and that run stays."""

import math
import shutil

import pytest

from monna import corrections
from monna_sweeps import spec
from monna_sweeps.store.run import Run
from tests.sweeps.project import Project, simulate

SWEEP = """
trial: {protocol: dsgd, n: 5, f: 1, attack: sign_flip, model: linear, rounds: 4, eval_every: 1}
grid: {aggregator: [median, trimmed_mean]}
"""


@pytest.fixture
def correct_the_median(monkeypatch):
    def correct():
        later = corrections.Correction("later", corrections.REVISION + 1, lambda each: each.aggregator.name == "median")
        monkeypatch.setattr(corrections, "CORRECTIONS", (*corrections.CORRECTIONS, later))
        monkeypatch.setattr(corrections, "REVISION", later.revision)

    return correct


@pytest.fixture(scope="module", params=[None, 3], ids=["finished", "interrupted"])
def begun(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("begun"))
    project.write(SWEEP)
    project.train(rounds=request.param)
    return project.folder


@pytest.fixture
def trained(project, begun):
    shutil.copytree(begun, project.folder, dirs_exist_ok=True)


def content_of(project, run_id):
    metrics = project.client.get_run(run_id).data.metrics
    curves = {name: [dict(point) for point in project.client.get_metric_history(run_id, name)] for name in metrics}
    return curves, {file: file.read_bytes() for file in project.store.glob(f"artifacts/*/{run_id}/**/*.*")}


def test_a_trial_from_before_a_correction_is_pending_and_shows_no_number(project, trained, correct_the_median):
    before = project.rows()
    correct_the_median()
    old, sound = project.rows()
    assert old.items() >= {"status": "pending", "round": 0, "test_accuracy": None, "predates": "later"}.items()
    assert sound == before[1]
    assert {point["trial_id"] for point in project.rows("--history")} == {sound["trial_id"]}
    assert "Pending again: 1 trial (aggregator=median)" in project.ask("status").err


def test_it_is_trained_from_round_0_in_a_new_run_and_the_old_one_stays(project, trained, correct_the_median):
    old_run = project.rows()[0]["run_id"]
    before = content_of(project, old_run)
    correct_the_median()
    project.train(rounds=1)
    assert project.rows()[0]["round"] == 1
    # The old run got further, and must not be the one that is resumed.
    project.train()

    new = project.rows()[0]
    assert new.items() >= {"status": "finished", "revision": corrections.REVISION, "predates": None}.items()
    (checkpoint,) = project.checkpoints(new["run_id"])
    sweep = spec.load(project.file)
    assert checkpoint.read_bytes() == simulate(sweep.trial(sweep.trials[0]))[1]
    assert len(project.runs()) == 3
    assert content_of(project, old_run) == before


def test_only_the_first_release_counts_a_finished_trial_without_a_loss_as_overflowed(project):
    project.write("trial: {n: 3, model: linear, rounds: 2}")
    experiment, (planned,) = project.experiment(), spec.load(project.file).trials
    run = Run.open(experiment.connection, experiment.id, planned.id, planned.name, is_new=True)
    run.begin({}, {})
    run.log(2, {"final_test_loss": math.nan})
    run.finish(2, "rounds")
    assert project.statuses() == ["finished"]
    project.client.delete_tag(run.id, "monna.revision")
    assert project.rows()[0]["predates"] == "overflow_diverges"
