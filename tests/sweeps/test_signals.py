"""Signals as terminals and schedulers send them. One sweep gets each in turn, as launching Ray is dear."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.sweeps.project import ONE_WORKER, PATIENCE, wait_for

SWEEP = """
plugins: [steered.py]
trial: {protocol: dsgd, n: 5, model: linear, aggregator: steered, momentum: 0.9, rounds: 2000, eval_every: 100}
checkpoint: {every_seconds: 1000}
"""


def saved_round(project):
    return int(project.checkpoints()[-1].name.split("-")[1])


def train_a_little(project):
    calls = project.calls("any")
    wait_for(lambda: project.calls("any") > calls + 5)


@pytest.mark.slow
def test_no_signal_loses_a_round(project):
    project.environment |= ONE_WORKER
    project.write(SWEEP)
    project.order("slow-any")
    for number in (signal.SIGINT, signal.SIGHUP):
        stop_when_nobody_listens(project, number)

    launch = project.start()
    train_a_little(project)
    os.kill(int(project.runs()[0].data.tags["monna.pid"]), signal.SIGTERM)
    launch.until(lambda: "resuming from its checkpoint" in launch.err)
    train_a_little(project)
    for process in [*launch.descendants(), launch.process]:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    assert launch.wait().code == 143
    assert (project.statuses(), saved_round(project)) == (["interrupted"], project.calls("any"))

    (project.orders / "slow-any").unlink()
    assert project.ask("run").code == 0
    assert project.calls("any") == 2000
    project.assert_undisturbed()


def stop_when_nobody_listens(project, number):
    """As under `2>&1 | tee log`, where tee dies of the same Ctrl-C."""
    command = [sys.executable, "-m", "monna_sweeps", "run", project.file]
    pipe = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    # The tests may run under nohup.
    command = ["env", "--default-signal=HUP", *command]
    with subprocess.Popen(command, cwd=project.folder, env=project.environment, **pipe) as launch:
        try:
            train_a_little(project)
            launch.stdout.close()
            launch.send_signal(number)
            assert launch.wait(PATIENCE) == 128 + number
        finally:
            launch.kill()
    assert (project.runs()[0].info.status, saved_round(project)) == ("KILLED", project.calls("any"))
