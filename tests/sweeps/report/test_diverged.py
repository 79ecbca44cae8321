"""Diverged trials are drawn and named as the worst."""

import pytest
from matplotlib.colors import to_hex

from monna_sweeps.reporting.figures import against_f, charts, curves, heatmaps
from monna_sweeps.reporting.tables import headline, tabulation
from tests.sweeps.report.made_up import DIVERGED, compared
from tests.sweeps.report.stores import cells


@pytest.fixture(scope="module", params=["digits", "least_squares"])
def comparison(request, tmp_path_factory):
    text = f"trial: {{protocol: dsgd, n: 10, dataset: {request.param}}}\n"
    text += "grid: {aggregator: [mean, median], f: [1, 2], attack: [foe, alie], seed: [0, 1]}"

    def result(at):
        return DIVERGED if (at.aggregator, at.f, at.attack) == ("mean", 2, "alie") else 0.2 + at.f / 10

    return compared(tmp_path_factory.mktemp("diverged"), text, result)


def test_the_attack_that_made_it_diverge_is_the_worst(comparison):
    assert cells(headline.table(comparison))[3][3:] == ["diverged†", "diverged†", "alie"]


def test_its_difference_from_the_best_is_no_number(comparison):
    assert cells(tabulation.differences(comparison))[-1] == ["2", "mean", "median", "diverged†", "n/a", "n/a"]


def test_its_line_ends_past_the_worst_score_at_a_tick_that_says_so(comparison):
    (chart,) = against_f.charts(comparison)
    frame = charts.draw(chart, curves.line_looks(comparison)).figure.axes[0]
    (_, lost), scores = (line.get_ydata() for line in frame.lines)
    ticks = {label.get_text(): label.get_position()[1] for label in frame.get_yticklabels()}
    merit, (low, high) = comparison.measure.merit, frame.get_ylim()
    assert max(merit(lost), merit(ticks["diverged"])) < min(map(merit, scores))
    assert low < lost < high


def test_its_cell_of_the_heat_map_is_black_and_says_so(comparison):
    frame = heatmaps.draw(*heatmaps.worst_cases(comparison)).figure.axes[0]
    assert [(patch.get_xy(), to_hex(patch.get_facecolor())) for patch in frame.patches] == [((1, 0), "#000000")]
    assert [text.get_position() for text in frame.texts if text.get_text() == "diverged"] == [(1.5, 0.5)]
