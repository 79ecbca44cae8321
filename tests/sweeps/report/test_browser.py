"""The report in real Chromium."""

import pytest
from matplotlib.figure import Figure

from monna_sweeps.reporting.analysis.comparison import compare
from monna_sweeps.reporting.figures.drawing import Drawing, saved
from monna_sweeps.reporting.figures.gallery import Gallery
from monna_sweeps.reporting.page import render
from monna_sweeps.reporting.tables import headline, tabulation
from tests.sweeps.report.made_up import standing

pytestmark = pytest.mark.slow


def test_the_page_needs_no_other_file(page, report, tmp_path):
    alone = tmp_path / "report.html"
    alone.write_bytes((report[0] / "report.html").read_bytes())
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(alone.as_uri())
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 500)") == [True, True]
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]


def test_the_page_shows_the_main_table_with_its_footnotes(page, report):
    page.goto((report[0] / "report.html").as_uri())
    first = ["NNA", "0.2", "82.0 ± 2.8", "73.0 ± 4.2", "73.0 ± 4.2", "foe", "55.0 ± 7.1"]
    cells = page.locator("#accuracy tbody tr").first.locator("td")
    assert [text.strip() for text in cells.all_inner_texts()] == first
    assert "† includes a diverged trial" in page.locator("#accuracy").inner_text()


def is_in_view(locator):
    """Whole, within the window's width, and not under anything else."""
    return locator.evaluate("""cell => {
        const box = cell.getBoundingClientRect(), y = (box.top + box.bottom) / 2;
        return [box.left + 2, box.right - 2].every(x => cell.contains(document.elementFromPoint(x, y)));
    }""")


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """The page of a whole suite of attacks, with a narrow figure and a wide one."""
    folder, gallery = tmp_path_factory.mktemp("suite"), Gallery()
    text = "trial: {n: 9}\nmethods: {'Geometric median, with momentum': {}, B: {lr: 1}}\n"
    found = standing(folder, text + "grid: {f: [1, 2], attack: suite_1, seed: [0, 1]}", lambda at: 0.5)
    comparison = compare(found.plan, found.outcomes, None)
    tables = [headline.table(comparison), tabulation.differences(comparison)]
    gallery.sections["accuracy"] = [picture(inches=4), picture(inches=14)]
    (folder / "report.html").write_text(render(found, comparison, tables, gallery, [], []), encoding="utf-8")
    return (folder / "report.html").as_uri()


def picture(inches):
    figure = Figure(figsize=(inches, 1))
    figure.add_subplot()
    return saved(Drawing(figure, "name", "caption", []))


def test_no_table_is_cut_off_at_any_width(page, suite):
    page.goto(suite)
    for width in (1900, 1280, 1100, 800, 600, 390, 320):
        page.set_viewport_size({"width": width, "height": 800})
        hidden = (
            "[document.documentElement, ...document.querySelectorAll('.table')].map(e => e.scrollWidth - e.clientWidth)"
        )
        assert set(page.evaluate(hidden)) == {0}, width


def test_a_suite_is_one_table_on_a_laptop(page, suite):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(suite + "#accuracy")
    assert [is_in_view(title) for title in page.locator("#accuracy thead th").all()] == [True] * 15


def test_a_phone_names_each_row_and_cell(page, suite):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(suite + "#accuracy")
    rows = page.locator("#accuracy tbody tr")
    assert [rows.nth(at).inner_text().splitlines()[0] for at in (1, 3)] == ["B, f = 1", "B, f = 2"]
    assert "lowest\n50.0 ± 0.0" in rows.first.inner_text()


def test_a_phone_keeps_figures_readable_and_says_which_scroll(page, suite):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(suite)
    for figure, is_cut in zip(page.locator("figure").all(), (False, True), strict=True):
        assert figure.locator("img").evaluate("image => image.clientWidth / image.getAttribute('width')") > 0.65
        assert figure.locator("div").evaluate("frame => frame.scrollWidth > frame.clientWidth") == is_cut
        assert figure.get_by_text("scrolls sideways").is_visible() == is_cut
