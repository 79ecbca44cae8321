"""Users' data, models and tasks, through real sweeps."""

import contextlib
import math
import shutil

import pytest
import torch

import monna
from monna_sweeps import spec
from tests.sweeps.project import NO_RAY, ROOT, Project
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
def test_a_plain_trial_after_ill_behaved_ones_and_a_plug_in_of_several_files(project, shared_ray):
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
    with contextlib.chdir(project.folder):
        ended = shared_ray.serve(project).ask("run")
        assert ended.code == 0, ended.err
        project.assert_undisturbed()
    assert [file.read_text() for file in project.store.glob("**/plugins/layers.py")] == [LAYERS]


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    """A project whose score is an error, with its report in `report`."""
    project = Project(tmp_path_factory.mktemp("regression"))
    project.write(REGRESSION)
    project.train()
    project.reported = project.ask("report", "--out", project.folder / "report")
    assert project.reported.code == 0, project.reported.err
    return project


def table_of(project, name):
    return project.folder / "report" / "tables" / name


@pytest.mark.slow
class TestWhereLowerIsBetter:
    def test_run_closes_with_the_error(self, regression):
        assert regression.ask("run", *NO_RAY).out.lower().startswith("final test rmse:")

    def test_the_most_harmful_attack_has_the_highest_error(self, regression):
        assert "the highest mean over 2 attacks. It is a lower bound" in regression.reported.out
        median, *_ = read_csv(table_of(regression, "test_rmse.csv"))
        assert median["highest under"] == "sign_flip(scale=1000000)"
        assert 0.09 < float(median["none"]) < float(median["highest"]) < 0.2

    def test_the_rate_with_the_lowest_error_is_chosen(self, regression):
        assert read_csv(table_of(regression, "test_rmse.csv"))[0]["lr"] == "0.1"

    def test_a_diverged_trial_has_an_infinite_error(self, regression):
        _, mean, *_ = read_csv(table_of(regression, "test_rmse.csv"))
        assert float(mean["highest"]) == math.inf
        assert mean["highest note"] == "1 diverged"

    def test_the_lowest_error_is_bold(self, regression):
        assert "| **0.1" in table_of(regression, "test_rmse.md").read_text().splitlines()[2]

    def test_the_tasks_own_score_is_listed(self, regression):
        assert "distance_to_optimum" in read_csv(table_of(regression, "scores.csv"))[0]

    @pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
    def test_a_logarithmic_axis_shows_no_raw_tex(self, regression):
        figures = (regression.folder / "report" / "figures").glob("*.pdf")
        words = [word for file in figures for word in output_of("pdftotext", file, "-").split()]
        assert "0.1" in words
        assert [word for word in words if "$" in word] == []


def test_a_report_refuses_tasks_that_rank_by_different_scores(project):
    project.write("trial: {dataset: digits}\ngrid: {task: [classification, regression]}")
    mixed = project.ask("report", "--out", project.folder / "report")
    assert mixed.code == 2
    assert "one table cannot compare" in mixed.err


@pytest.mark.slow
def test_the_csv_example_goes_to_a_report(project):
    shutil.copy(ROOT / "examples" / "wards.yaml", project.file)
    shutil.copy(ROOT / "examples" / "wards.csv", project.folder)
    project.train()
    assert "0 is 'readmitted'" in project.ask("run", *NO_RAY).err
    assert project.ask("report", "--out", project.folder / "report").code == 0
    mean, robust = read_csv(project.folder / "report" / "tables" / "accuracy.csv")
    assert float(mean["lowest"]) < 0.55 < 0.65 < float(robust["lowest"])


@pytest.mark.slow
def test_the_pretrained_example_trains_its_head_under_attack(pretrained_weights):
    sweep = spec.load(ROOT / "examples" / "pretrained.yaml")
    simulation = monna.Simulation(sweep.trial(sweep.trials[1]))
    simulation.run(25)
    assert simulation.evaluate()["final_test_accuracy"] > 0.5
    assert sum(tensor.numel() for tensor in simulation.state_dict().values()) < 9 * 5130
