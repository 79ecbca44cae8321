"""A search does not choose a candidate for a diverged trial's blind guess, or for accuracy that hides a backdoor."""

import random

import pytest

from monna_sweeps.reporting.analysis.comparison import compare
from tests.sweeps.report.made_up import DIVERGED, compared, loaded, scored, standing, standing_under

GRID = """
trial: {protocol: dsgd, n: 12, f: 2}
grid: {attack: [sign_flip, foe, backdoor], lr: [0.1, 0.3, 1], seed: [0, 1]}
"""
SEARCH = f"{GRID}search: {{}}"


def chosen(comparison):
    (row,) = comparison.rows
    assert not row.selection.is_provisional
    return float(*row.selection.chosen)


@pytest.mark.parametrize("text", [GRID, SEARCH])
def test_a_rate_that_diverges_loses_to_one_below_chance(tmp_path, text):
    def result(at):
        return DIVERGED if (at.lr, at.attack) == (1, "sign_flip") else {0.1: 0.12, 0.3: 0.2, 1: 0.9}[at.lr]

    assert chosen(compared(tmp_path, text, result)) == 0.3


def backdoored(at, **others):
    success = {0.1: 0.0, 0.3: 0.1, 1: 1.0}[at.lr] if at.attack == "backdoor" else None
    return scored({0.1: 0.7, 0.3: 0.9, 1: 0.95}[at.lr], success=success, **others)


@pytest.mark.parametrize("text", [GRID, SEARCH])
def test_the_choice_counts_the_backdoor_on_validation_data_only(tmp_path, text):
    def result(at):
        return backdoored(at, test_backdoor_success=0.5) if at.attack == "backdoor" else backdoored(at)

    assert chosen(compared(tmp_path, text, result)) == 0.3


@pytest.mark.parametrize("text", [GRID, SEARCH])
@pytest.mark.parametrize("unmeasured", [[0.1, 0.3, 1], [1]])
def test_runs_that_measured_no_backdoor_on_validation_are_chosen_by_accuracy_and_named(tmp_path, text, unmeasured):
    def result(at):
        return backdoored(at, val_backdoor_success=None) if at.lr in unmeasured else backdoored(at)

    comparison = compared(tmp_path, text, result)
    assert chosen(comparison) == 1
    assert "does not count the backdoor" in comparison.warnings[0]


def test_the_choice_is_that_of_a_plain_loop_over_the_full_grid(tmp_path):
    rates, attacks = (0.1, 0.3, 1), ("sign_flip", "foe", "backdoor")
    for seed in range(40):
        draw = random.Random(seed)
        # Eighths multiply and add exactly, and tie often. Each pair is an accuracy and a backdoor's success.
        trials = {
            (lr, attack): [
                None
                if draw.random() < seed / 150
                else (draw.randrange(8) / 8, draw.randrange(8) / 8 * (attack == "backdoor"))
                for _ in range(2)
            ]
            for lr in rates
            for attack in attacks
        }

        def result(at, trials=trials):
            pair = trials[at.lr, at.attack][at.seed]
            return scored(pair[0], success=pair[1] if at.attack == "backdoor" else None) if pair else DIVERGED

        def rank(lr, trials=trials):
            nets = [sum(pair[0] * (1 - pair[1]) if pair else 0.5 for pair in trials[lr, each]) for each in attacks]
            return -max(trials[lr, each].count(None) for each in attacks), min(nets)

        assert chosen(compared(tmp_path, SEARCH, result)) == max(rates, key=rank), seed


def test_a_search_whose_winner_never_diverged_needs_no_trial_that_the_logged_scores_did_not_call_for(tmp_path):
    """So a stored search stays finished, though it once took a diverged trial's blind guess for a score."""
    sweep, sound = loaded(tmp_path, SEARCH), 0
    for seed in range(60):

        def result(at, diverged=DIVERGED, seed=seed):
            draw = random.Random(f"{seed} {at.lr} {at.attack} {at.seed}")
            return diverged if draw.random() < 0.15 else draw.random()

        then = standing_under(sweep, lambda at: result(at, diverged=0.5))
        now = standing_under(sweep, result)
        winners = {each.planned.id for each in compare(then.plan, then.outcomes, None).shown}
        if not any(each.status == DIVERGED for each in now.outcomes if each.planned.id in winners):
            sound += any(each.status == DIVERGED for each in now.outcomes)
            assert [each.id for each in now.plan.trials] == [each.id for each in then.plan.trials], seed
    assert sound >= 5


BREAKDOWN = "trial: {protocol: dsgd, n: 9, aggregator: median, attack: backdoor}\nsearch: {breakdown: {within: 0.1}}"


@pytest.mark.parametrize("flawed", [DIVERGED, scored(0.55, success=0.9)])
def test_an_f_that_diverges_or_lets_the_backdoor_in_does_not_hold(tmp_path, flawed):
    (found,) = standing(tmp_path, BREAKDOWN, lambda at: flawed if at.f > 2 else 0.55).breakdowns
    assert (found.holds, found.fails) == (2, 3)
