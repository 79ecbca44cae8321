"""The sentences that open a report, and the bold marks that go with them."""

from types import SimpleNamespace

import pytest

import monna
from monna_sweeps.reporting.finding import finding
from monna_sweeps.reporting.tables import headline
from tests.sweeps.report.made_up import DIVERGED, PENDING, bold, compared, scored
from tests.sweeps.report.stores import cells

METHODS = "methods: {A: {aggregator: nna}, B: {aggregator: median}}\n"
SERVER = "protocol: dsgd, n: 10, f: 2"
TWO = f"trial: {{{SERVER}, attack: foe}}\n{METHODS}"
REGRESSION = f"trial: {{{SERVER}, attack: foe, dataset: least_squares}}\n{METHODS}"
BACKDOOR = """
trial: {protocol: fedavg, n: 10, f: 2, attack: {name: backdoor, boost: 4, label: boosted}}
grid: {aggregator: [mean, median, krum]}
"""


@pytest.fixture
def told(tmp_path):
    """Gives the sentences, and the cells of the main table that are bold."""

    def told(text, result):
        comparison = compared(tmp_path, text, result)
        return SimpleNamespace(said=finding(comparison), bold=bold(headline.table(comparison)))

    return told


def by_seed(**scores):
    return lambda at: scores[at.method][at.seed]


def test_a_clear_lead_comes_with_its_interval(told):
    # The differences are 10, 9 and 11, and Student's quantile is 4.303.
    found = told(f"{TWO}grid: {{seed: [0, 1, 2]}}", by_seed(A=[0.80, 0.82, 0.81], B=[0.70, 0.73, 0.70]))
    assert found.said == (
        "A has the best final test accuracy under foe: 81.0%, against 71.0% for B. "
        "Over 3 paired seeds, the 95% interval of that lead is 7.5 to 12.5 points."
    )
    assert found.bold == [("A", "foe")]


def test_one_seed_is_called_too_few(told):
    assert told(TWO, by_seed(A=[0.8], B=[0.7])).said.endswith("One seed is too few to tell whether that lead is luck.")


def test_a_noisy_method_is_not_bold_and_two_seeds_are_called_too_few(tmp_path):
    comparison = compared(tmp_path, f"{TWO}grid: {{seed: [0, 1]}}", by_seed(A=[0.65, 0.88], B=[0.915, 0.921]))
    table = headline.table(comparison)
    assert bold(table) == [("B", "foe")]
    assert "Two seeds are mostly too few" in table.caption
    assert finding(comparison) == (
        "B has the best final test accuracy under foe: 91.8%, against 76.5% for A. "
        "The 2 seeds are too few to tell whether that lead is luck."
    )


def test_wins_are_counted_over_settings(told):
    text = f"{TWO}grid: {{seed: [0, 1, 2], batch_size: [8, 16]}}"
    assert told(text, by_seed(A=[0.80, 0.82, 0.81], B=[0.70, 0.73, 0.70])).said == (
        "A has the best final test accuracy in 2 of the 2 settings. "
        "The seeds tell the best method from the next in 2 of those settings."
    )


def test_the_chosen_rate_is_named(told):
    scores = {("A", 0.1): 0.5, ("A", 0.3): 0.9, ("B", 0.1): 0.8, ("B", 0.3): 0.7}
    assert told(f"{TWO}grid: {{lr: [0.1, 0.3]}}", lambda at: scores[at.method, at.lr]).said.startswith(
        "A (lr = 0.3) has the best final test accuracy under foe: 90.0%, against 80.0% for B (lr = 0.1)."
    )


@pytest.mark.parametrize("second", [0.8, 0.8003])
def test_means_that_print_alike_tie(told, second):
    found = told(TWO, by_seed(A=[second], B=[0.8]))
    assert found.said == "A and B tie for the best final test accuracy under foe, at 80.0%."
    assert found.bold == []


def test_methods_that_tie_ahead_of_another_are_both_bold(told):
    text = f"trial: {{{SERVER}, attack: foe}}\ngrid: {{aggregator: [nna, mean, median]}}"
    assert told(text, lambda at: 0.3 if at.aggregator == "mean" else 0.8).bold == [("nna", "foe"), ("median", "foe")]


def test_a_tie_is_no_win_among_several_settings(told):
    found = told(
        f"{TWO}grid: {{batch_size: [8, 16]}}", lambda at: 0.9 if at.method == "B" and at.batch_size == 8 else 0.8
    )
    assert found.said.startswith(
        "B has the best final test accuracy in 1 of the 2 settings. "
        "No method wins in the rest: in 1 the best methods tie."
    )


@pytest.mark.parametrize("text", [TWO, REGRESSION])
def test_no_method_wins_where_all_diverge(told, text):
    found = told(text, lambda at: DIVERGED)
    assert found.said == "No method wins. A diverged under foe and B diverged under foe."
    assert found.bold == []


@pytest.mark.parametrize("text", [TWO, REGRESSION])
def test_no_method_wins_where_all_diverge_in_every_setting(told, text):
    found = told(f"{text}grid: {{batch_size: [8, 16]}}", lambda at: DIVERGED)
    assert found.said == "No method wins in any of the 2 settings: in 2 every method diverged."
    assert found.bold == []


def test_a_diverged_trial_does_not_outrank_a_score_below_chance(told):
    found = told(TWO, by_seed(A=[DIVERGED], B=[0.12]))
    assert found.said == "B has the best final test accuracy under foe: 12.0%. A diverged under foe."
    assert found.bold == [("B", "foe")]


