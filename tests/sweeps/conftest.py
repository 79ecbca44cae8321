import shutil

import pytest
import sqlalchemy

import monna.plugins
from tests.sweeps import quick_sqlite
from tests.sweeps.project import Project

sqlalchemy.event.listen(sqlalchemy.Engine, "do_connect", quick_sqlite.connect)


@pytest.fixture
def same_path(request, tmp_path, tmp_path_factory):
    """An empty folder at a path that all quick tests share. Afterwards it is moved into `tmp_path`.

    MLflow compiles its queries anew for each path of a database, which takes longer than most tests do.
    """
    if request.node.get_closest_marker("slow"):  # a process that it starts may outlive it
        yield tmp_path
        return
    folder = tmp_path_factory.getbasetemp() / "project"
    folder.mkdir()
    yield folder
    folder.rename(tmp_path / "left behind")


@pytest.fixture
def project(same_path):
    project = Project(same_path)
    yield project
    project.close()
    monna.plugins.use([])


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
