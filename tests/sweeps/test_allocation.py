import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML

from monna_sweeps.errors import InputError
from monna_sweeps.launch.allocation import Allocation, NodeType, allocate, node_types
from monna_sweeps.launch.messages import Order, Shared
from monna_sweeps.launch.shared_store import require_shared_store
from monna_sweeps.store.location import Location
from tests.sweeps.project import ROOT

ORDER = Order([], Shared(Location(Path("/runs")), "1", {}, {}, {}), {}, None, 1, "auto", 10**8, True)
HEAD = NodeType(cpus=0, gpus=0)


@pytest.mark.parametrize(
    ("changes", "present", "startable", "expected"),
    [
        ({}, [NodeType(8, 0)], [], Allocation(1, 0, 8, 8)),
        ({}, [NodeType(8, 1)], [], Allocation(1, 0.25, 4, 4)),
        ({"memory_bytes": 4 * 2**30}, [NodeType(8, 2)], [], Allocation(1, 0.5, 4, 4)),
        ({"memory_bytes": 20 * 2**30}, [NodeType(8, 2)], [], Allocation(1, 1, 2, 2)),
        ({}, [HEAD], [NodeType(4, 1, count=8)], Allocation(1, 0.25, 0, 32)),
        ({"gpus": 0.4}, [NodeType(8, 2)], [], Allocation(1, 0.4, 4, 4)),
        ({"gpus": 0, "cpus": 2}, [NodeType(8, 2)], [], Allocation(2, 0, 4, 4)),
    ],
)
def test_trials_are_packed_on_what_the_cluster_has_or_can_start(changes, present, startable, expected):
    assert allocate(replace(ORDER, **changes), present, startable) == expected


def test_a_trial_must_fit_on_one_node():
    with pytest.raises(InputError, match="6 CPUs and 0 GPUs, which no node has"):
        allocate(replace(ORDER, cpus=6), [NodeType(4, 0), NodeType(4, 0)], [NodeType(4, 1, count=8)])


def test_a_request_that_can_never_be_met_fails_without_waiting(project):
    project.write("resources: {gpus: 1, cpus: 4096}")
    refusal = project.ask("run")
    assert refusal.code == 2
    assert "Lower `resources.cpus` or `resources.gpus`" in refusal.err


def test_a_cluster_that_may_grow_needs_served_artifacts():
    order = replace(ORDER, shared=replace(ORDER.shared, location=Location(uri="http://head:5000")))
    require_shared_store(order, [HEAD], [])
    with pytest.raises(InputError, match="does not serve this experiment's artifacts"):
        require_shared_store(order, [HEAD], [NodeType(4, 1)])


def test_cluster_yaml_passes_rays_validation_and_opens_no_port(monkeypatch):
    monkeypatch.chdir(ROOT)
    config = prepare_config(YAML(typ="safe").load(ROOT / "cluster.yaml"))
    validate_config(config)
    assert node_types(config) == [NodeType(4, 1, count=8)]
    assert len({kind["node_config"]["ImageId"] for kind in config["available_node_types"].values()}) == 1
    assert "security_group" not in config["provider"]
    for key in (key for key in config if key.endswith("_commands")):
        for command in config[key]:
            assert "0.0.0.0" not in command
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
