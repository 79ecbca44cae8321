"""A sweep as its author changes it from one day to the next."""

import os
import shutil
from unittest import mock

import pytest
import safetensors.torch

import monna_sweeps
from tests.sweeps.project import ONE_WORKER

SWEEP = """
plugins: [steered.py, halving.py]
trial: {{protocol: dsgd, n: 5, f: 1, attack: sign_flip, rounds: {rounds}, eval_every: 10}}
grid:
  aggregator:
    - median
    - halved
    - {{name: steered, role: sound}}
    - {{name: steered, role: raising}}
    - {{name: steered, role: greedy}}
    - {{name: steered, role: dying}}
    {more}
"""
HALVING = """
import monna

@monna.aggregator
def halved(vectors, f):
    return vectors.mean(0) / 2
"""


@pytest.mark.slow
def test_a_sweep_fails_recovers_widens_and_lengthens(project):
    project.environment |= ONE_WORKER
    (project.folder / "halving.py").write_text(HALVING)
    project.write(SWEEP.format(rounds=25, more=""))
    failures_stop_no_other_trial(project)
    only_what_changed_is_trained(project)
    nothing_to_do_starts_nothing(project)
    lowered_rounds_are_refused(project)
    raised_rounds_continue(project)


def failures_stop_no_other_trial(project):
    project.order("raise-raising", "exhaust-greedy", "die-dying")
    ended = project.ask("run")
    assert ended.code == 1
    assert project.statuses() == ["finished"] * 3 + ["failed"] * 3
    assert "3/6 trials done, 0 running, 3 failed" in ended.err
    assert "about to fail" in ended.err
    status = project.ask("status").out
    assert "Traceback" in status
    assert "ArithmeticError: [bold]ordered to fail" in status
    assert "Out of GPU memory. Raise `resources.gpus`" in status
    assert "The actor died unexpectedly" in status
    assert "Its process died 3 times" in status
    assert project.calls("dying") == 3
    raising = project.client.get_run(project.rows()[3]["run_id"])
    assert raising.info.status == "FAILED"
    assert "in obey" in raising.data.tags["monna.error"]


def only_what_changed_is_trained(project):
    before = project.rows()
    project.order()
    project.client.delete_run(before[0]["run_id"])
    edited = HALVING.replace("/ 2", "/ 4")
    (project.folder / "halving.py").write_text(edited)
    project.write(SWEEP.format(rounds=25, more="- {name: steered, role: new}"))
    assert project.statuses() == ["pending", "pending", "finished", "failed", "failed", "failed", "pending"]

    ended = project.ask("run")
    assert ended.code == 0, ended.err
    assert [project.calls(role) for role in ("sound", "raising", "dying", "new")] == [0, 25, 25, 25]
    after = project.rows()
    assert [old["trial_id"] == new["trial_id"] for old, new in zip(before, after, strict=False)].count(False) == 1
    assert [row["run_id"] for row in after[2:6]] == [row["run_id"] for row in before[2:6]]
    assert "failed" not in project.ask("status").out
    for row, source in [(before[1], HALVING), (after[1], edited)]:
        (stored,) = project.store.glob(f"artifacts/*/{row['run_id']}/artifacts/plugins/*")
        assert (stored.name, stored.read_text()) == ("halving.py", source)
    project.assert_undisturbed()


def nothing_to_do_starts_nothing(project):
    project.order()
    # Any attempt to start or join Ray would fail on this address.
    ended = project.ask("run", "--address", "127.0.0.1:1")
    assert ended.code == 0
    assert "Ray" not in ended.err
    assert "7 trials: 7 finished" in ended.err


def lowered_rounds_are_refused(project):
    refusal = project.ask("run", "--set", "trial.rounds=20")
    assert refusal.code == 2
    assert "Set `rounds` to at least 25" in refusal.err
    assert "`rounds` was lowered" in project.ask("results", "--set", "trial.rounds=20").err


def raised_rounds_continue(project):
    project.write(project.file.read_text().replace("rounds: 25", "rounds: 40"))
    rows = project.rows()
    assert {(row["status"], row["round"], row.get("final_test_accuracy")) for row in rows} == {("pending", 25, None)}
    (newer,) = project.checkpoints(rows[3]["run_id"])
    content = safetensors.torch.save(safetensors.torch.load_file(newer), {"format_version": "2"})
    newer.write_bytes(content)
    shutil.rmtree(project.checkpoints(rows[4]["run_id"])[0].parent)

    with mock.patch.dict(os.environ, project.environment):
        frame = monna_sweeps.run(project.file, store=project.store)
    assert list(frame["status"]) == ["finished"] * 3 + ["failed"] + ["finished"] * 3
    assert list(frame.columns) == list(project.rows()[0])
    assert [project.calls(role) for role in ("sound", "raising", "greedy")] == [15, 0, 40]
    assert "has format version 2, and this monna reads up to 1" in project.ask("status").out
    assert newer.read_bytes() == content

    project.client.delete_run(rows[3]["run_id"])
    project.write(project.file.read_text().replace("- {name: steered, role: raising}", ""))
    project.assert_undisturbed(raised=True)


@pytest.mark.slow
def test_a_crash_is_named_by_its_signal_and_its_place(project):
    project.environment |= ONE_WORKER
    project.write("plugins: steered.py\ntrial: {n: 4, aggregator: steered}")
    project.order("crash-any")
    ended = project.ask("run")
    assert "died 3 times of a signal: Segmentation fault" in ended.err
    assert "memory" not in ended.err
    assert "steered.py" in project.ask("status").out