def test_a_diverged_regression_is_named_and_not_set_against_infinity(told):
    found = told(f"{REGRESSION}grid: {{seed: [0, 1]}}", by_seed(A=[0.1, DIVERGED], B=[0.3408, 0.3408]))
    assert found.said == "B has the best final test RMSE under foe: 0.3408. A diverged under foe in 1 of 2 seeds."
    assert found.bold == [("B", "foe")]


def test_a_lone_method_is_not_said_to_range_up_to_a_diverged_trial(told):
    text = f"trial: {{{SERVER}, attack: foe, aggregator: nna}}\ngrid: {{batch_size: [8, 16]}}"
    assert told(text, lambda at: DIVERGED if at.batch_size == 8 else 0.3).said == (
        "The final test accuracy under foe is 30.0% (dsgd, nna, batch_size = 16). "
        "dsgd, nna diverged at batch_size = 8 under foe."
    )


def test_the_backdoor_decides_the_winner(tmp_path):
    results = {"mean": (0.95, 1.0), "median": (0.94, 0.4), "krum": (0.9, 0.013)}
    comparison = compared(
        tmp_path, BACKDOOR, lambda at: scored(results[at.aggregator][0], success=results[at.aggregator][1])
    )
    table = headline.table(comparison)
    assert cells(table) == [
        ["method", "boosted", "backdoor success", "net accuracy"],
        ["mean", "95.0", "100.0", "0.0"],
        ["median", "94.0", "40.0", "56.4"],
        ["krum", "90.0", "1.3", "88.8"],
    ]
    assert bold(table) == [("krum", "net accuracy")]
    assert finding(comparison) == (
        "krum has the best net test accuracy under boosted: 88.8%, against 56.4% for median. "
        "One seed is too few to tell whether that lead is luck. Net accuracy is accuracy × (1 − backdoor success), "
        "and that success is 1.3% against krum, and reaches 100.0% against mean."
    )


def test_no_method_wins_if_the_backdoor_works_against_all(told):
    found = told(BACKDOOR, lambda at: scored(0.9, success=0.9 if at.aggregator == "krum" else 1.0))
    assert found.said.startswith("No method wins: the backdoor works even against the best.")
    assert found.bold == []


def test_a_backdoor_can_be_the_worst_of_several_attacks(tmp_path):
    def result(at):
        return 0.7 if at.attack == "foe" else scored(0.9, success=0.5 if at.method == "A" else 0.1)

    table = headline.table(
        compared(tmp_path, f"trial: {{{SERVER}}}\n{METHODS}grid: {{attack: [foe, backdoor]}}", result)
    )
    assert cells(table)[1:] == [
        ["A", "70.0", "90.0", "50.0", "45.0", "backdoor"],
        ["B", "70.0", "90.0", "10.0", "70.0", "foe"],
    ]


def test_a_backdoor_that_never_begins_does_not_compete(told):
    methods = "methods: {A: {aggregator: nna}, B: {aggregator: median}, Control: {attack.start: 100}}"
    successes = {"A": 0.1, "B": 0.3, "Control": 0}
    found = told(
        f"trial: {{{SERVER}, attack: backdoor}}\n{methods}", lambda at: scored(0.9, success=successes[at.method])
    )
    assert found.bold == [("A", "net accuracy")]


def test_a_model_that_learnt_nothing_does_not_look_defended(tmp_path):
    comparison = compared(tmp_path, TWO, by_seed(A=[scored(0.87, balanced=0.5, majority=0.88)], B=[DIVERGED]))
    table = headline.table(comparison)
    assert cells(table) == [
        ["method", "foe", "balanced accuracy", "majority class"],
        ["A", "87.0", "50.0", "88.0"],
        ["B", "diverged†", "diverged†", "n/a"],
    ]
    assert bold(table) == []
    assert finding(comparison) == (
        "No method wins: none beats always answering the majority class. The best final test accuracy under foe is "
        "87.0%, for A. B diverged under foe. Always answering the majority class scores 88.0%, and the balanced "
        "accuracy of A is 50.0%."
    )


def test_a_run_that_logged_no_balanced_accuracy_leaves_its_cell_without_one(tmp_path):
    new = scored(0.95, balanced=0.9, majority=0.88)
    comparison = compared(tmp_path, f"{TWO}grid: {{seed: [0, 1]}}", by_seed(A=[new, 0.95], B=[new, new]))
    assert [row[2] for row in cells(headline.table(comparison))] == ["balanced accuracy", "n/a", "90.0 ± 0.0"]


def test_an_interrupted_method_counts_the_attacks_that_it_met(told):
    def result(at):
        return 0.6 if at.method == "A" else 0.9 if at.attack == "foe" else PENDING

    assert told(f"trial: {{{SERVER}}}\n{METHODS}grid: {{attack: [foe, alie]}}", result).said == (
        "Some trials are unfinished, so there is no finding yet. So far, the final test accuracy under the most "
        "harmful of 2 attacks ranges from 60.0% (A) to 90.0% (B, under foe, of 2 planned)."
    )


def test_a_method_whose_attack_was_skipped_does_not_win_by_that(told):
    def has_trusted_data(settings):
        if not settings.trusted:
            raise monna.BoundError("attack", "it needs trusted data.")

    monna.attack("insider", needs=has_trusted_data)(lambda view: view.mean)
    methods = "methods: {A: {trusted: 50}, B: {trusted: 50, lr: 1}, C: {}}\n"
    text = f"trial: {{{SERVER}}}\n{methods}grid: {{attack: [foe, insider]}}"
    found = told(text, lambda at: {"A": 0.6, "B": 0.5, "C": 0.9}[at.method])
    assert found.said.startswith("A has the best final test accuracy under the most harmful of 2 attacks")
