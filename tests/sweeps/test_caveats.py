"""`run` and the report say when a result means less than it seems to."""

import shutil

import pytest

from monna import corrections
from tests.sweeps.project import ROOT, Project
from tests.sweeps.report.stores import read_csv

SWEEP = """
plugins: [my_components.py, reputation.py]
trial: {n: 7, f: 2, attack: alie, trusted: 20, model: linear, rounds: 2}
methods:
  Alone: {protocol: solo}
  Reputation: {protocol: dsgd, aggregator: reputation}
  Early: {protocol: {name: fedavg, clients_per_round: 5, selection: {name: attacker_share, before: 0, after: 0}}}
  MDA: {protocol: dsgd, aggregator: mda}
checkpoint: {every_rounds: 1}
"""


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """As if killed after the last checkpoint: the next attempt trains no round, and so sees nothing happen."""
    project = Project(tmp_path_factory.mktemp("resumed"))
    for name in ("my_components.py", "reputation.py"):
        shutil.copy(ROOT / "examples" / name, project.folder)
    project.write(SWEEP)
    project.train()
    for row in project.rows():
        project.client.set_terminated(row["run_id"], "KILLED")
    assert {update.status for update in project.train()} == {"finished"}
    return project


@pytest.fixture(scope="module")
def report(resumed):
    return resumed.ask("report", "--out", resumed.folder / "report")


def test_a_resumed_trial_is_of_todays_revision(resumed):
    assert {row["revision"] for row in resumed.rows()} == {corrections.REVISION}


def test_trials_that_were_never_attacked_are_named_everywhere(resumed, report):
    for said in (resumed.ask("run").err, report.err, (resumed.folder / "report" / "report.html").read_text()):
        assert "Never attacked: 2 trials (Alone; Early)" in said


def test_a_grid_without_the_standard_suite_is_warned_of_on_the_page_too(resumed, report):
    for said in (report.err, (resumed.folder / "report" / "report.html").read_text()):
        assert "attacks of suite_2, so these results may be far too good" in said


def test_the_table_notes_who_was_spared_and_who_used_trusted_data(resumed, report):
    notes = {row["method"]: row["method note"] for row in read_csv(resumed.folder / "report/tables/accuracy.csv")}
    assert notes == {"Alone": "never attacked", "Early": "never attacked", "Reputation": "trusted data", "MDA": ""}


def test_the_terminal_and_latex_show_those_notes_as_marks(resumed, report):
    assert all(text in report.out for text in ("Reputation§", "§ uses trusted data", "Alone¶"))
    assert "Reputation$^{\\S}$" in (resumed.folder / "report/tables/accuracy.tex").read_text()
