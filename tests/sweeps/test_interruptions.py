"""An interrupted sweep must end as if undisturbed."""

import os
import shutil
import signal
import time
from types import SimpleNamespace

import pytest

from tests.sweeps.project import Project, is_alive, wait_for
from tests.sweeps.shared_ray import ONE_WORKER

ROUNDS = 200
SWEEP = f"""
name: "l'été/2 \\"quoted\\""
plugins: [steered.py]
trial: {{protocol: dsgd, n: 5, f: 1, attack: sign_flip, momentum: 0.9, rounds: {ROUNDS}, eval_every: 7}}
grid:
  aggregator: [{{name: steered, role: quick}}, {{name: steered, role: long}}]
checkpoint: {{every_rounds: 10}}
"""
SHORT = """
trial: {protocol: dsgd, n: 5, f: 1, attack: sign_flip, model: linear, momentum: 0.9, rounds: 8, eval_every: 3}
checkpoint: {every_rounds: 2}
"""


def trained_until_round_25(project):
    """Both trials have checkpoints of rounds 20 and 25. Returns the run id of the one that will be slow."""
    project.write(SWEEP)
    project.train(rounds=25)
    project.order("crawl-long")
    return project.rows()[1]["run_id"]


def stopped(project, number):
    """What is seen when a launch gets that signal while its second trial trains."""
    project.environment |= ONE_WORKER
    project.write(SWEEP)
    project.order("slow-long")
    launch = project.start()
    launch.until(lambda: project.calls("long") > 12)
    processes, sent_at = launch.descendants(), time.monotonic()
    os.killpg(launch.process.pid, number)
    ended = launch.wait()
    return SimpleNamespace(
        project=project,
        number=number,
        ended=ended,
        seconds=time.monotonic() - sent_at,
        processes=processes,
        survivors=list(filter(is_alive, processes)),
        states=sorted(run.info.status for run in project.runs()),
        statuses=project.statuses(),
        trained=project.calls("long"),
        saved=round_of(project.checkpoints(project.rows()[1]["run_id"])[-1]),
    )


@pytest.fixture(
    scope="module",
    params=[pytest.param(number, marks=pytest.mark.slow, id=number.name) for number in (signal.SIGINT, signal.SIGTERM)],
)
def stop(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("stopped"))
    try:
        yield stopped(project, request.param)
    finally:
        project.close()


def test_a_stopped_launch_exits_with_the_signals_code(stop):
    assert stop.ended.code == 128 + stop.number


def test_a_stopped_launch_says_how_to_resume(stop):
    assert "Run the same command again to resume" in stop.ended.err
    assert "Traceback" not in stop.ended.err


def test_a_stopped_launch_ends_within_the_promised_time(stop):
    assert stop.seconds < 15


def test_a_stopped_launch_leaves_no_process(stop):
    assert len(stop.processes) > 3
    assert stop.survivors == []


def test_a_stopped_launch_leaves_no_run_running(stop):
    assert stop.states == ["FINISHED", "KILLED"]
    assert stop.statuses == ["finished", "interrupted"]


def test_a_stopped_trial_saves_the_round_that_it_has_reached(stop):
    assert stop.saved == stop.trained


def test_a_stopped_sweep_trains_only_the_rest_and_ends_undisturbed(stop, shared_ray):
    project = shared_ray.serve(stop.project)
    project.order()
    ended = project.ask("run")
    assert ended.code == 0, ended.err
    assert project.calls("quick") == 0
    assert project.calls("long") == ROUNDS - stop.trained
    project.assert_undisturbed()


def test_a_second_launcher_is_refused(project):
    project.write(SWEEP)
    with project.experiment().lease.hold():
        second = project.ask("run")
    assert second.code == 1
    assert "already running" in second.err


@pytest.fixture(scope="module")
def original(original):
    original.write(SHORT)
    original.train(rounds=5)
    return original


@pytest.mark.parametrize(
    "damage",
    [lambda content: content[:-100], lambda content: content[:-50] + bytes([content[-50] ^ 1]) + content[-49:]],
    ids=["cut short", "one bit flipped"],
)
def test_a_trial_goes_back_from_a_damaged_checkpoint(project, copy_into, damage):
    latest = copy_into(project).checkpoints()[-1]
    latest.write_bytes(damage(latest.read_bytes()))
    (update,) = project.train()
    assert f"{latest.name} is damaged; going back to checkpoints/round-00000004" in update.message
    project.assert_undisturbed()


