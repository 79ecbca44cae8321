"""Signals as terminals and schedulers send them. None may lose a round."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.sweeps.project import PATIENCE, wait_for
from tests.sweeps.shared_ray import ONE_WORKER

SWEEP = """
plugins: [steered.py]
trial: {protocol: dsgd, n: 5, model: linear, aggregator: steered, momentum: 0.9, rounds: 600, eval_every: 100}
checkpoint: {every_seconds: 1000}
"""

pytestmark = pytest.mark.slow


@pytest.fixture
def project(project):
    project.environment |= ONE_WORKER
    project.write(SWEEP)
    project.order("crawl-any")
    return project


def saved_round(project):
    return int(project.checkpoints()[-1].name.split("-")[1])


def train_a_little(project):
    calls = project.calls("any")
    wait_for(lambda: project.calls("any") > calls + 5)


def assert_no_round_is_lost(project):
    assert project.runs()[0].info.status == "KILLED"
    assert saved_round(project) == project.calls("any")
    (project.orders / "crawl-any").unlink()
    project.train()
    assert project.calls("any") == 600
    project.assert_undisturbed()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=["SIGINT", "SIGHUP"])
def test_a_launch_stops_well_when_nobody_listens(project, number):
    """As under `2>&1 | tee log`, where tee dies of the same Ctrl-C."""
    # The tests may run under nohup.
    command = ["env", "--default-signal=HUP", sys.executable, "-m", "monna_sweeps", "run", project.file]
    pipe = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=project.folder, env=project.environment, **pipe) as launch:
        try:
            train_a_little(project)
            launch.stdout.close()
            launch.send_signal(number)
            assert launch.wait(PATIENCE) == 128 + number
        finally:
            launch.kill()
    assert_no_round_is_lost(project)


def test_sigterm_to_a_worker_and_then_to_all_processes(project):
    launch = project.start()
    train_a_little(project)
    os.kill(int(project.runs()[0].data.tags["monna.pid"]), signal.SIGTERM)
    launch.until(lambda: "resuming from its checkpoint" in launch.err)
    train_a_little(project)
    for process in [*launch.descendants(), launch.process]:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    assert launch.wait().code == 143
    assert_no_round_is_lost(project)
