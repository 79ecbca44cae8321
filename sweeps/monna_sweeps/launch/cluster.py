"""What a Ray cluster can give a trial, and whether its nodes can reach the store."""

from __future__ import annotations

import ipaddress
import math
import os
import socket
import urllib.error
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import ray
from ray.exceptions import AuthenticationError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from ruamel.yaml import YAML

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.messages import Order

# Ray does not tell a GPU's memory before its node exists. This much is free on a 16 GiB card.
_GPU_BYTES = 12 * 2**30
_CUDA_CONTEXT_BYTES = 2**29
_SERVER_REMEDY = (
    "Start `mlflow server --host 0.0.0.0 --allowed-hosts HOST:5000 --artifacts-destination FOLDER` where every node "
    "reaches it, and pass --tracking-uri http://HOST:5000."
)


@dataclass(frozen=True)
class NodeType:
    cpus: float
    gpus: float
    count: int = 1

    def slots(self, cpus: float, gpus: float) -> int:
        """How many such trials these nodes run at once."""
        by_gpu = int(self.gpus) * math.floor(1 / gpus + 1e-9) if gpus else math.inf
        return self.count * int(min(self.cpus / cpus + 1e-9, by_gpu))


@dataclass(frozen=True)
class Allocation:
    cpus: float
    gpus: float
    slots: int
    """How many trials run at once on the nodes that are up."""
    most_slots: int
    """The same once the autoscaler has started all that it may."""


def connect(address: str) -> None:
    if not address:
        ray.init(address="local", num_cpus=_allowed_cores(), include_dashboard=False, log_to_driver=False)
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
    """The workers in the autoscaler's file. Ray has no call for them, but its monitor, on the head, names the file."""
    ours = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"]):
        arguments = process.info["cmdline"] or []
        files = [word.partition("=")[2] for word in arguments if word.startswith("--autoscaling-config=")]
        if files and ours in arguments:
            return node_types(YAML(typ="safe").load(Path(files[0]).expanduser()))
    return []


def node_types(config: dict[str, Any]) -> list[NodeType]:
    return [
        NodeType(resources.get("CPU", 0), resources.get("GPU", 0), count)
        for kind in config["available_node_types"].values()
        if (count := kind.get("max_workers", 0)) and (resources := kind.get("resources"))
    ]


def allocate(order: Order, present: list[NodeType], startable: list[NodeType]) -> Allocation:
    cpus, nodes = order.cpus, present + startable
    if order.gpus != "auto":
        gpus = order.gpus
    elif any(node.slots(cpus, 1) for node in nodes):
        fitting = _GPU_BYTES / (order.memory_bytes + _CUDA_CONTEXT_BYTES)
        gpus = 0.25 if fitting >= 4 else 0.5 if fitting >= 2 else 1
    else:
        gpus = 0
    slots, more = (sum(node.slots(cpus, gpus) for node in kinds) for kinds in (present, startable))
    if not slots + more:
        offers = "; ".join(dict.fromkeys(f"{node.cpus:g} CPUs and {node.gpus:g} GPUs" for node in nodes))
        raise InputError(
            f"A trial asks for {cpus:g} CPUs and {gpus:g} GPUs, which no node has or can be started with "
            f"(nodes offer {offers}). Lower `resources.cpus` or `resources.gpus`."
        )
    return Allocation(cpus, gpus, slots, slots + more)


def require_shared_store(order: Order, present: list[NodeType], startable: list[NodeType]) -> None:
    if len(present) == 1 and not startable:
        return
    location = order.shared.location
    problem = None
    if location.folder:
        problem = f"the store at {location} is a folder of this machine"
    elif order.keeps_files_locally:
        problem = f"the MLflow server at {location} does not serve this experiment's artifacts"
    elif location.is_http and startable and _is_loopback(urlsplit(str(location)).hostname or ""):
        # An autoscaler of fake nodes on one machine is the one case where loopback would do.
        if not _is_loopback(ray.util.get_node_ip_address()):
            problem = f"{location} means this machine only"
    elif location.is_http and (nodes := _nodes_that_cannot_reach(str(location))):
        problem = f"{', '.join(nodes)} cannot reach {location}"
    if problem:
        raise InputError(f"The cluster has several nodes, but {problem}. {_SERVER_REMEDY}")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _nodes_that_cannot_reach(server: str) -> list[str]:
    @ray.remote(num_cpus=0)
    def reaches() -> bool:
        try:
            urllib.request.urlopen(f"{server}/health", timeout=10).close()
        except OSError as error:
            # A refusal is an answer too: the probe carries no credentials.
            return isinstance(error, urllib.error.HTTPError)
        return True

    # One node for each machine, and none for this one, whose launcher has already been answered.
    machines = {node["NodeManagerAddress"]: node["NodeID"] for node in ray.nodes() if node["Alive"]}
    machines.pop(ray.util.get_node_ip_address(), None)
    probes = {
        address: reaches.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote()
        for address, node in machines.items()
    }
    failed = []
    for address, probe in probes.items():
        with suppress(RayError):  # a node that has just been lost runs no trial
            if not ray.get(probe, timeout=60):
                failed.append(address)
    return failed
