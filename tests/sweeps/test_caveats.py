"""`run` and the report say when a result means less than it seems to."""

import math
import shutil

from monna import corrections
from tests.sweeps.project import ROOT
from tests.sweeps.report.stores import read_csv
from tests.sweeps.test_results import runners

SWEEP = """
plugins: [my_components.py, reputation.py, undocumented.py]
trial: {n: 7, f: 2, attack: alie, trusted: 20, model: linear, rounds: 4, eval_every: 2}
methods:
  Alone: {protocol: solo}
  Own buffer: {protocol: all_to_all, aggregator: median}
  Reputation: {protocol: dsgd, aggregator: reputation}
  Early: {protocol: {name: fedavg, clients_per_round: 5, selection: {name: attacker_share, before: 0, after: 0}}}
  MDA: {protocol: dsgd, aggregator: mda}
checkpoint: {every_rounds: 2}
"""


def test_what_happened_in_a_trial_outlasts_a_resume_and_is_said(project):
    for file in ("examples/my_components.py", "examples/reputation.py", "tests/released/plugins/undocumented.py"):
        shutil.copy(ROOT / file, project.folder)
    project.write(SWEEP)
    for runner in runners(project):
        runner.advance(math.inf)
    # As if killed after the last checkpoint: the next attempt trains no round, and so sees nothing happen.
    for row in project.rows():
        project.client.set_terminated(row["run_id"], "KILLED")
    assert {runner.advance(math.inf).status for runner in runners(project)} == {"finished"}

    assert {(row["revision"], row["predates"]) for row in project.rows()} == {(corrections.REVISION, None)}
    report = project.ask("report", "--out", project.folder / "report")
    for said in (project.ask("run").err, report.err, (project.folder / "report" / "report.html").read_text()):
        assert "Never attacked: 2 trials (Alone; Early)" in said
        assert "cannot see the whole defence of 1 trial (Own buffer)" in said
        assert "before the correction" not in said
    notes = {row["method"]: row["method note"] for row in read_csv(project.folder / "report/tables/accuracy.csv")}
    marked = {"Alone": "never attacked", "Early": "never attacked", "Reputation": "trusted data"}
    assert notes == marked | {"Own buffer": "", "MDA": ""}
    assert all(text in report.out for text in ("Reputation§", "§ uses trusted data", "Alone¶"))
    assert "Reputation$^{\\S}$" in (project.folder / "report/tables/accuracy.tex").read_text()
