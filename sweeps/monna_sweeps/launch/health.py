"""What a node can tell of itself. Ray's driver names these functions, so they import torch only when they are run."""

from __future__ import annotations

import hashlib
import os
import pickle
import platform
import subprocess
from dataclasses import replace
from importlib.metadata import version

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.launch import environment
from monna_sweeps.launch.messages import Node, Shared
from monna_sweeps.own_code import own_files

_PACKAGES = ("torch", "numpy", "numba", "ray", "mlflow")


def versions() -> dict[str, str]:
    """Two checkouts of monna have one version number, so its text counts too."""
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in own_files()))
    own = {"monna": f"{version('monna-sweeps')} ({digest.hexdigest()[:8]})", "Python": platform.python_version()}
    return own | {name: version(name) for name in _PACKAGES}


def examined(node: Node, shared: Shared) -> Node:
    """Start as a worker does, and try the GPUs and the store."""
    environment.adopt(shared)
    from monna_sweeps.store.queries import probe

    pickle.loads(shared.parcel).install()
    node = replace(with_gpus_tried(node, shared.has_logical_gpus), versions=versions())
    try:
        if shared.artifact_uri and not shared.location.folder:
            probe(shared.location, shared.artifact_uri)
    except (InputError, ServiceError) as error:
        return replace(node, store_problem=str(error))
    return node


def with_gpus_tried(node: Node, are_logical: bool = False) -> Node:
    """This machine's node, with what is wrong with its GPUs, and whether trials can share them."""
    # Ray counts Apple's GPU, which has no CUDA.
    if node.gpus < 1 or (platform.system() == "Darwin" and not are_logical):
        return replace(node, gpus=0)
    return replace(node, gpu_problem=_gpu_problem(int(node.gpus)), has_exclusive_gpu=_has_exclusive_gpu())


def _gpu_problem(count: int) -> str:
    """What is wrong with each of the GPUs that Ray counts. They are named, unless the same is wrong with all."""
    from monna.backends import cuda

    problems = [cuda.problem(index) for index in range(count)]
    if len(set(problems)) == 1:
        return problems[0]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    names = visible if len(visible) >= count else range(count)
    return ", and ".join(f"GPU {name}: {problem}" for name, problem in zip(names, problems, strict=False) if problem)


def _has_exclusive_gpu() -> bool:
    """torch does not tell a GPU's compute mode. If NVIDIA's tool does not either, workers find it out one by one."""
    command = ["nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"]
    try:
        modes = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    return "exclusive" in modes.lower()
