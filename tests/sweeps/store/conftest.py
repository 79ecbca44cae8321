import shutil

import pytest

from tests.sweeps.project import Project


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A project that a module trains once. `copy_into` gives each test its own copy."""
    return Project(tmp_path_factory.mktemp("original"))


@pytest.fixture
def copy_into(original):
    def copy(project):
        shutil.copytree(original.folder, project.folder, dirs_exist_ok=True)
        return project

    return copy
