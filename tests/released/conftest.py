import pytest

from tests.released import store


@pytest.fixture
def project(tmp_path):
    """The release's store, moved to a new folder with its sweep file and plug-ins."""
    project = store.unpacked(tmp_path)
    yield project
    project.close()
