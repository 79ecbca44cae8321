"""`monna doctor`, and what `monna run` does about the same faults."""

import resource

import pytest

from monna_sweeps.launch import doctor
from monna_sweeps.launch.messages import Node
from tests.sweeps.shared_ray import ONE_WORKER

# Ray counts a GPU, and torch sees none even on a machine that has one.
UNUSABLE_GPU = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 1}', "CUDA_VISIBLE_DEVICES": "99"}


@pytest.mark.slow
def test_the_doctor_finds_missing_data_and_an_unusable_gpu_and_stores_nothing(project):
    project.environment |= UNUSABLE_GPU
    project.write("trial: {n: 4, rounds: 2}\ngrid: {dataset: [digits, cifar100]}")
    found = project.ask("doctor", "--data-dir", project.file)
    lines = [" ".join(line.split()) for line in found.out.splitlines()]
    assert [line.partition(":")[0] for line in lines] == [
        "ok versions",
        "ok data",
        "PROBLEM data",
        "ok store",
        "PROBLEM node 127.0.0.1",
        "ok trials",
    ], found.out + found.err
    assert "Ray counts a GPU that torch cannot use" in lines[4]
    assert found.code == 1
    assert not project.store.exists()


@pytest.mark.slow
def test_a_sweep_does_without_a_gpu_that_torch_cannot_use(project):
    project.environment |= UNUSABLE_GPU
    project.write("trial: {n: 4, rounds: 2}")
    ended = project.ask("run")
    assert "torch cannot use: on 127.0.0.1" in ended.err
    assert "room for 2 trials at a time, with 1 CPU each" in ended.err
    project.assert_undisturbed()


@pytest.mark.slow
def test_a_sweep_runs_within_six_gigabytes_of_address_space(project):
    project.write("trial: {n: 4, rounds: 2}")
    launch = project.start()
    resource.prlimit(launch.process.pid, resource.RLIMIT_AS, (6 * 2**30,) * 2)
    ended = launch.wait()
    assert ended.code == 0, ended.err


@pytest.mark.slow
def test_ray_starts_in_a_folder_whose_path_is_too_long_for_a_socket(project):
    folder = project.folder / ("é" * 60)
    project.environment |= ONE_WORKER | {"RAY_TMPDIR": str(folder)}
    project.write("trial: {n: 4, rounds: 2}")
    found = project.ask("doctor")
    assert found.code == 0, found.out + found.err
    assert list(folder.glob("ray/session_2*/logs/raylet.out"))


def test_a_folder_in_which_ray_cannot_write_is_named(project):
    project.write("trial: {n: 4, rounds: 2}")
    project.environment["RAY_TMPDIR"] = str(project.file)
    refusal = project.ask("run")
    assert refusal.code == 2
    assert f"RAY_TMPDIR is {project.file}, where Ray cannot keep its files: Not a directory." in refusal.err


def test_a_node_with_other_versions_is_named():
    node = Node(4, 0, "10.0.0.2", {"torch": "2.9.0", "numpy": "2.1"})
    (finding,) = doctor._node(node, {"torch": "2.10.0", "numpy": "2.1"})
    assert finding.is_problem
    assert finding.subject == "node 10.0.0.2"
    assert finding.text.endswith(": torch 2.9.0, not 2.10.0")
