"""The report and MLflow's UI in real Chromium."""

import math
import re
from unittest import mock

import pytest
from playwright.sync_api import expect, sync_playwright

import monna_sweeps
from monna_sweeps.reporting.figures import sections
from tests.sweeps.project import PATIENCE
from tests.sweeps.services import Server
from tests.sweeps.test_results import runners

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


def is_in_view(locator):
    """Whole, within the window's width, and not under anything else."""
    return locator.evaluate("""cell => {
        const box = cell.getBoundingClientRect(), y = (box.top + box.bottom) / 2;
        return [box.left + 2, box.right - 2].every(x => cell.contains(document.elementFromPoint(x, y)));
    }""")


def test_method_and_worst_case_are_in_view_on_a_laptop_and_a_phone(page, stored, tmp_path):
    text = "trial: {f: 2}\nmethods: {'Geometric median, with momentum': {}, B: {lr: 1}}\n"
    sweep = stored(text + "grid: {n: [8, 9], attack: suite_1, seed: [0, 1]}", lambda run, at: run.finished(0.5))
    with mock.patch.object(sections, "MOST_PANELS", 1):
        page.goto(monna_sweeps.report(sweep.file, tmp_path, store=sweep.store).as_uri())
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        row = page.locator("#accuracy tbody tr").first
        page.locator("#accuracy h2").evaluate("title => title.scrollIntoView()")
        assert [is_in_view(row.locator(cell)) for cell in (".method", ".worst")] == [True, True]
        assert row.locator(".worst").inner_text() == "50.0 ± 0.0"
        assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.slow
def test_a_servers_link_shows_accuracy_on_a_laptop_keeps_its_columns_and_serves_files(page, project):
    server = Server(project.folder / "server", project.environment)
    try:
        server.start()
        project.tracking_uri = f"http://127.0.0.1:{server.port}"
        project.write("trial: {n: 4, rounds: 2}")
        runners(project)[0].advance(math.inf)
        page.set_viewport_size({"width": 1280, "height": 800})
        page.goto(project.ask("ui").out.split()[0])
        accuracy = page.get_by_role("gridcell", name=str(project.rows()[0]["final_test_accuracy"])[:8]).first
        expect(accuracy).to_be_visible()
        assert [is_in_view(cell) for cell in (accuracy, page.get_by_role("gridcell", name="finished"))] == [True, True]

        page.get_by_role("button", name="Override saved view").click()
        expect(page.get_by_role("button", name="Override saved view")).to_have_count(0)
        page.reload()
        expect(accuracy).to_be_visible()
        page.get_by_role("grid").get_by_role("link").click()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("sender_weights.json").first.click()
        with page.expect_download() as download:
            page.locator("button[data-component-id$='artifactview.tsx_337']").click()
        (stored,) = server.folder.rglob("sender_weights.json")
        assert download.value.path().read_bytes() == stored.read_bytes()
        page.get_by_text("Model training").click()
        page.get_by_role("link", name="Runs", exact=True).first.click()
        expect(accuracy).to_be_visible()
    finally:
        server.kill()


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