def test_a_moved_store_resumes_and_never_writes_to_its_old_place(project):
    project.write(SHORT)
    project.train(rounds=5)
    old_place, project.store = project.store, project.store.rename(project.folder / "moved 100% é?")
    project.train()
    assert not old_place.exists()
    project.assert_undisturbed()


def test_a_copied_store_resumes_and_leaves_the_original_alone(project):
    project.write(SHORT)
    project.train(rounds=5)
    original, project.store = project.store, shutil.copytree(project.store, project.folder / "copy")
    before = contents(original)
    project.train()
    assert contents(original) == before
    project.assert_undisturbed()


@pytest.mark.slow
def test_a_launcher_killed_while_it_creates_the_store_leaves_none(project):
    project.write(SHORT)
    launch = project.start()
    launch.until((project.store / ".creating.lock").exists)
    time.sleep(0.3)  # into the seconds that MLflow takes to build a database
    launch.process.kill()
    launch.wait()
    assert not (project.store / "mlflow.db").exists()
    project.train()
    project.assert_undisturbed()


@pytest.mark.slow
def test_a_launcher_killed_while_a_checkpoint_is_written_loses_nothing_and_leaves_no_process(project):
    project.environment |= ONE_WORKER
    run_id = trained_until_round_25(project)
    staging = staging_file(project, run_id)
    os.mkfifo(staging)
    launch = project.start()
    # The trial blocks in the middle of a write, as a checkpoint is larger than a pipe's buffer.
    with os.fdopen(os.open(staging, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        beginning = launch.until(lambda: pipe.read(1000))
        assert project.statuses() == ["finished", "running"]
        assert "already running" in project.ask("run").err
        processes = launch.descendants()
        launch.process.kill()
        launch.wait()
        wait_for(lambda: not any(map(is_alive, processes)))
    staging.unlink()
    staging.write_bytes(beginning)
    assert project.statuses() == ["finished", "interrupted"]
    project.train()
    project.assert_undisturbed()


@pytest.mark.slow
def test_a_full_disk_stops_the_sweep_and_spares_the_checkpoints(project, shared_ray):
    run_id = trained_until_round_25(shared_ray.serve(project))
    saved = project.checkpoints(run_id)
    staging_file(project, run_id).symlink_to("/dev/full")
    ended = project.ask("run")
    assert ended.code == 1
    assert "is on a full disk" in ended.err
    assert "Traceback" not in ended.err
    assert project.checkpoints(run_id) == saved
    assert project.statuses()[1] == "interrupted"
    project.train()
    project.assert_undisturbed()


@pytest.mark.slow
def test_a_trial_whose_worker_is_killed_resumes_in_the_same_launch(project):
    project.environment |= ONE_WORKER
    run_id = trained_until_round_25(project)
    launch = project.start()
    launch.until(lambda: project.calls("long") > 7)
    pid = int(project.client.get_run(run_id).data.tags["monna.pid"])
    (worker,) = [process for process in launch.descendants() if process.pid == pid]
    worker.kill()
    project.order()
    ended = launch.wait()
    assert ended.code == 0, ended.err
    assert "its process or node was lost" in ended.err
    assert project.calls("quick") == 0
    project.assert_undisturbed()


@pytest.mark.slow
def test_a_killed_driver_is_explained_and_leaves_no_process(project):
    project.environment |= ONE_WORKER
    project.write(SWEEP)
    project.order("crawl-quick")
    launch = project.start()
    launch.until(lambda: project.calls("quick"))
    processes = launch.descendants()
    (driver,) = [process for process in processes if process.ppid() == launch.process.pid]
    driver.kill()
    ended = launch.wait()
    assert ended.code == 1
    assert "Ray stopped unexpectedly. Run the same command again" in ended.err
    assert not any(map(is_alive, processes))


def staging_file(project, run_id):
    return project.checkpoints(run_id)[0].with_name(".partial")


def round_of(checkpoint):
    return int(checkpoint.name.split("-")[1])


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
