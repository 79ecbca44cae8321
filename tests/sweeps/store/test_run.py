"""Writing a trial's run and reading it back, also when someone else gets in between."""

import math

import pytest
import torch

from monna.records.records import PREFIX
from monna_sweeps.errors import Superseded
from monna_sweeps.store.checkpoint import Checkpoints, latest_state
from monna_sweeps.store.connection import RunDeleted
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from monna_sweeps.store.run import Run
from tests.sweeps.test_results import runners

SWEEP = "plugins: steered.py\ntrial: {protocol: dsgd, aggregator: steered, n: 4, rounds: 6, eval_every: 1}\n"


@pytest.fixture
def experiment(tmp_path):
    return Experiment.open(Location(tmp_path), "sweep")


def begun(experiment):
    run = Run.open(experiment.connection, experiment.id, "id", "name", is_new=False)
    run.begin({}, {})
    return run


def test_a_record_has_the_last_point_of_each_metric_with_its_round(experiment):
    run = begun(experiment)
    run.log(5, {"accuracy": 0.5, "loss": 1.0})
    run.log(10, {"loss": 1 / 3})
    run.flush(10)
    (record,) = experiment.trial_runs()
    assert record.latest == {"accuracy": (5, "accuracy", 0.5), "loss": (10, "loss", 1 / 3)}


def test_a_history_has_every_point_even_if_it_is_not_finite(experiment):
    run = begun(experiment)
    for round, loss in enumerate([0.25, math.inf, -math.inf, math.nan]):
        run.log(round, {"loss": loss})
    run.flush(3)
    history = experiment.history(experiment.trial_runs()[0])
    assert [str(point.value) for point in history] == ["0.25", "inf", "-inf", "nan"]


def test_curves_leave_out_only_the_final_scores_of_an_earlier_end(experiment):
    for end in (1, 2):
        run = begun(experiment)
        run.log(end, {"loss": 0.5, "final_loss": 0.25})
        run.finish(end, "rounds")
    (record,) = experiment.trial_runs()
    assert experiment.curves(record) == [(1, "loss", 0.5), (2, "final_loss", 0.25), (2, "loss", 0.5)]


def test_a_write_to_a_deleted_run_says_so(experiment):
    run = begun(experiment)
    experiment.connection.client.delete_run(run.id)
    with pytest.raises(RunDeleted):
        run.flush(1)


@pytest.fixture
def damaged(experiment):
    """A run that has saved rounds 1 to 3, and whose last checkpoint has been cut short."""
    run = begun(experiment)
    checkpoints = Checkpoints(run, is_new=True)
    for round in (1, 2, 3):
        checkpoints.save(round, {"round": torch.tensor(round), f"{PREFIX}seen": torch.tensor(10 * round)})
    last = run.files.names("checkpoints")[-1]
    run.files.write(last, run.files.read(last)[:-1])
    return run


def test_a_resume_goes_back_to_the_checkpoint_before_a_damaged_one_and_to_its_records(damaged):
    said = []
    assert Checkpoints(damaged, is_new=False).load(said.append) == {"round": 2, f"{PREFIX}seen": 20}
    assert "is damaged; going back to checkpoints/round-00000002" in said[0]
    assert [name.split("-")[1] for name in damaged.files.names()] == ["00000002"] * 2


def test_loading_a_state_passes_over_a_damaged_checkpoint_and_removes_nothing(damaged):
    before = damaged.files.names()
    assert latest_state(damaged.files) == {"round": 2, f"{PREFIX}seen": 20}
    assert damaged.files.names() == before


def test_a_worker_that_was_given_up_writes_no_more(project, monkeypatch):
    project.write(SWEEP + "checkpoint: {every_rounds: 1}")
    (lost,) = runners(project)
    lost.advance(0)
    runners(project)[0].advance(math.inf)
    monkeypatch.setattr("monna_sweeps.store.run._SILENCE_SECONDS", 0)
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
    assert project.rows() == rows
    assert project.rows("--history") == curves


def test_an_error_is_stored_whatever_its_characters_and_whatever_cuda_says_after_it(project, monkeypatch):
    def spoilt():
        raise torch.AcceleratorError("CUDA error: an illegal memory access")

    monkeypatch.setattr(torch.cuda, "empty_cache", spoilt)
    monkeypatch.setenv("MONNA_TEST_ORDERS", str(project.orders))
    project.write(SWEEP)
    project.order("garble-any")
    assert runners(project)[0].advance(math.inf).status == "failed"
    assert "ValueError: a NUL, ␀, and half a pair, ?" in project.ask("status").out
