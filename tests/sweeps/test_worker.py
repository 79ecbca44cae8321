"""The surroundings in which a worker of a local Ray runs the user's code."""

import json

import pytest

from tests.sweeps.project import Project

PLUGIN = """
import json, os
from pathlib import Path
import threadpoolctl, torch
import monna

@monna.aggregator
def telling(vectors, f):
    if "RAY_JOB_ID" in os.environ:
        threads = {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())}
        Path("facts.json").write_text(json.dumps({"threads": list(threads), "home": os.environ["HOME"]}))
    return vectors.mean(0)
"""
SWEEP = """
plugins: [telling.py]
trial: {protocol: dsgd, n: 3, model: linear, aggregator: telling, rounds: 2}
resources: {cpus: 2}
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("worker"))
    project.environment["RAY_OVERRIDE_RESOURCES"] = '{"CPU": 2}'
    (project.folder / "telling.py").write_text(PLUGIN)
    project.write(SWEEP)
    ended = project.run()
    assert ended.code == 0, ended.err
    return project


def facts(project):
    """The plug-in wrote them by a relative path, so the worker was in the launcher's folder."""
    return json.loads((project.folder / "facts.json").read_text())


def test_a_worker_has_as_many_threads_as_its_trial_has_cpus(project):
    assert facts(project)["threads"] == [2]


def test_a_worker_has_the_users_own_home(project):
    assert facts(project)["home"] == project.environment["HOME"]
