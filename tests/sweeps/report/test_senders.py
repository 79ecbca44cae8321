"""Who was trusted, and the PCA view, in a report."""

import numpy as np
import pytest

from monna_sweeps.reporting.analysis import senders
from monna_sweeps.reporting.figures import senders as figures
from monna_sweeps.reporting.tables import tabulation
from tests.sweeps.project import ask
from tests.sweeps.report.stores import Stored, cells, read_csv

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
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("senders")
    return Stored(folder / "store", folder / "sweep.yaml", SWEEP, fill)


def test_the_table_and_the_trials_that_are_drawn(stored):
    comparison, _ = stored.compared()
    header, first, *_, last = cells(tabulation.trust(comparison))
    assert header == ["method", "attack", "attackers kept", "honest dropped"]
    assert (first, last) == (["cge", "sign_flip", "30.0 ± 14.1", "10.0 ± 0.0"], ["median", "label_flip", "n/a", "n/a"])
    assert tabulation.further_scores(comparison) is None
    assert [(each.title, list(each.panels)) for each in senders.weighed(comparison)] == [
        ("", ["cge\nfoe, seed 0"]),
        ("label_flip", ["cge\nseed 0"]),
    ]
    assert [list(each.panels) for each in senders.poisoned(comparison)] == [["cge\nseed 0", "median\nseed 0"]]


def test_the_figures_show_what_was_stored(stored, monkeypatch):
    monkeypatch.setattr(figures, "finished", lambda figure, *_: figure.axes[0])
    comparison, _ = stored.compared()
    frame = figures.draw_weights(senders.weighed(comparison)[0], lambda *_: WEIGHTS)
    np.testing.assert_equal(frame.images[0].get_array().filled(np.nan), np.array(WEIGHTS["weights"], dtype=float))
    assert (frame.get_xlim(), frame.images[0].get_extent()[1]) == ((0, 3), 4)
    assert (frame.get_yticks()[-1], frame.get_yticklabels()[-1].get_text()) == (3, "attackers")
    honest, attackers = figures.draw_updates(senders.poisoned(comparison)[0], lambda *_: VIEW).lines
    assert (honest.get_xydata().tolist(), attackers.get_xydata().tolist()) == ([[1, 3], [2, 4]], [[9, 8]])


def test_a_store_without_the_records_is_still_reported(stored, tmp_path):
    answer = ask("report", stored.file, "--store", stored.store, "--out", tmp_path)
    assert answer.code == 0, answer.err
    assert float(read_csv(tmp_path / "tables" / "trust.csv")[0]["attackers kept"]) == pytest.approx(0.3)
    assert (tmp_path / "figures" / "update-pca-label-flip.png").exists()
