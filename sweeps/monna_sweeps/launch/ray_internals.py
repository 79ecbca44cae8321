"""All that monna uses of Ray beyond its public API, each with what would break without it.

tests/sweeps/test_ray_internals.py checks them. The launcher needs the settings, so this file does not import Ray.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import psutil

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Without it, a local Ray listens on the machine's network address."""

BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
"""Without this file in its home folder, Ray asks the cloud's metadata addresses."""

USUAL_PRIORITY = {"RAY_worker_niceness": "0"}
"""Without it, other work on the machine starves the trials, and a stopped one cannot save itself in time."""


def actor_of(trial: Any) -> Any:
    """The handle of a Tune trial's actor, or None.

    Without it, a stopped trial would save itself only after Tune had written out all its own state, if at all.
    """
    return trial.temporary_state.ray_actor


def error_of(trial: Any) -> str:
    """Why a Tune trial failed. Without it a dead worker has no cause, as `Trial.get_error` needs Tune's snapshots."""
    _heading, _, error = Path(trial.error_file).read_text(errors="replace").partition("\n")
    return error.strip()


def is_from_setup(error: str) -> bool:
    """Whether the actor raised as it started. Without it, a node that lacks a package would fail every trial."""
    return "raised in its creation task" in error


def autoscaler_file(gcs_address: str) -> Path | None:
    """The autoscaler's file, from the command line of the cluster's monitor, which runs on the head.

    Without it, a cluster with no worker up would be refused, or taken for one machine that needs no shared store.
    """
    for process in psutil.process_iter(["cmdline"]):
        command = process.info["cmdline"] or []
        files = [word.partition("=")[2] for word in command if word.startswith("--autoscaling-config=")]
        if files and f"--gcs-address={gcs_address}" in command:
            return Path(files[0]).expanduser()
    return None
