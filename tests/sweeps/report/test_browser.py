"""The report and MLflow's UI in real Chromium."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.sweeps.project import PATIENCE

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def page(program):
    chromium = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET, timeout=1000 * PATIENCE)
        page = browser.new_page(viewport={"width": 1900, "height": 1200})
        page.set_default_timeout(1000 * PATIENCE)
        expect.set_options(timeout=1000 * PATIENCE)
        yield page
        browser.close()


def test_the_page_needs_no_other_file(page, report, tmp_path):
    alone = tmp_path / "report.html"
    alone.write_bytes((report[0] / "report.html").read_bytes())
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(alone.as_uri())
    first = ["NNA", "0.2", "82.0 ± 2.8", "73.0 ± 4.2", "73.0 ± 4.2", "foe", "55.0 ± 7.1"]
    assert page.locator("#accuracy tbody tr").first.locator("td").all_inner_texts() == first
    assert "† includes a diverged trial" in page.locator("#accuracy").inner_text()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 500)") == [True, True]
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    page.screenshot(path=tmp_path / "report.png", full_page=True)


@pytest.mark.slow
def test_the_printed_link_leads_to_filtering_comparing_and_grouping_runs(page, study, project, tmp_path):
    project.file, project.store = study.file, study.store
    server = project.start("ui")
    server.until(lambda: "\n" in server.out)
    link = server.out.split()[0]
    page.goto(link)
    name = page.get_by_role("link", name="Median attack=sign_flip lr=0.2 seed=1")
    expect(name).to_be_visible()
    expect(page.get_by_role("columnheader", name="final_test_accuracy_worst").first).to_be_visible()
    page.screenshot(path=tmp_path / "runs.png")

    search = page.get_by_placeholder("metrics.rmse")
    search.fill("params.aggregator = 'nna' and params.attack = 'foe' and params.lr = '0.2'")
    search.press("Enter")
    runs = page.get_by_role("grid").get_by_role("link")
    expect(runs).to_have_count(2)
    assert sorted(runs.all_inner_texts()) == ["NNA attack=foe lr=0.2 seed=0", "NNA attack=foe lr=0.2 seed=1"]

    page.get_by_role("button", name="Group by").click()
    page.get_by_role("menuitemcheckbox", name="group", exact=True).click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("gridcell", name="Group: NNA attack=foe lr=0.2")).to_be_visible()
    expect(page.get_by_role("gridcell", name=re.compile(r"^0\.73\b"))).to_be_visible()  # the mean of 0.70 and 0.76
    page.screenshot(path=tmp_path / "grouped.png")

    page.get_by_role("checkbox", name="Select all runs").click()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible()
    expect(page.get_by_role("row", name="seed 1 0", exact=True)).to_be_visible()
    page.screenshot(path=tmp_path / "compared.png")

    page.get_by_role("link", name="test_accuracy", exact=True).click()
    expect(page.locator(".scatterlayer .trace")).to_have_count(4)  # each run as logged, and smoothed
    drawn = page.locator(".js-plotly-plot").evaluate("plot => plot.data.map(line => line.y)")
    assert [0.5, 0.7] in drawn and [0.5, 0.76] in drawn
    page.screenshot(path=tmp_path / "charted.png")
