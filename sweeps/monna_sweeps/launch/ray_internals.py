"""All that this package uses of Ray beyond its public API. tests/sweeps/test_ray_internals.py checks each.

The launcher needs the settings here, so this file does not import Ray.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
WORKER_SETTINGS = {
    # Tune's actors have an environment of their own, so workers started ahead of time would never be used.
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    # Ray's default would starve the trials whenever the machine does anything else.
    "RAY_worker_niceness": "0",
}
TUNES_VARIABLES = {"PL_DISABLE_FORK": "1"}
"""What Tune adds to its actors' environment."""
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
"""Ray asks the cloud's metadata addresses unless it finds this file in the home folder."""
UNUSED_SERVICES = ("start_monitor", "start_log_monitor", "start_api_server")
"""The autoscaler, the forwarder of logs and the dashboard's head. `ray.init` has no option that leaves them out."""


def spare_local_services() -> None:
    """Each is a Python process that takes a second to start, and has nothing to do in a Ray of the command's own."""
    node = sys.modules["ray._private.node"].Node
    for name in UNUSED_SERVICES:
        setattr(node, name, lambda *arguments, **options: None)


def start_workers_with(script: str) -> str:
    """Put a script in place of the one that sets up a worker's environment and starts it. Returns that one."""
    constants = sys.modules["ray._private.ray_constants"]
    original = Path(str(constants.__file__)).with_name("workers") / constants.SETUP_WORKER_FILENAME
    vars(constants)["SETUP_WORKER_FILENAME"] = script
    return str(original)


def plain_worker(arguments: list[str], environment: dict[str, str]) -> list[str] | None:
    """From that script's arguments, the worker's script and its own. None if there is anything to set up first."""
    options = {name: value for name, _, value in (word.partition("=") for word in arguments)}
    context = json.loads(options.get("--serialized-runtime-env-context", "{}"))
    has_variables = context.pop("env_vars", {}).items() <= environment.items()
    has_python = context.pop("py_executable", sys.executable) == sys.executable
    if not (has_variables and has_python) or any(context.values()):
        return None
    return [word for word in arguments if not word.startswith(("--serialized-runtime-env-context=", "--language="))]


def actor_of(trial: Any) -> Any:
    """The handle of a Tune trial's actor, or None."""
    return trial.temporary_state.ray_actor


def keep_idle_actors(controller: Any, trial: Any, count: int) -> None:
    """Tune keeps just one, and each actor that it ends takes seconds to start again."""
    controller._actor_cache.increase_max(trial.placement_group_factory, by=count)


def error_of(trial: Any) -> str:
    """Why a Tune trial failed. `Trial.get_error` reads a copy that only Tune's snapshots would make."""
    _heading, _, error = Path(trial.error_file).read_text(errors="replace").partition("\n")
    return error.strip()


def is_from_setup(error: str) -> bool:
    """Whether the actor died before its first step."""
    return "raised in its creation task" in error


def autoscaler_file(command: list[str], gcs_address: str) -> Path | None:
    """The autoscaler's file, if this is the command line of the cluster's monitor. Ray has no call for it."""
    files = [word.partition("=")[2] for word in command if word.startswith("--autoscaling-config=")]
    return Path(files[0]).expanduser() if files and f"--gcs-address={gcs_address}" in command else None
