"""What a launch says of its trials, under a clock that the tests move."""

from types import SimpleNamespace

import pytest

from monna_sweeps import spec
from monna_sweeps.launch import progress
from monna_sweeps.launch.messages import Update
from monna_sweeps.store.outcomes import Outcome


@pytest.fixture
def launch(project, monkeypatch, capsys):
    """`at(seconds, *updates)` returns what is said at that time, after those updates. `a` and `b` are trial ids."""
    project.write("trial: {n: 5, rounds: 20}\nmethods: {A: {aggregator: median}, B: {aggregator: mean}}")
    trials, now = spec.load(project.file).trials, [0.0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now[0]))
    shown = progress.Progress([Outcome(planned, "pending") for planned in trials])

    def at(seconds, *updates):
        now[0] = seconds
        for update in updates:
            shown.note(update)
        shown.show()
        return capsys.readouterr().err

    return SimpleNamespace(at=at, a=trials[0].id, b=trials[1].id)


def test_a_trial_counts_as_running_from_its_start(launch):
    assert "0/2 trials done, 1 running" in launch.at(10, Update(launch.a, "started"))


def test_a_trial_that_diverges_leaves_no_rounds_to_wait_for(launch):
    assert "1/2 trials done, 0 running, 0 failed | 20/40 rounds" in launch.at(10, Update(launch.a, "diverged", 3))


def test_a_trial_that_stalls_is_named_once(launch):
    launch.at(0, Update(launch.a, "started"), Update(launch.b, "started"))
    said = "".join(launch.at(seconds, Update(launch.a, "running", 1)) for seconds in (30, 61, 75))
    assert "B has not ended a round for 60 s" in said
    assert said.count("may be stalled") == 1


def test_a_long_wait_for_a_worker_is_explained(launch):
    assert "No trial is running" not in launch.at(29)
    assert "No trial is running: waiting for a node with room" in launch.at(31)
