"""Sweeps on GPUs that are broken, exclusive, full or Apple's. Ray only counts these, and the trials use the CPU."""

import os
import pickle
import queue
import re
import threading
from types import SimpleNamespace

import pytest

from monna.backends import cuda
from monna_sweeps import spec
from monna_sweeps.launch import health
from monna_sweeps.launch.allocation import allocate
from monna_sweeps.launch.messages import Allocation, Cluster, Job, Node, Update
from monna_sweeps.launch.tuning import Feed, Relay
from monna_sweeps.spec.schema import Resources
from tests.sweeps.project import Project, simulate


def allocation_on(count, **asked):
    """What a trial gets of this machine, once it has been examined with that many GPUs."""
    node = health.with_gpus_tried(Node(8, count, "10.0.0.2"))
    return allocate(Resources(**asked), 2**20, Cluster([node]))


@pytest.fixture
def compute_modes(tmp_path, monkeypatch):
    """The GPUs are sound, and `nvidia-smi` prints the modes that the test sets."""
    monkeypatch.setattr(cuda, "problem", lambda index: "")
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def set_modes(*modes):
        (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo {mode}\n" for mode in modes))
        (tmp_path / "nvidia-smi").chmod(0o755)

    set_modes("Default", "Default")
    return set_modes


def test_trials_share_gpus_in_the_default_mode(compute_modes):
    assert allocation_on(2) == Allocation(1, 0.25, 8, 8)


@pytest.mark.parametrize("share", ["auto", 0.5])
def test_a_gpu_in_exclusive_mode_takes_one_trial(compute_modes, share):
    compute_modes("Default", "Exclusive_Process")
    warning = "A GPU on 10.0.0.2 is in exclusive mode, so each trial gets a whole GPU."
    assert allocation_on(2, gpus=share) == Allocation(1, 1, 2, 2, warning)


@pytest.mark.parametrize(("visible", "name"), [("", "2"), ("4,5,6,7", "6")])
def test_a_broken_gpu_among_several_is_named(compute_modes, monkeypatch, visible, name):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(cuda, "problem", lambda index: "CUDA error: uncorrectable ECC error" if index == 2 else "")
    warning = allocation_on(4).warning
    assert f"on 10.0.0.2, GPU {name}: CUDA error: uncorrectable ECC error. To use the others" in warning


def test_apple_s_gpu_counts_as_none(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    assert allocation_on(1) == Allocation(1, 0, 8, 8)


@pytest.mark.parametrize(("share", "larger"), [(0, None), (0.1, 0.2), (0.25, 0.5), (0.4, 1), (0.6, None), (1, None)])
def test_a_larger_share_halves_the_trials_on_a_gpu(share, larger):
    assert Job("id", "name", b"", {}, "", [], is_new=True, gpus=share).larger_share == larger


def test_a_trial_is_lost_if_another_program_keeps_its_whole_gpu():
    feed, told = Feed(queue.Queue(), gpus=1), []
    relay, crowded = Relay(feed, told.append, threading.Event()), Update("id", "crowded", message="it is busy")
    feed.retries.append(Job("id", "name", b"", {}, "", [], is_new=True, gpus=1))
    while feed.retries:
        feed.handed_out["attempt"] = feed.retries.pop()
        relay.on_trial_result(0, [], SimpleNamespace(trial_id="attempt"), {"update": pickle.dumps(crowded)})
    assert [update.status for update in told] == ["pending", "pending", "lost"]
    assert told[-1].message == "Another program fills or holds its GPU: it is busy."


# A worker with less than half a GPU finds it taken. From its third round, a trial runs out of memory below its `needs`.
PLUGIN = """
import os
import monna, torch
from monna.backends import cuda

def share():
    if "RAY_JOB_ID" not in os.environ:
        return 1
    import ray
    return ray.get_runtime_context().get_assigned_resources().get("GPU", 1)

if "RAY_JOB_ID" in os.environ:
    busy = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
    cuda.problem = lambda index=0: busy if share() < 0.5 else "there is no driver"

@monna.aggregator
class Hungry(monna.Rule):
    needs: int = 0

    def apply(self, state, inbox):
        if inbox.round >= 2 and share() < self.needs:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return inbox.updates.mean(0), state
"""
SWEEP = """
plugins: [hungry.py]
trial: {protocol: dsgd, n: 3, model: linear, aggregator: hungry, rounds: 4}
grid: {aggregator.needs: [1, 2]}
checkpoint: {every_rounds: 1}
"""


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A project after one launch on a GPU that Ray only counts, with its runs by what they need."""
    project = Project(tmp_path_factory.mktemp("crowded"))
    project.environment |= {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1, "GPU": 1}', "MONNA_LOGICAL_GPUS": "1"}
    (project.folder / "hungry.py").write_text(PLUGIN)
    project.write(SWEEP)
    project.ended = project.ask("run")
    project.by_needs = {int(run.data.params["aggregator.needs"]): run.data for run in project.runs()}
    return project


@pytest.mark.slow
def test_a_trial_without_room_on_its_gpu_gets_larger_shares(crowded):
    shares = re.findall(r"needs=1: its GPU had no room; resuming with (.*) GPU", crowded.ended.err)
    assert shares == ["0.5", "1"], crowded.ended.err


@pytest.mark.slow
def test_it_resumes_from_its_checkpoint_and_ends_as_if_undisturbed(crowded):
    sweep, run = spec.load(crowded.file), crowded.by_needs[1]
    points, *_ = simulate(sweep.trial(sweep.trials[0]))
    assert run.tags["monna.resumed_from"] == "2"
    assert (4, "final_test_loss", run.metrics["final_test_loss"]) in points


@pytest.mark.slow
def test_it_fails_if_a_whole_gpu_is_too_small(crowded):
    assert "Out of GPU memory, though no other trial shared" in crowded.by_needs[2].tags["monna.error"]
