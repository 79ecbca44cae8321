"""Raising `rounds` where an attack knows the length of the run."""

from types import SimpleNamespace

import pytest

from tests.sweeps.project import NO_RAY, Project

LATE = """
import monna

@monna.attack(knows_length=True)
def late(view):
    return -9 * view.mean if view.rounds_left < 2 else view.mean
"""
SWEEP = """
plugins: [late.py]
trial: {protocol: dsgd, n: 5, f: 1, model: linear, aggregator: mean, rounds: 2, eval_every: 1}
grid: {attack: [sign_flip, late]}
"""
LONGER = "trial.rounds=4"
TOLD = "`rounds` has changed, so the trials with `late` start again from round 0"


@pytest.fixture(scope="module")
def raised(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("raised"))
    (project.folder / "late.py").write_text(LATE)
    project.write(SWEEP)
    project.train()
    short, waiting = project.rows(), project.ask("status", "--set", LONGER)
    project.train(LONGER)
    return SimpleNamespace(project=project, short=short, waiting=waiting, long=project.rows("--set", LONGER))


def test_status_says_which_trials_start_again(raised):
    assert TOLD in raised.waiting.err
    assert [word for word in raised.waiting.out.split() if word.endswith("/4")] == ["2/4", "0/4"]


@pytest.mark.slow
def test_run_says_so_before_it_starts_ray(raised):
    assert TOLD in raised.project.ask("run", *NO_RAY, "--set", "trial.rounds=6").err


def test_only_they_get_new_runs(raised):
    assert [old["run_id"] == new["run_id"] for old, new in zip(raised.short, raised.long, strict=True)] == [True, False]


def test_nothing_more_is_said_once_they_have_run(raised):
    assert raised.project.ask("status", "--set", LONGER).err == ""


def test_the_earlier_rounds_bring_the_earlier_results_back(raised):
    assert raised.project.rows() == raised.short


def test_a_trial_that_never_ran_is_not_said_to_start_again(raised):
    assert raised.project.ask("status", "--set", LONGER, "--set", "trial.seed=1").err == ""


def test_another_sweep_copies_the_run_of_its_own_length(raised):
    assert raised.project.train("name=twin", LONGER) == []
    copied = raised.project.rows("--set", "name=twin", "--set", LONGER)
    assert copied[1]["final_test_loss"] == raised.long[1]["final_test_loss"] != raised.short[1]["final_test_loss"]
