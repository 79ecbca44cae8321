import pytest

import monna.plugins
from tests.sweeps.project import Project


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()
    monna.plugins.use([])
