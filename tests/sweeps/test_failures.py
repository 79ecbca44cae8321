"""Trials that raise, run out of memory or take their process down."""

import pytest

from tests.sweeps.project import Project

SWEEP = """
plugins: [steered.py]
trial: {protocol: dsgd, n: 5, model: linear, rounds: 4, aggregator: steered}
grid: {aggregator.role: [raising, greedy, dying, crashing, sound]}
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def failed(tmp_path_factory, shared_ray):
    """A project after one launch, with what was then seen."""
    project = shared_ray.serve(Project(tmp_path_factory.mktemp("failed")))
    project.write(SWEEP)
    project.order("raise-raising", "exhaust-greedy", "die-dying", "crash-crashing")
    project.ended, project.status = project.ask("run"), project.ask("status").out
    return project


def test_failures_stop_no_other_trial(failed):
    assert failed.statuses() == ["failed"] * 4 + ["finished"]
    assert "1/5 trials done, 0 running, 4 failed" in failed.ended.err


def test_the_exit_code_tells_of_them(failed):
    assert failed.ended.code == 1


def test_what_a_plug_in_prints_reaches_the_launcher(failed):
    assert "about to fail" in failed.ended.err


def test_status_shows_the_traceback(failed):
    assert "Traceback" in failed.status
    assert "ArithmeticError: [bold]ordered to fail" in failed.status


def test_the_run_holds_the_traceback(failed):
    run = failed.client.get_run(failed.rows()[0]["run_id"])
    assert run.info.status == "FAILED"
    assert "in obey" in run.data.tags["monna.error"]


def test_running_out_of_memory_names_the_keys_to_change(failed):
    assert "Lower `n` or `batch_size`" in failed.status


def test_a_trial_fails_after_three_deaths(failed):
    assert failed.calls("dying") == 3
    assert "The actor died unexpectedly" in failed.status
    assert "Its process died 3 times. If memory is short" in failed.status


def test_a_crash_is_named_by_its_signal_and_its_place(failed):
    (line,) = [line for line in failed.ended.err.splitlines() if "crashing failed" in line]
    assert "died 3 times of a signal: Segmentation fault" in line
    assert "memory" not in line
    assert "steered.py" in failed.client.get_run(failed.rows()[3]["run_id"]).data.tags["monna.error"]


def test_a_worker_that_cannot_start_stops_the_sweep_with_the_cause(project, shared_ray):
    lacking = "import os\nif 'RAY_JOB_ID' in os.environ:\n    raise ImportError('this node lacks a package')\n"
    (project.folder / "lacking.py").write_text(lacking + (project.folder / "steered.py").read_text())
    shared_ray.serve(project).write(SWEEP.replace("steered.py", "lacking.py"))
    ended = project.ask("run")
    assert ended.code == 1
    assert "A worker could not start" in ended.err
    assert "this node lacks a package" in ended.err
