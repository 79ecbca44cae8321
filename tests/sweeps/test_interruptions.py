"""An interrupted sweep must end undisturbed. One suffers each interruption in turn, as launching Ray is dear."""

import os
import shutil
import signal
import time
from contextlib import suppress
from unittest import mock

import pytest

from tests.sweeps.project import ONE_WORKER, is_alive, wait_for

SWEEP = """
name: "l'été/2 \\"quoted\\""
plugins: [steered.py]
trial: {protocol: dsgd, n: 5, f: 1, attack: sign_flip, momentum: 0.9, rounds: 800, eval_every: 7}
grid:
  aggregator: [{name: steered, role: quick}, {name: steered, role: long}]
checkpoint: {every_rounds: 10}
"""


def test_a_sweep_stopped_by_ctrl_c_resumes_where_it_stood(project):
    project.environment |= ONE_WORKER
    project.write(SWEEP.replace("rounds: 800", "rounds: 200"))
    project.order("slow-long")
    launch = project.start()
    launch.until(lambda: project.calls("long") > 15)
    os.killpg(launch.process.pid, signal.SIGINT)
    assert launch.wait().code == 128 + signal.SIGINT
    assert project.statuses() == ["finished", "interrupted"]
    trained = project.calls("long")

    project.order()
    ended = project.ask("run")
    assert ended.code == 0, ended.err
    assert (project.calls("quick"), project.calls("long")) == (0, 200 - trained)
    project.assert_undisturbed()


@pytest.mark.slow
def test_a_sweep_survives_every_interruption(project):
    project.write(SWEEP)
    project.order("slow-long")
    kill_while_the_store_is_created(project)
    run_id = kill_while_a_checkpoint_is_written(project)

    project.order("slow-long")
    old_place, project.store = project.store, project.folder / "moved 100% é?"
    old_place.rename(project.store)
    damaged = project.checkpoints(run_id)[-1]
    damaged.write_bytes(damaged.read_bytes()[:-100])
    ended = interrupt(project, signal.SIGINT, run_id)
    assert f"{damaged.name} is damaged; going back to checkpoints/round-" in ended.err
    assert not old_place.exists()

    original, project.store = project.store, project.folder / "copy"
    shutil.copytree(original, project.store)
    before = contents(original)
    damaged = project.checkpoints(run_id)[-1]
    content = bytearray(damaged.read_bytes())
    content[-50] ^= 1
    damaged.write_bytes(content)
    assert f"{damaged.name} is damaged" in interrupt(project, signal.SIGTERM, run_id).err

    fill_the_disk(project, run_id)
    assert project.calls("quick") == 0
    kill_a_trial_and_finish(project, run_id)
    assert contents(original) == before
    project.assert_undisturbed()


def kill_while_the_store_is_created(project):
    # In a home with no kept empty database the draft lasts for seconds, where a copy would be gone between two looks.
    with mock.patch.dict(project.environment, HOME=str(project.folder / "new home")):
        launch = project.start()
    launch.until(lambda: any(file.stat().st_size > 50_000 for file in project.store.glob(".draft-*.db")))
    launch.process.kill()
    launch.wait()
    assert not (project.store / "mlflow.db").exists()
    assert project.statuses() == ["pending"] * 2


def kill_while_a_checkpoint_is_written(project):
    launch = project.start()
    launch.until(lambda: project.calls("long") > 25)
    launch.until(lambda: project.statuses()[0] == "finished")
    assert project.statuses()[1] == "running"
    second = project.ask("run")
    assert second.code == 1
    assert "already running" in second.err

    run_id = project.rows()[1]["run_id"]
    staging = occupy_staging_file(project, run_id, os.mkfifo)
    # The trial now blocks in the middle of a write, as a checkpoint is larger than a pipe's buffer.
    with staging.open("rb") as pipe:
        beginning = pipe.read(1000)
        processes = launch.descendants()
        launch.process.kill()
        launch.wait()
        wait_for(lambda: not any(map(is_alive, processes)))
    staging.unlink()
    staging.write_bytes(beginning)
    assert project.statuses() == ["finished", "interrupted"]
    return run_id


def interrupt(project, number, run_id):
    project.order("slow-long")
    launch = project.start()
    launch.until(lambda: project.calls("long") > 25)
    processes, sent_at = launch.descendants(), time.monotonic()
    os.killpg(launch.process.pid, number)
    ended = launch.wait()
    assert time.monotonic() - sent_at < 15
    assert ended.code == 128 + number
    assert "Run the same command again to resume" in ended.err
    assert "Traceback" not in ended.err
    assert len(processes) > 3
    assert not any(map(is_alive, processes))
    assert "RUNNING" not in {run.info.status for run in project.runs()}
    # No round is lost: the trial saved itself where it stood.
    resumed_from = int(project.client.get_run(run_id).data.tags["monna.resumed_from"])
    assert resumed_from > 0
    assert round_of(project.checkpoints(run_id)[-1]) == resumed_from + project.calls("long")
    assert project.calls("quick") == 0
    return ended


def fill_the_disk(project, run_id):
    project.order("slow-long")
    saved = project.checkpoints(run_id)
    occupy_staging_file(project, run_id, lambda file: file.symlink_to("/dev/full"))
    ended = project.ask("run")
    assert ended.code == 1
    assert "is on a full disk" in ended.err
    assert "Traceback" not in ended.err
    assert project.checkpoints(run_id) == saved
    assert project.statuses()[1] == "interrupted"


def kill_a_trial_and_finish(project, run_id):
    launch = project.start()
    calls = project.calls("long")
    launch.until(lambda: project.calls("long") > calls + 15)
    pid = int(project.client.get_run(run_id).data.tags["monna.pid"])
    (worker,) = [process for process in launch.descendants() if process.pid == pid]
    worker.kill()
    project.order()
    ended = launch.wait()
    assert ended.code == 0, ended.err
    assert "its process or node was lost" in ended.err
    assert project.calls("quick") == 0


def occupy_staging_file(project, run_id, create):
    staging = project.checkpoints(run_id)[0].with_name(".partial")

    def created():
        with suppress(FileExistsError):
            create(staging)
            return True

    wait_for(created)
    return staging


def round_of(checkpoint):
    return int(checkpoint.name.split("-")[1])


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
