"""What each trial is given of a cluster's nodes, and how many then run at once."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from monna_sweeps.errors import InputError
from monna_sweeps.launch.messages import Order

# Ray does not tell a GPU's memory before its node exists. This much is free on a 16 GiB card.
_GPU_BYTES = 12 * 2**30
_CUDA_CONTEXT_BYTES = 2**29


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


def without_gpus(order: Order, unusable: dict[str, str]) -> tuple[Order, str]:
    """With a warning. Ray cannot be kept from placing a trial on the GPUs that torch cannot use."""
    causes = "; ".join(f"on {address}, {problem}" for address, problem in unusable.items())
    fault = f"Ray counts a GPU that torch cannot use: {causes}."
    if order.gpus != "auto":
        raise InputError(f"{fault} Mend that, or set `resources.gpus` to 0.")
    return replace(order, gpus=0), f"Warning: {fault} All trials run on CPUs."
