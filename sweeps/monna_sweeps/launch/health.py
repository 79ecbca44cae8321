"""What a node can tell of itself. Ray's driver names these functions, so they import torch only when they are run."""

from __future__ import annotations

import hashlib
import pickle
import platform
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
    """Start as a worker does, and try the GPU and the store."""
    environment.adopt(shared)
    from monna.backends import cuda
    from monna_sweeps.store.queries import probe

    pickle.loads(shared.parcel).install()
    node = replace(node, versions=versions(), gpu_problem=cuda.problem() if node.gpus else "")
    try:
        if shared.artifact_uri and not shared.location.folder:
            probe(shared.location, shared.artifact_uri)
    except (InputError, ServiceError) as error:
        return replace(node, store_problem=str(error))
    return node
