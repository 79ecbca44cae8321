import pytest

from tests.released import store


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The release's store, moved to a new folder with its sweep file and plug-ins."""
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    project = store.unpacked(tmp_path)
    yield project
    project.close()
