"""One Ray for all the tests that launch a sweep, unless they are about starting, killing or isolating Ray."""

import os
import secrets
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil
import pytest

from monna_sweeps.launch import driver_process, ray_internals
from monna_sweeps.launch.messages import Shared
from monna_sweeps.store.location import Location

ONE_WORKER = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
"""An environment for sweeps of tiny trials, which gain nothing from further workers."""


def plain_environment():
    """MLflow's telemetry switches itself off under pytest and CI, which would hide it from the tests."""
    hidden = ("PYTEST_", "CI", "GITHUB_ACTIONS", "MLFLOW_", "RAY_")
    return {name: value for name, value in os.environ.items() if not name.startswith(hidden)}


@dataclass
class SharedRay:
    environment: dict[str, str]
    """The variables with which a launch joins it."""
    orders: Path
    """A link to the folder in which its workers look for the orders of `steered.py`."""

    def serve(self, project):
        """From now on the project's launches join this Ray. Returns the project."""
        project.environment |= self.environment
        self.orders.unlink(missing_ok=True)
        self.orders.symlink_to(project.orders)
        return project


@pytest.fixture(scope="session")
def shared_ray(tmp_path_factory):
    """It has one CPU. monna's own driver starts it, so it stays on loopback, and ends even if the tests are killed."""
    folder = tmp_path_factory.mktemp("ray")
    login = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    variables = plain_environment() | ONE_WORKER | login | {"MONNA_TEST_ORDERS": str(folder / "orders")}
    others = set(psutil.Process().children(recursive=True))
    with ExitStack() as stack:
        with mock.patch.dict(os.environ, variables, clear=True):
            driver = stack.enter_context(driver_process.start(None))
        driver.connect(Shared(Location(folder), ""), data_bytes=2**28, meanwhile=lambda: None)
        (raylet,) = [each for each in set(psutil.Process().children(recursive=True)) - others if is_raylet(each)]
        address = next(word.partition("=")[2] for word in raylet.cmdline() if word.startswith("--gcs-address="))
        yield SharedRay(login | ray_internals.LOOPBACK_ONLY | {"RAY_ADDRESS": address}, folder / "orders")


def is_raylet(process):
    try:
        return process.name() == "raylet"
    except psutil.NoSuchProcess:
        return False
