"""Asking the nodes of a cluster what they can do."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from monna_sweeps.errors import gist
from monna_sweeps.launch import cluster, health
from monna_sweeps.launch.messages import Checkup, NodeHealth, Survey

_ANSWER_SECONDS = 180.0


def survey(checkup: Checkup) -> Survey:
    answers = ask(lambda node: health.examined(node, checkup), alive())
    nodes = [
        replace(node, start_problem=why(found)) if isinstance(found, RayError) else found for node, found in answers
    ]
    return Survey(nodes, [astuple(kind) for kind in cluster.startable_nodes()])


def unusable_gpus() -> dict[str, str]:
    """Why torch cannot use a GPU that Ray counts, by the node's address. A node that does not answer is left out."""
    answers = ask(lambda _: health.gpu_problem(), {key: node for key, node in alive().items() if node.gpus})
    return {node.address: problem for node, problem in answers if problem and not isinstance(problem, RayError)}


def alive() -> dict[str, NodeHealth]:
    """By Ray's id, with nothing known of them yet but what they offer."""
    return {
        node["NodeID"]: NodeHealth(
            node["NodeManagerAddress"], *(node["Resources"].get(key, 0) for key in ("CPU", "GPU"))
        )
        for node in ray.nodes()
        if node["Alive"]
    }


def ask(question: Callable[[NodeHealth], Any], nodes: dict[str, NodeHealth]) -> Iterator[tuple[NodeHealth, Any]]:
    """All at once, and even those that are busy. Each gives its answer, or Ray's error."""
    # Each process ends after its answer, and so lets go of the GPU.
    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(question)
    answers = [
        (node, task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(key, soft=False)).remote(node))
        for key, node in nodes.items()
    ]
    deadline = time.monotonic() + _ANSWER_SECONDS
    for node, answer in answers:
        try:
            yield node, ray.get(answer, timeout=max(0.1, deadline - time.monotonic()))
        except RayError as error:
            yield node, error


def why(error: RayError) -> str:
    return f"no answer in {_ANSWER_SECONDS:.0f} s" if isinstance(error, GetTimeoutError) else gist(str(error))
