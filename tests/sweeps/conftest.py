import pytest

import monna.plugins
from tests.sweeps.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    project = Project(tmp_path)
    yield project
    project.close()
    monna.plugins.use([])
