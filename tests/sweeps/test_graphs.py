import json
import math
import shutil

import pytest

import monna
from monna_sweeps import spec
from monna_sweeps.reporting.analysis import graphs
from monna_sweeps.reporting.analysis.comparison import compare
from monna_sweeps.reporting.figures import against_f
from monna_sweeps.reporting.figures import graphs as graph_figures
from monna_sweeps.store.ledger import read_outcomes
from monna_sweeps.store.location import Location
from tests.sweeps.project import ask
from tests.sweeps.report.stores import read_csv
from tests.sweeps.test_results import runners

WORLDS = """
trial:
  protocol: {name: gossip, weights: unit}
  topology: {name: two_worlds, bridges: 8}
  honest: 26
  model: linear
  rounds: 2
grid: {aggregator: [cs_plus, gts, median], f: [1, 4], attack: [spectral], seed: [0, 1]}
"""
MIXED = """
trial: {n: 7, f: 1, rounds: 1, model: linear}
methods: {All: {}, Ring: {protocol: gossip, topology: ring}}
grid: {attack: [suite_1]}
"""


def trained(project, text):
    project.write(text)
    for runner in runners(project):
        runner.advance(math.inf)


def test_plan_gives_the_connectivity_and_the_covered_f(project):
    project.write(WORLDS)
    lines = [" ".join(line.split()) for line in project.ask("plan").out.splitlines()]
    assert "two_worlds(bridges=8), weights=unit 26 260 1 16 24.907 3 1 7 cs_plus, gts 0 1" in lines
    assert "two_worlds(bridges=8), weights=unit 26 260 4 16 24.907 3 1 7 none 0 1" in lines


def test_plan_names_the_nodes_that_are_cut_off_and_the_line_that_is_bad(project):
    project.write("trial: {protocol: gossip, topology: {name: edges, path: links.csv}, n: 5}")
    (project.folder / "links.csv").write_text("a,b\nb,c\nd,e\n")
    assert "nodes d and e cannot reach node a" in project.ask("plan").out
    (project.folder / "links.csv").write_text("a,b\nb\n")
    answer = project.ask("plan")
    assert (answer.code, "links.csv, line 2: expected two nodes" in answer.err) == (2, True)


def test_the_report_marks_the_bounds_and_draws_the_nodes_of_a_store_that_has_moved(project, monkeypatch):
    trained(project, WORLDS)
    moved, out, drawn = project.folder / "moved", project.folder / "report", []
    shutil.move(project.store, moved)
    scores = graph_figures._scores
    monkeypatch.setattr(graph_figures, "_scores", lambda *arguments: drawn.append(scores(*arguments)) or drawn[-1])
    answer = ask("report", project.file, "--store", moved, "--out", out)
    assert "lacks 11 of the 12 attacks" in answer.err
    assert {"test-accuracy-by-f.png", "graph-f-1.png", "graph-f-4.pdf"} < {file.name for file in out.glob("figures/*")}
    assert [row["largest f, cs_plus"] for row in read_csv(out / "tables" / "graphs.csv")] == ["3", "3"]

    sweep = spec.load(project.file)
    simulation = monna.Simulation(sweep.trials[0].trial)
    simulation.run()
    assert drawn[0].tolist() == [simulation.artifacts()["node_scores"][str(node)] for node in range(26)]
    (chart,) = against_f.charts(compare(sweep, read_outcomes(sweep, Location(moved)), None))
    (panel,) = chart.panels
    assert panel.bounds == {"cs_plus": 3, "gts": 1}
    assert panel.limit == 7
    table = [row for row in read_csv(out / "tables" / "accuracy.csv") if row["method"] == "gts"]
    assert panel.bands["gts"].mean.tolist() == [float(row["spectral"]) for row in table]


def test_the_suite_has_two_more_attacks_for_the_methods_on_a_graph(project):
    trained(project, MIXED)
    rows = json.loads(project.ask("results", "--format", "json").out)
    assert [row["method"] for row in rows] == ["All"] * 10 + ["Ring"] * 12
    assert [row["attack"] for row in rows[-2:]] == ["dissensus", "spectral"]
    assert "lacks" not in project.ask("report", "--out", project.folder / "report").err
    everyone, ring = read_csv(project.folder / "report" / "tables" / "accuracy.csv")
    assert (everyone["spectral"], everyone["worst case note"], float(ring["spectral"]) > 0) == ("", "", True)


@pytest.mark.parametrize("other", ["trial.protocol.b=8", "trial.f_declared=0", "trial.protocol.dropout=0.5"])
def test_no_bound_is_marked_where_it_does_not_hold(other, project):
    project.write(WORLDS)
    sweep = spec.load(project.file, [other, "grid.aggregator=cs_plus"])
    assert graphs.bound(planned.trial for planned in sweep.trials) is None
    assert {line["covered here"] for line in graphs.standings(sweep)} == {"none"}


def test_nodes_that_do_not_mix_are_warned_of(project):
    trained(project, "trial: {protocol: gossip, topology: ring, honest: 5, rounds: 1, attack: foe}\ngrid: {f: [1, 2]}")
    assert "Not mixing: 1 trial (f=2)" in project.ask("status").err
