import subprocess
from pathlib import Path

import pytest
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML

from monna_sweeps.errors import InputError
from monna_sweeps.launch.allocation import allocate, require_shared_store
from monna_sweeps.launch.cluster import startable_nodes
from monna_sweeps.launch.messages import Allocation, Cluster, Node, Shared
from monna_sweeps.spec.schema import Resources
from monna_sweeps.store.location import Location
from tests.sweeps.project import ROOT

GIB = 2**30
HEAD = Node(cpus=0, gpus=0, address="10.0.0.1")
GROWING = Cluster([HEAD], startable=[Node(4, 1)] * 8)
BAD_DRIVER = Cluster([Node(8, 1, "10.0.0.2", gpu_problem="its driver is too old")])
SERVED = "mlflow-artifacts:/1"


@pytest.mark.parametrize(
    ("asked", "gib", "cluster", "expected"),
    [
        ({}, 0.1, Cluster([Node(8, 0)]), Allocation(1, 0, 8, 8)),
        ({}, 0.1, Cluster([Node(8, 1)]), Allocation(1, 0.25, 4, 4)),
        ({}, 4, Cluster([Node(8, 2)]), Allocation(1, 0.5, 4, 4)),
        ({}, 20, Cluster([Node(8, 2)]), Allocation(1, 1, 2, 2)),
        ({}, 0.1, GROWING, Allocation(1, 0.25, 0, 32)),
        ({"gpus": 0.4}, 0.1, Cluster([Node(8, 2)]), Allocation(1, 0.4, 4, 4)),
        ({"gpus": 0, "cpus": 2}, 0.1, Cluster([Node(8, 2)]), Allocation(2, 0, 4, 4)),
        ({"gpus": 0}, 0.1, BAD_DRIVER, Allocation(1, 0, 8, 8)),
    ],
)
def test_trials_are_packed_on_what_the_cluster_has_or_can_start(asked, gib, cluster, expected):
    assert allocate(Resources(**asked), gib * GIB, cluster) == expected


def test_a_trial_must_fit_on_one_node():
    with pytest.raises(InputError, match="6 CPUs and 0 GPUs, which no node has"):
        allocate(Resources(cpus=6), GIB, Cluster([Node(4, 0), Node(4, 0)], GROWING.startable))


@pytest.mark.slow
def test_a_request_that_can_never_be_met_fails_without_waiting(project, shared_ray):
    shared_ray.serve(project).write("resources: {gpus: 1, cpus: 4096}")
    refusal = project.ask("run")
    assert refusal.code == 2
    assert "Lower `resources.cpus` or `resources.gpus`" in refusal.err


def test_a_share_of_a_gpu_that_torch_cannot_use_is_refused():
    with pytest.raises(InputError, match=r"torch cannot use: on 10\.0\.0\.2, its driver is too old"):
        allocate(Resources(gpus=0.5), GIB, BAD_DRIVER)


def test_auto_does_without_a_gpu_that_torch_cannot_use_and_warns():
    allocation = allocate(Resources(), GIB, BAD_DRIVER)
    assert allocation.gpus == 0
    assert "All trials run on CPUs" in allocation.warning


def test_a_logical_gpu_is_placed_although_torch_cannot_use_it():
    assert allocate(Resources(), GIB, BAD_DRIVER, has_logical_gpus=True) == Allocation(1, 0.25, 4, 4)


@pytest.mark.parametrize(
    ("location", "artifacts", "cluster", "problem"),
    [
        (Location(Path("/runs")), "/runs/artifacts", GROWING, "is a folder of this machine"),
        (Location(uri="http://head:5000"), "/artifacts", GROWING, "does not serve this experiment's artifacts"),
        (Location(uri="http://localhost:5000"), SERVED, GROWING, "means this machine only"),
        (
            Location(uri="http://head:5000"),
            SERVED,
            Cluster([HEAD, Node(4, 0, "10.0.0.2", store_problem="no answer")]),
            r"10\.0\.0\.2 cannot reach http://head:5000",
        ),
    ],
)
def test_several_nodes_refuse_a_store_that_one_could_not_write_to(location, artifacts, cluster, problem):
    with pytest.raises(InputError, match=problem):
        require_shared_store(Shared(location, artifacts), cluster)


@pytest.mark.parametrize(
    ("location", "artifacts", "cluster"),
    [
        (Location(Path("/runs")), "/runs/artifacts", Cluster([HEAD])),
        (Location(uri="http://head:5000"), SERVED, GROWING),
    ],
    ids=["a folder on one machine", "a server on several"],
)
def test_a_store_that_every_node_can_write_to_is_accepted(location, artifacts, cluster):
    require_shared_store(Shared(location, artifacts), cluster)


@pytest.fixture
def cluster_yaml(monkeypatch):
    monkeypatch.chdir(ROOT)
    return prepare_config(YAML(typ="safe").load(ROOT / "cluster.yaml"))


def commands_of(config):
    return [command for key in config if key.endswith("_commands") for command in config[key]]


def test_cluster_yaml_passes_rays_validation(cluster_yaml):
    validate_config(cluster_yaml)


def test_cluster_yaml_can_start_eight_gpu_workers(cluster_yaml):
    assert startable_nodes(cluster_yaml) == [Node(4, 1)] * 8


def test_cluster_yaml_has_one_image_to_set(cluster_yaml):
    assert len({kind["node_config"]["ImageId"] for kind in cluster_yaml["available_node_types"].values()}) == 1


def test_cluster_yaml_opens_no_port(cluster_yaml):
    assert "security_group" not in cluster_yaml["provider"]
    assert [command for command in commands_of(cluster_yaml) if "0.0.0.0" in command] == []


def test_cluster_yamls_commands_are_valid_bash(cluster_yaml):
    for command in commands_of(cluster_yaml):
        subprocess.run(["bash", "-n", "-c", command], check=True)


def test_the_slurm_script_stops_the_sweep_and_requeues_before_the_time_limit(tmp_path):
    """On one node, and where `hosts/test_slurm.py` cannot run: the commands are scripts that note their call."""
    tools = {
        "monna": 'trap "echo saved >> log; exit 143" TERM; echo "$@" >> log; kill -USR1 $PPID; '
        "for _ in {1..300}; do sleep 0.1; done",
        "scontrol": 'echo "$@" >> log',
    }
    for name, body in tools.items():
        (tmp_path / name).write_text(f"#!/bin/bash\nsleep 0.5; {body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "SLURM_JOB_NUM_NODES": "1", "SLURM_JOB_ID": "7"}
    subprocess.run(["bash", ROOT / "sweeps" / "slurm.sbatch", "s.yaml"], cwd=tmp_path, env=environment, timeout=60)
    assert (tmp_path / "log").read_text().splitlines() == ["run s.yaml", "saved", "requeue 7"]
