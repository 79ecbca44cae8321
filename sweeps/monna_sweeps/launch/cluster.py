"""Starting or joining a Ray cluster, and finding the nodes that it has or can start."""

from __future__ import annotations

import os
import socket
from urllib.parse import urlsplit

import psutil
import ray
from ray.exceptions import AuthenticationError
from ruamel.yaml import YAML

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.launch import ray_internals
from monna_sweeps.launch.allocation import NodeType, node_types

_SPARE_BYTES = 2**28


def connect(address: str, data_bytes: int = 0) -> None:
    if not address:
        ray_internals.spare_local_services()
        ray.init(
            address="local",
            num_cpus=_allowed_cores(),
            # Ray's own choice is a third of the machine's memory, which a job's limit may not allow.
            object_store_memory=data_bytes + _SPARE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
        )
        return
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


def _allowed_cores() -> int | None:
    """Ray heeds a container's quota, but not the cores that Slurm or taskset binds a job to."""
    if hasattr(os, "sched_getaffinity") and (cores := len(os.sched_getaffinity(0))) < (os.cpu_count() or 0):
        return cores
    return None


def present_nodes() -> list[NodeType]:
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [NodeType(node.get("CPU", 0), node.get("GPU", 0)) for node in resources]


def startable_nodes() -> list[NodeType]:
    """The workers in the autoscaler's file, which only a process on the head can find."""
    gcs_address = ray.get_runtime_context().gcs_address
    for process in psutil.process_iter(["cmdline"]):
        if file := ray_internals.autoscaler_file(process.info["cmdline"] or [], gcs_address):
            return node_types(YAML(typ="safe").load(file))
    return []
