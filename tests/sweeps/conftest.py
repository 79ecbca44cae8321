import shutil
import sqlite3
from contextlib import suppress

import pytest
import sqlalchemy

import monna.plugins
from tests.sweeps.project import Project


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def _do_not_wait_for_the_disk(connection, _):
    """Only a power cut could tell the difference. The processes that the tests start still wait."""
    if isinstance(connection, sqlite3.Connection):
        with suppress(sqlite3.Error):  # a damaged database is for monna to find
            connection.execute("PRAGMA synchronous = OFF")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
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
