"""Users' data, models and tasks, through real sweeps."""

import math
import shutil

import pytest
import torch

import monna
from monna_sweeps import spec
from tests.sweeps.project import ONE_WORKER, ROOT
from tests.sweeps.report.stores import output_of, read_csv

WEIGHTED = """
import torch
import monna
from layers import head

@monna.model
def weighted(shape, classes):
    return head(torch.load("data/w.pt"))
"""
LAYERS = """
from torch import nn

def head(weight):
    layer = nn.Linear(*weight.T.shape)
    layer.weight.data = weight
    return nn.Sequential(nn.Flatten(), layer)
"""
REGRESSION = """
trial: {dataset: least_squares, protocol: dsgd, n: 8, f: 2, momentum: 0, rounds: 40, eval_every: 10}
methods: {Median: {aggregator: median}, Mean: {aggregator: mean}}
grid: {attack: [none, {name: sign_flip, scale: 1000000}], lr: [0.001, 0.1, 50], dataset.heterogeneity: [0, 1]}
"""


@pytest.mark.slow
def test_a_plain_trial_after_ill_behaved_ones_and_a_plug_in_of_several_files(project):
    shutil.copy(ROOT / "tests" / "core" / "ill_behaved.py", project.folder)
    (project.folder / "weighted.py").write_text(WEIGHTED)
    (project.folder / "layers.py").write_text(LAYERS)
    (project.folder / "data").mkdir()
    torch.save(torch.zeros(10, 64), project.folder / "data" / "w.pt")
    project.write("""
plugins: [ill_behaved.py, weighted.py]
trial: {n: 6, rounds: 4, eval_every: 2}
methods:
  all: {model: scaling, attack: scribbling, f: 1, aggregator: erasing, trusted: 20, task: shifting}
  vandal: {protocol: vandal}
  weighted: {model: weighted}
  plain: {}
""")
    project.environment |= ONE_WORKER
    assert (ended := project.run()).code == 0, ended.err
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        project.assert_undisturbed()
    assert [file.read_text() for file in project.store.glob("**/plugins/layers.py")] == [LAYERS]


@pytest.mark.slow
def test_a_report_knows_that_lower_is_better(project):
    project.write(REGRESSION)
    project.environment |= ONE_WORKER
    assert project.run().out.lower().startswith("final test rmse:")
    answer = project.ask("report", "--out", project.folder / "report")
    assert answer.code == 0, answer.err
    assert "the highest mean over 2 attacks. It is a lower bound" in answer.out
    median, mean, *_ = read_csv(project.folder / "report" / "tables" / "test_rmse.csv")
    assert (median["lr"], median["worst attack"]) == ("0.1", "sign_flip(scale=1000000)")
    assert 0.09 < float(median["none"]) < float(median["worst case"]) < 0.2
    assert (float(mean["worst case"]), mean["worst case note"]) == (math.inf, "1 diverged")
    assert "| **0.1" in (project.folder / "report" / "tables" / "test_rmse.md").read_text().splitlines()[2]
    assert "distance_to_optimum" in read_csv(project.folder / "report" / "tables" / "scores.csv")[0]
    if pdftotext := shutil.which("pdftotext"):
        figures = (project.folder / "report" / "figures").glob("*.pdf")
        words = [word for file in figures for word in output_of(pdftotext, file, "-").split()]
        assert "0.1" in words
        assert not [word for word in words if "$" in word], "a logarithmic axis shows its labels as raw TeX"


def test_a_report_refuses_tasks_that_rank_by_different_scores(project):
    project.write("trial: {dataset: digits}\ngrid: {task: [classification, regression]}")
    mixed = project.ask("report", "--out", project.folder / "report")
    assert (mixed.code, "one table cannot compare" in mixed.err) == (2, True), mixed.err


@pytest.mark.slow
def test_the_csv_example_goes_to_a_report(project):
    shutil.copy(ROOT / "examples" / "wards.yaml", project.file)
    shutil.copy(ROOT / "examples" / "wards.csv", project.folder)
    project.environment |= ONE_WORKER
    assert "0 is 'readmitted'" in project.run().err
    assert project.ask("report", "--out", project.folder / "report").code == 0
    mean, robust = read_csv(project.folder / "report" / "tables" / "accuracy.csv")
    assert float(mean["worst case"]) < 0.55 < 0.65 < float(robust["worst case"])


@pytest.mark.slow
def test_the_pretrained_example_trains_its_head_under_attack(pretrained_weights):
    simulation = monna.Simulation(spec.load(ROOT / "examples" / "pretrained.yaml").trials[1].trial)
    simulation.run(25)
    assert simulation.evaluate()["final_test_accuracy"] > 0.5
    assert sum(tensor.numel() for tensor in simulation.state_dict().values()) < 9 * 5130
