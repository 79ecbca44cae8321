"""In Ray's driver: starting or joining a cluster, and finding out what its nodes can do."""

from __future__ import annotations

import os
import socket
import time
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import AuthenticationError, GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from ruamel.yaml import YAML

from monna_sweeps.errors import InputError, ServiceError, gist
from monna_sweeps.launch import health, ray_internals
from monna_sweeps.launch.messages import Cluster, Node, Shared

_SPARE_BYTES = 2**28
_ANSWER_SECONDS = 180.0


def start(data_bytes: int) -> None:
    """Start a Ray on this machine, with room for that much data."""
    ray.init(
        address="local",
        num_cpus=_allowed_cores(),
        # Ray's own choice is a third of the machine's memory, which a job's limit may not allow.
        object_store_memory=data_bytes + _SPARE_BYTES,
        include_dashboard=False,
        log_to_driver=False,
    )


def join(address: str) -> None:
    if "://" in address:
        raise InputError("--address takes `auto` or the head's HOST:PORT. Run monna on a node of the cluster.")
    try:
        if address != "auto":
            # Ray itself would keep trying for many minutes.
            head = urlsplit(f"//{address}")
            socket.create_connection((head.hostname, head.port or 6379), timeout=10).close()
        ray.init(address=address, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, AuthenticationError) as error:
        raise ServiceError(f"Cannot join the Ray cluster at {address}: {error}") from None


def survey(shared: Shared, is_thorough: bool) -> Cluster:
    """A single machine without a GPU is examined only if `is_thorough`, since the launcher already runs on it."""
    nodes = {
        node["NodeID"]: Node(
            node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0), node["NodeManagerAddress"]
        )
        for node in ray.nodes()
        if node["Alive"]
    }
    file = ray_internals.autoscaler_file(ray.get_runtime_context().gcs_address)
    cluster = Cluster(list(nodes.values()), startable_nodes(YAML(typ="safe").load(file)) if file else [])
    if is_thorough or not cluster.is_one_machine or cluster.present[0].gpus:
        return replace(cluster, present=_examined(nodes, shared))
    return cluster


def startable_nodes(autoscaler_config: dict[str, Any]) -> list[Node]:
    return [
        Node(resources.get("CPU", 0), resources.get("GPU", 0))
        for kind in autoscaler_config["available_node_types"].values()
        if (resources := kind.get("resources"))
        for _ in range(kind.get("max_workers", 0))
    ]


def _examined(nodes: dict[str, Node], shared: Shared) -> list[Node]:
    """All at once, and even those that are busy. `nodes` are by Ray's id."""
    # Each process ends after its answer, and so lets go of the GPU.
    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(health.examined)
    answers = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(key, soft=False)).remote(node, shared)
        for key, node in nodes.items()
    ]
    deadline, found = time.monotonic() + _ANSWER_SECONDS, []
    for node, answer in zip(nodes.values(), answers, strict=True):
        try:
            found.append(ray.get(answer, timeout=max(0.1, deadline - time.monotonic())))
        except GetTimeoutError:
            found.append(replace(node, start_problem=f"no answer in {_ANSWER_SECONDS:.0f} s"))
        except RayError as error:
            found.append(replace(node, start_problem=gist(str(error))))
    return found


def _allowed_cores() -> int | None:
    """Ray heeds a container's quota, but not the cores that Slurm or taskset binds a job to."""
    if hasattr(os, "sched_getaffinity") and (cores := len(os.sched_getaffinity(0))) < (os.cpu_count() or 0):
        return cores
    return None
