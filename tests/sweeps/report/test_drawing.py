"""The short cuts in drawing give what matplotlib would, and it still behaves as `matplotlib_internals` assumes."""

import gc
import io
import math
import weakref
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from PIL import Image

from monna_sweeps.reporting.analysis.bands import ROUND, Band
from monna_sweeps.reporting.figures import charts, curves, drawing, fonts, matplotlib_internals
from monna_sweeps.reporting.figures.sections import Gallery


def varied_figure():
    """With ticks that change as the layout shrinks its panels, a multiplier, a colour bar and one word many ways."""
    figure, (tiny, wide, square) = drawing.panels(3, 2.6, 2.5, margin=(0.5, 0.7))
    tiny.plot([0, 1], [1e-9, 7e-9], label="word")
    tiny.set(title="a title as wide as its panel", xlabel="word\n" * 4, ylabel="word")
    wide.plot([1, 2], [1e-3, 1e3])
    wide.set_yscale("log")
    drawing.label_plainly(wide.yaxis)
    for size, alignment in [(9, "left"), (9, "right"), (14, "right")]:
        wide.text(1.5, size, "word", size=size, ha=alignment)
    figure.colorbar(square.pcolormesh([[0, 1, 2], [3, 4, 5]]), ax=square, label="word", extend="both")
    square.set_aspect("equal", adjustable="datalim")
    figure.legend(loc="outside lower center")
    return figure


def drawn():
    with drawing.styled():
        return drawing.finished(varied_figure(), "name", "caption", ["a note"])


def test_measuring_once_changes_no_byte(monkeypatch):
    first, again = drawn(), drawn()
    monkeypatch.setattr(matplotlib_internals, "measuring_once", nullcontext)
    assert first == again == drawn()


@pytest.mark.parametrize(("owner", "name"), [each[:2] for each in matplotlib_internals._repeated()])
def test_each_remembered_method_is_spared_most_calls_and_put_back(owner, name, monkeypatch):
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as method:
        drawn()
        assert getattr(owner, name) is method
        remembering = method.call_count
        monkeypatch.setattr(matplotlib_internals, "measuring_once", nullcontext)
        drawn()
        assert 2 * remembering < method.call_count - remembering


def test_the_png_has_matplotlibs_pixels_and_resolution():
    with drawing.styled():
        figure, theirs = varied_figure(), io.BytesIO()
        ours = Image.open(io.BytesIO(drawing.finished(figure, "name", "caption", []).png))
        figure.savefig(theirs, format="png", dpi=200, bbox_inches=figure.get_tightbbox().padded(0.06))
    assert np.array_equal(ours.convert("RGBA"), Image.open(theirs))
    assert ours.info["dpi"] == Image.open(theirs).info["dpi"]


def test_the_cut_font_kerns_as_the_whole_one():
    fonts.install()
    renderer, words = RendererAgg(1, 1, 200), "AVERAGE To Way, r. ε"
    cut, whole = (
        renderer.get_text_width_height_descent(words, FontProperties(family=f), False) for f in fonts.FAMILIES
    )
    assert cut == whole


def test_a_band_is_broken_where_its_deviation_is_unknown_and_stays_within_percentages(monkeypatch):
    monkeypatch.setattr(charts, "finished", lambda figure, *_: figure.axes[0])
    deviation = np.array([0.25, 0.25, math.nan, 0.75, 0.125])
    band = Band(np.arange(5.0), np.full(5, 0.5), deviation, np.full(5, 2), "", None)
    lone = Band(band.x, band.mean, np.full(5, math.nan), np.ones(5), "", None)
    chart = curves.Chart("", [curves.Panel("", {"lone": lone, "band": band}, [])])
    looks = drawing.looks(["lone", "band"])
    (shades,) = charts.draw(curves.Curves(ROUND, "y", "Y", [], []), chart, looks).collections
    assert [path.vertices[:-1].tolist() for path in shades.get_paths()] == [
        [[0, 25], [1, 25], [1, 75], [0, 75]],
        [[3, 0], [4, 37.5], [4, 62.5], [3, 100]],
    ]
    assert [to_hex(colour) for colour in shades.get_facecolor()] == [looks["band"]["color"].lower()] * 2


def test_a_drawn_figure_is_freed_and_other_work_is_done_once():
    figures, work = [], mock.Mock()

    def draw(_):
        figures.append(weakref.ref(figure := varied_figure()))
        return drawing.finished(figure, "name", "caption", [])

    gallery = Gallery()
    gallery.plan("accuracy", "accuracy", [curves.Chart("", [])], draw)
    assert gallery.draw_during(work) is work.return_value
    assert (figures[0](), work.call_count, gc.get_freeze_count()) == (None, 1, 0)


def test_copied_panels_are_drawn_as_new_ones(monkeypatch):
    def new_panels(count, width, height, margin):
        figure = Figure(figsize=(count * width + margin[0], height + margin[1]), layout="constrained")
        return figure, [figure.add_subplot(1, count, index + 1) for index in range(count)]

    first, again = drawn(), drawn()
    monkeypatch.setattr(drawing, "panels", new_panels)
    assert first == again == drawn()
