from math import inf, nan

import pytest

from monna_sweeps.reporting.figures import charts, curves
from monna_sweeps.reporting.tables import tabulation
from tests.sweeps.report.stores import cells

CLOCKED = """
trial: {protocol: {name: fedavg, time_limit: 30}, rounds: 1000, eval_every: 2}
methods: {Plain: {}, Coarse: {uplink: {name: linear, bits: 2}}, Wild: {lr: 100}}
grid: {seed: [0, 1]}
"""


def points(*triples):
    return {at: {"simulated_time": time, "uplink_bits": 100.0 * at, "test_accuracy": y} for at, time, y in triples}


def fill_clocked(run, at):
    if at["method"] == "Wild":
        run.diverged(1 + 2 * at["seed"], points((2, 10, 0.5)) if at["seed"] else {})
    elif at["seed"] == 0:
        run.finished(0.6, curve=points((2, 10, 0.2), (4, 20, 0.4), (5, 30, 0.6)), at=5, ending="time_limit")
    elif at["method"] == "Plain":
        run.finished(0.9, curve=points((2, 15, 0.4), (4, 40, 0.9)), at=4, ending="time_limit")
    else:
        run.diverged(3, points((2, 15, 0.4)))


@pytest.fixture(scope="module")
def clocked(stored):
    return stored(CLOCKED, fill_clocked).compared()


def band_of(compared, x, method, attack="no attack"):
    (kind,) = [each for each in curves.gather(*compared) if (each.kind.x, each.kind.y) == (x, "test_accuracy")]
    (found,) = [band for row, under, band in kind.bands if (row.method, under) == (method, attack)]
    return found


def test_a_band_has_no_mean_once_a_seed_has_diverged(study):
    band = band_of(study.compared(), "round", "Median", "sign_flip")
    assert list(band.x) == [10, 20]
    assert list(band.mean) == pytest.approx([0.4, -inf])
    assert list(band.deviation) == pytest.approx([0.141421, nan], abs=1e-6, nan_ok=True)
    assert band.marks == "†"


def test_seeds_are_interpolated_over_the_times_that_they_share(clocked):
    band = band_of(clocked, "simulated_time", "Plain")
    assert list(band.x) == [15, 20, 30]
    assert list(band.mean) == pytest.approx([0.35, 0.45, 0.65])


def test_a_band_ends_with_the_seed_that_met_its_time_limit_first(clocked):
    band = band_of(clocked, "round", "Plain")
    assert dict(zip(band.x, band.mean, strict=True)) == pytest.approx({2: 0.3, 4: 0.65})


def test_a_diverged_seed_falls_just_after_its_last_evaluation_against_bits(clocked):
    band = band_of(clocked, "uplink_bits", "Coarse")
    assert dict(zip(band.x, band.mean, strict=True)) == pytest.approx({200: 0.3, 400: -inf, 500: -inf})


def test_a_method_whose_seeds_all_diverged_goes_on_as_diverged(clocked):
    band = band_of(clocked, "round", "Wild")
    assert dict(zip(band.x, band.mean, strict=True)) == {2: -inf, 3: -inf}
    assert band.ever_after == -inf


def test_costs_are_those_of_the_last_evaluation(clocked):
    assert cells(tabulation.costs(clocked[0])) == [
        ["method", "simulated_time", "uplink_bits"],
        ["Plain", "35 ± 7.071", "450 ± 70.71"],
        ["Coarse", "22.5 ± 10.61†", "350 ± 212.1†"],
        ["Wild", "10†", "200†"],
    ]


@pytest.fixture(scope="module")
def without_nna(study):
    """The study's learning curves, where the first method has not been run."""
    comparison, histories = study.compared("methods.NNA.momentum=0.5")
    (chart,) = curves.charts(comparison, curves.gather(comparison, histories)[0])
    return charts.draw(chart, curves.line_looks(comparison))


def test_each_attack_has_a_panel(without_nna):
    assert [frame.get_title() for frame in without_nna.figure.axes] == ["sign_flip", "foe"]


def test_a_line_is_the_mean_in_percent(without_nna):
    assert list(without_nna.figure.axes[1].lines[0].get_ydata()) == pytest.approx([50, 86])


def test_a_method_keeps_its_colour_where_others_have_no_curve(study, without_nna):
    with_nna = curves.line_looks(study.compared()[0])
    assert {frame.lines[0].get_color() for frame in without_nna.figure.axes} == {with_nna["Median"]["color"]}


def test_a_lone_baseline_is_grey(without_nna):
    assert {frame.lines[1].get_color() for frame in without_nna.figure.axes} == {"#555555"}


def test_the_legend_names_the_lines_that_are_drawn_with_their_marks(without_nna):
    assert [text.get_text() for text in without_nna.figure.legends[0].get_texts()] == ["Median†", "Clean"]


def test_the_notes_explain_the_marks_and_the_missing_line(without_nna):
    assert without_nna.notes == ["† includes a diverged trial", "NNA: missing"]
