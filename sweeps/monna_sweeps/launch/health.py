"""What a node can tell of itself. It knows nothing of Ray, and imports the simulator only when asked."""

from __future__ import annotations

import hashlib
import os
import pickle
import platform
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.launch import environment
from monna_sweeps.launch.messages import Checkup, NodeHealth

_PACKAGES = ("torch", "numpy", "numba", "ray", "mlflow")


def gpu_problem() -> str:
    from monna.backends import cuda

    return cuda.problem()


def versions() -> dict[str, str]:
    """Two checkouts of monna have one version number, so its text counts too."""
    import monna

    digest = hashlib.sha256()
    for package in (Path(monna.__file__).parent, Path(__file__).parents[1]):
        for file in sorted(package.rglob("*.py")):
            digest.update(file.read_bytes())
    own = {"monna": f"{version('monna-sweeps')} ({digest.hexdigest()[:8]})", "Python": platform.python_version()}
    return own | {name: version(name) for name in _PACKAGES}


def examined(node: NodeHealth, checkup: Checkup) -> NodeHealth:
    """It starts as a worker does."""
    environment.adopt(checkup.shared)
    from monna_sweeps.store.probing import probe

    with suppress(OSError):
        os.chdir(checkup.shared.folder)
    pickle.loads(checkup.shared.parcel).install()
    node = replace(node, versions=versions(), gpu_problem=gpu_problem() if node.gpus else "")
    try:
        if checkup.artifact_uri:
            probe(checkup.shared.location, checkup.artifact_uri)
    except (InputError, ServiceError) as error:
        return replace(node, store_problem=str(error))
    return node
