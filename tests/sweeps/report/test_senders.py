"""Who was trusted, and the PCA view, in a report."""

import numpy as np
import pytest

from monna_sweeps.reporting.analysis import senders
from monna_sweeps.reporting.figures import senders as figures
from monna_sweeps.reporting.tables import tabulation
from tests.sweeps.project import ask
from tests.sweeps.report.stores import cells, read_csv

SWEEP = """
trial: {protocol: dsgd, n: 4, f: 1, rounds: 3}
grid: {aggregator: [cge, median], attack: [sign_flip, foe, label_flip], seed: [0, 1]}
"""
WEIGHTS = {"rounds": 3, "width": 2, "attackers": [3], "weights": [[1, 0], [2, None], [1, 2], [0, 1.5]]}
VIEW = {"class": 0, "explained": [0.5, 0.2], "x": [1, 2, 9], "y": [3, 4, 8], "is_attacker": [False, False, True]}


def fill(run, settings):
    shares = {"final_attackers_kept": 0.2 + 0.2 * settings["seed"], "final_honest_dropped": 0.1}
    accuracy = 0.3 if settings["attack"] == "foe" else 0.8
    curve = {3: {"test_accuracy": accuracy, "test_recall_0": 1}}
    run.finished(accuracy, curve=curve, finals=shares if settings["aggregator"] == "cge" else {})


@pytest.fixture(scope="module")
def sweep(stored):
    return stored(SWEEP, fill)


@pytest.fixture(scope="module")
def comparison(sweep):
    return sweep.compared()[0]


def test_the_table_has_the_shares_of_the_rules_with_weights(comparison):
    header, first, *_, last = cells(tabulation.trust(comparison))
    assert header == ["method", "attack", "attackers kept", "honest dropped"]
    assert first == ["cge", "sign_flip", "30.0 ± 14.1", "10.0 ± 0.0"]
    assert last == ["median", "label_flip", "n/a", "n/a"]


def test_the_shares_are_not_repeated_as_further_scores(comparison):
    assert tabulation.further_scores(comparison) is None


def test_weights_are_drawn_under_each_data_attack_and_the_worst_other(comparison):
    panels = {each.title: list(each.panels) for each in senders.weighed(comparison)}
    assert panels == {"": ["cge\nfoe, seed 0"], "label_flip": ["cge\nseed 0"]}


def test_updates_are_drawn_for_every_method_under_a_data_attack(comparison):
    assert [list(each.panels) for each in senders.poisoned(comparison)] == [["cge\nseed 0", "median\nseed 0"]]


@pytest.fixture(scope="module")
def weights_panel(comparison):
    return figures.draw_weights(senders.weighed(comparison)[0], lambda *_: WEIGHTS).figure.axes[0]


def test_the_stored_weights_are_drawn(weights_panel):
    drawn = weights_panel.images[0].get_array().filled(np.nan)
    np.testing.assert_equal(drawn, np.array(WEIGHTS["weights"], dtype=float))


def test_the_last_slot_of_weights_is_cut_at_the_last_round(weights_panel):
    assert weights_panel.images[0].get_extent()[1] == 4
    assert weights_panel.get_xlim() == (0, 3)


def test_the_attackers_row_is_named(weights_panel):
    names = {label.get_position()[1]: label.get_text() for label in weights_panel.get_yticklabels()}
    assert names == {0: "0", 1: "1", 2: "2", 3: "attackers"}


def test_attackers_are_drawn_at_the_bottom_whichever_senders_they_are(comparison):
    stored = {"rounds": 1, "width": 1, "attackers": [0], "weights": [[0.0], [1.0], [2.0]]}
    frame = figures.draw_weights(senders.weighed(comparison)[0], lambda *_: stored).figure.axes[0]
    names = [label.get_text() for label in frame.get_yticklabels()]
    assert dict(zip(names, frame.images[0].get_array()[:, 0], strict=True)) == {"1": 1, "2": 2, "attackers": 0}


def test_the_stored_updates_are_drawn_by_kind_of_sender(comparison):
    honest, attackers = figures.draw_updates(senders.poisoned(comparison)[0], lambda *_: VIEW).figure.axes[0].lines
    assert honest.get_xydata().tolist() == [[1, 3], [2, 4]]
    assert attackers.get_xydata().tolist() == [[9, 8]]


def test_a_store_without_the_records_is_still_reported(sweep, tmp_path):
    one_of_each = "--set", "grid.attack=[label_flip]", "--set", "grid.aggregator=[cge]"
    answer = ask("report", sweep.file, "--store", sweep.store, "--out", tmp_path, *one_of_each)
    assert answer.code == 0, answer.err
    assert float(read_csv(tmp_path / "tables" / "trust.csv")[0]["attackers kept"]) == pytest.approx(0.3)
    assert (tmp_path / "figures" / "update-pca-label-flip.png").exists()
