"""Refusing a sweep whose store some node of the cluster could not write to."""

from __future__ import annotations

import ipaddress
import urllib.error
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from monna_sweeps.errors import InputError
from monna_sweeps.launch.allocation import NodeType
from monna_sweeps.launch.messages import Order

_SERVER_REMEDY = (
    "Start `mlflow server --host 0.0.0.0 --allowed-hosts HOST:5000 --artifacts-destination FOLDER` where every node "
    "reaches it, and pass --tracking-uri http://HOST:5000."
)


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
