import pytest

import monna.plugins
from tests.sweeps.project import Project
from tests.sweeps.shared_ray import shared_ray  # noqa: F401


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()
    monna.plugins.use([])
