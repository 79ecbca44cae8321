"""Whether a cluster can run a sweep, what each trial is given of its nodes, and how many then run at once."""

from __future__ import annotations

import ipaddress
import math
from contextlib import suppress
from urllib.parse import urlsplit

from monna_sweeps.errors import InputError
from monna_sweeps.launch.messages import Allocation, Cluster, Node, Shared, trials_on_a_gpu
from monna_sweeps.spec.schema import Resources
from monna_sweeps.store.artifacts import is_local
from monna_sweeps.store.location import SERVER_REMEDY

# Ray does not tell a GPU's memory before its node exists. This much is free on a 16 GiB card.
_GPU_BYTES = 12 * 2**30
_CUDA_CONTEXT_BYTES = 2**29


def allocate(asked: Resources, memory_bytes: int, cluster: Cluster, has_logical_gpus: bool = False) -> Allocation:
    """`memory_bytes` is what the largest trial needs."""
    cpus, gpus, warning = asked.cpus, asked.gpus, ""
    nodes = cluster.present + cluster.startable
    # Ray cannot be kept from placing a trial on a GPU that torch cannot use.
    unusable = "; ".join(f"on {node.address}, {node.gpu_problem}" for node in nodes if node.gpu_problem)
    if gpus and unusable and not has_logical_gpus:
        fault = f"Ray counts a GPU that torch cannot use: {unusable}."
        if sum(node.gpus for node in nodes) > 1:
            fault += " To use the others, start Ray or monna with just those in CUDA_VISIBLE_DEVICES."
        if gpus != "auto":
            raise InputError(f"{fault} Mend that, or set `resources.gpus` to 0.")
        gpus, warning = 0, f"{fault} All trials run on CPUs."
    if gpus == "auto":
        gpus = _share_of_a_gpu(memory_bytes) if _slots(nodes, cpus, 1) else 0
    if 0 < gpus < 1 and (exclusive := ", ".join(node.address for node in nodes if node.has_exclusive_gpu)):
        gpus, warning = 1, f"A GPU on {exclusive} is in exclusive mode, so each trial gets a whole GPU."
    if not _slots(nodes, cpus, gpus):
        offers = "; ".join(dict.fromkeys(f"{node.cpus:g} CPUs and {node.gpus:g} GPUs" for node in nodes))
        raise InputError(
            f"A trial asks for {cpus:g} CPUs and {gpus:g} GPUs, which no node has or can be started with "
            f"(nodes offer {offers}). Lower `resources.cpus` or `resources.gpus`."
        )
    return Allocation(cpus, gpus, _slots(cluster.present, cpus, gpus), _slots(nodes, cpus, gpus), warning)


def require_shared_store(shared: Shared, cluster: Cluster) -> None:
    """Workers write to the store themselves, so every node must be able to."""
    if cluster.is_one_machine:
        return
    if problem := shared.location.unshared(is_local(shared.artifact_uri)) or _out_of_reach(shared, cluster):
        raise InputError(f"The cluster has several nodes, but {problem}. {SERVER_REMEDY}")


def _share_of_a_gpu(memory_bytes: int) -> float:
    fitting = _GPU_BYTES / (memory_bytes + _CUDA_CONTEXT_BYTES)
    if fitting >= 4:
        return 0.25
    return 0.5 if fitting >= 2 else 1


def _slots(nodes: list[Node], cpus: float, gpus: float) -> int:
    """How many such trials these nodes run at once. A trial never spans two nodes, or two GPUs."""
    total = 0
    for node in nodes:
        by_gpu = int(node.gpus) * trials_on_a_gpu(gpus) if gpus else math.inf
        total += int(min(node.cpus / cpus + 1e-9, by_gpu))
    return total


def _out_of_reach(shared: Shared, cluster: Cluster) -> str:
    location = shared.location
    # Loopback does for an autoscaler only if its nodes are fakes on one machine.
    has_other_hosts = cluster.startable and not all(_is_loopback(node.address) for node in cluster.present)
    if has_other_hosts and _is_loopback(urlsplit(str(location)).hostname or ""):
        return f"{location} means this machine only"
    if cut_off := sorted({node.address for node in cluster.present if node.store_problem}):
        return f"{', '.join(cut_off)} cannot reach {location} or its artifact store"
    return ""


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
