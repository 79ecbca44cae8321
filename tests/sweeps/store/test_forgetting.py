"""`monna forget` removes no run that is not the file's own to remove."""

import shutil
import subprocess
import sys

import pytest

from monna import corrections
from tests.released.at_73b3b95.recorded_files import ARCHIVE
from tests.sweeps.project import ROOT
from tests.sweeps.store.test_listing import assert_lists_the_results

SWEEP = "name: shared\ntrial: {n: 3, model: linear, rounds: 2}\ngrid: {seed: %s}\n"


def use(project, name, seeds):
    project.file = project.folder / name
    project.write(SWEEP % seeds)


def stored_seeds(project):
    runs = project.runs()
    assert len(project.checkpoints()) == len(runs)
    return sorted(int(run.data.params["seed"]) for run in runs)


@pytest.fixture(scope="module")
def original(original):
    for name, seeds in [("a.yaml", [0, 1, 2]), ("b.yaml", [2, 3])]:
        use(original, name, seeds)
        original.train()
    return original


@pytest.fixture
def two_files(project, copy_into):
    """Two files with one name, of which the first made the run that both use."""
    copy_into(project).file = project.folder / "b.yaml"


def test_another_files_runs_stay(project, two_files):
    use(project, "a.yaml", [0])
    assert "Kept 2 runs" in project.ask("forget", "--yes").err
    assert stored_seeds(project) == [0, 2, 3]


def test_all_removes_them_too(project, two_files):
    use(project, "a.yaml", [0])
    project.ask("forget", "--yes", "--all")
    assert stored_seeds(project) == [0]


def test_a_named_trial_stays_if_another_file_uses_it(project, two_files):
    project.ask("forget", "seed=2", "seed=3", "--yes")
    assert stored_seeds(project) == [0, 1, 2]


@pytest.fixture
def unsigned(project, two_files):
    client = project.client
    for run in project.runs():
        client.delete_tag(run.info.run_id, "monna.sweep_files")
    use(project, "a.yaml", [0, 1, 2])


def test_runs_that_do_not_say_who_made_them_stay_even_after_the_file_has_used_them(project, unsigned):
    project.train()
    use(project, "a.yaml", [0])
    project.ask("forget", "--yes")
    assert stored_seeds(project) == [0, 1, 2, 3]


def test_a_whole_id_names_a_trial_that_the_file_has_dropped(project, unsigned):
    dropped = project.rows()[1]["trial_id"]
    use(project, "a.yaml", [0])
    project.ask("forget", dropped, "--yes")
    assert stored_seeds(project) == [0, 2, 3]


def test_runs_that_the_file_last_used_under_an_earlier_release_stay(project, two_files, monkeypatch):
    """A changed default would drop them from the file, with no edit of the user's."""
    monkeypatch.setattr(corrections, "REVISION", corrections.REVISION + 1)
    for seeds in ([0], [4]):
        use(project, "a.yaml", seeds)
        project.train()
    project.ask("forget", "--yes")
    assert stored_seeds(project) == [1, 2, 3, 4]


def test_runs_that_new_defaults_drop_from_a_store_of_73b3b95_are_unlisted_and_stay(project):
    shutil.unpack_archive(ARCHIVE, project.folder)
    before = project.checkpoints()
    assert_lists_the_results(project)
    assert "Kept 10 runs" in project.ask("forget", "--yes").err
    assert project.checkpoints() == before


SCRIPT = """
import sys
from pathlib import Path

import monna
from tests.sweeps.project import Project

@monna.aggregator
def flame(vectors):
    return vectors[0]

Project(Path(sys.argv[1])).train()
"""


@pytest.mark.slow
def test_the_runs_of_a_scripts_components_stay(project):
    project.write("trial: {protocol: dsgd, aggregator: flame, n: 4, model: linear, rounds: 2}")
    project.orders.rmdir()
    subprocess.run([sys.executable, "-c", SCRIPT, project.folder], cwd=ROOT, check=True)
    assert "Kept 1 runs" in project.ask("forget", "--yes").err
    assert len(project.checkpoints()) == 1
