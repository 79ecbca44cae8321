"""A backdoor's success beside accuracy, and how long it lasts."""

import pytest

from monna_sweeps.reporting.tables import tabulation
from tests.sweeps.project import ask
from tests.sweeps.report.stores import cells, read_csv

# At rounds 10 to 50, for seeds 0 and 1. None diverges.
SUCCESSES = {
    "mean": [(0.3, 1.0, 0.9, 0.4, 0.6), (0.3, 0.8, 0.7, 0.6, 0.5)],
    "median": [(0.0, 0.2, 0.6, 0.1, 0.0), None],
}
TABLE = [
    ["method", "accuracy", "backdoor success", "success at the stop", "rounds outlasted", "still works"],
    ["mean", "90.0 ± 0.0", "55.0 ± 7.1", "90.0 ± 14.1", "20 ± 14.14", "50.0 ± 70.7"],
    ["median", "diverged† (1 of 2 seeds, else 90.0)", "0.0†", "20.0†", "0†", "0.0†"],
]


def fill(run, settings):
    if (successes := SUCCESSES[settings["aggregator"]][settings["seed"]]) is None:
        run.diverged(35, {30: {"test_backdoor_success": 0.9}})
        return
    curve = {10 * at: {"test_accuracy": 0.9, "test_backdoor_success": each} for at, each in enumerate(successes, 1)}
    run.finished(0.9, curve=curve, finals={"final_test_backdoor_success": successes[-1]})


def sweep_with(settings):
    return f"""
trial: {{n: 20, f: 2, rounds: 50, eval_every: 10, {settings}}}
grid: {{aggregator: [mean, median], seed: [0, 1]}}
"""


@pytest.mark.parametrize(
    "settings",
    [
        "attack: {name: backdoor, stop: 20}",
        "attack: {name: backdoor, stop: 40}, "
        "protocol: {name: fedavg, clients_per_round: 5, selection: {name: attackers_until, round: 20}}",
    ],
)
def test_the_rounds_outlasted_end_where_success_first_falls_below_half(settings, stored):
    assert cells(tabulation.backdoor(*stored(sweep_with(settings), fill).compared())) == TABLE


@pytest.fixture(scope="module")
def unstopped(stored):
    return stored(sweep_with("attack: backdoor"), fill)


@pytest.fixture(scope="module")
def reported(unstopped, tmp_path_factory):
    out = tmp_path_factory.mktemp("backdoor")
    ended = ask("report", unstopped.file, "--store", unstopped.store, "--out", out)
    assert ended.code == 0, ended.err
    return out, ended


def test_without_a_stop_the_table_gives_just_accuracy_and_success(reported):
    mean, _ = read_csv(reported[0] / "tables" / "backdoor.csv")
    assert float(mean["backdoor success"]) == pytest.approx(0.55)
    assert "rounds outlasted" not in mean


def test_the_success_is_shown_on_the_terminal(reported):
    assert "backdoor success" in reported[1].out


def test_the_success_has_a_figure(reported):
    assert (reported[0] / "figures" / "test-backdoor-success-by-round.png").exists()


def test_the_success_is_not_repeated_as_a_further_score(reported):
    assert not (reported[0] / "tables" / "scores.csv").exists()


def test_the_results_have_the_success(unstopped):
    assert "final_test_backdoor_success" in ask("results", unstopped.file, "--store", unstopped.store).out
