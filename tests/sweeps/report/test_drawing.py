"""What the figures show, and how they are saved."""

import math

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from monna_sweeps.reporting.analysis.bands import ROUND, Band
from monna_sweeps.reporting.figures import charts, curves, drawing, fonts
from monna_sweeps.reporting.figures.gallery import MOST_PANELS, Gallery
from tests.sweeps.report.stores import output_of

KIND = curves.Kind(ROUND, "y", "Y")


def drawn(**deviations):
    """The panel of a chart with a line at 50% for each of these lists of deviations."""
    bands = {
        line: Band(np.arange(5.0), np.full(5, 0.5), np.array(deviation), np.full(5, 2), "", None)
        for line, deviation in deviations.items()
    }
    chart = curves.Chart(KIND, "", [curves.Panel("", bands, [])])
    return charts.draw(chart, drawing.looks(list(bands))).figure.axes[0]


def corners(shade):
    return [set(map(tuple, path.vertices.tolist())) for path in shade.get_paths()]


def test_a_band_is_broken_where_its_deviation_is_unknown():
    (shade,) = drawn(line=[0.25, 0.25, math.nan, 0.125, 0.125]).collections
    assert corners(shade) == [{(0, 25), (1, 25), (1, 75), (0, 75)}, {(3, 37.5), (4, 37.5), (4, 62.5), (3, 62.5)}]


def test_a_band_stays_within_percentages():
    (shade,) = drawn(line=[0.75] * 5).collections
    assert {y for _, y in corners(shade)[0]} == {0, 100}


def test_a_band_has_the_colour_of_its_line():
    frame = drawn(first=[0.1] * 5, second=[0.2] * 5)
    assert [to_hex(shade.get_facecolor()[0]) for shade in frame.collections] == [
        to_hex(line.get_color()) for line in frame.lines
    ]


@pytest.fixture(scope="module")
def crowded():
    """A gallery that was given three charts of one name, and has room for two."""
    gallery, chart = Gallery(), curves.Chart(KIND, "", [curves.Panel("", {}, [])] * (MOST_PANELS // 2))

    def draw(_):
        figure = Figure(figsize=(1, 1))
        figure.add_subplot().set_axis_off()
        return drawing.Drawing(figure, "same", "", [])

    gallery.add("accuracy", "accuracy", [chart] * 3, draw)
    return gallery


def test_figures_beyond_the_limit_are_announced(crowded):
    assert crowded.warnings[0].startswith("Only 2 of the 3 figures of accuracy are drawn.")


def test_the_names_of_figures_never_collide(crowded):
    assert [picture.name for picture in crowded.pictures] == ["same", "same_2"]


def test_a_pdf_embeds_its_fonts_and_none_is_of_type_3(report, program):
    listed = output_of(program("pdffonts"), report[0] / "figures/test-accuracy-by-round.pdf")
    # The columns after the name are the type, the encoding, and whether it is embedded.
    described = {" ".join(line.split()[1:5]) for line in listed.splitlines()[2:]}
    assert described == {"CID TrueType Identity-H yes"}


def font_with(letter, file):
    pen, builder = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    builder.setupGlyphOrder(names := [".notdef", "letter"])
    builder.setupCharacterMap({ord(letter): "letter"})
    builder.setupGlyf(dict.fromkeys(names, pen.glyph()))
    builder.setupHorizontalMetrics(dict.fromkeys(names, (900, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Triangle", "styleName": "Regular", "psName": "Triangle"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(file)


def test_a_figure_takes_a_letter_from_a_font_that_was_just_installed(tmp_path, monkeypatch):
    font_with("中", file := tmp_path / "triangle.ttf")
    listed = [font for font in font_manager.fontManager.ttflist if font.name == fonts.FAMILY]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", listed)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(file)])
    with drawing.styled():
        figure, (frame,) = drawing.empty_panels(1, 2, 2, margin=(0, 0))
        frame.set_yticks([0.5], ["中"])
        picture = drawing.saved(drawing.Drawing(figure, "name", "caption", []))
    assert picture.lacking == ""
    assert b"+Triangle" in picture.pdf
