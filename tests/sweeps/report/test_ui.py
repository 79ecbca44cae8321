"""`monna ui`, and MLflow's UI in real Chromium."""

import json
import socket
import urllib.request

import pytest
from playwright.sync_api import expect

from monna_sweeps.errors import InputError
from monna_sweeps.store.connection import Connection
from monna_sweeps.store.location import Location
from monna_sweeps.store.ui.server import serve
from tests.sweeps.report.stores import Stored
from tests.sweeps.report.test_browser import is_in_view
from tests.sweeps.services import S3, Server

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 800}


def test_a_port_that_was_asked_for_is_not_swapped_for_another(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(InputError, match=f"Port {port} is in use"), serve(Connection(Location(tmp_path)), port):
            pass


@pytest.fixture
def s3(project):
    """A real MLflow server, which keeps its artifacts in S3, is the project's store."""
    s3 = S3()
    server = Server(project.folder / "server", project.environment | s3.environment, "s3://runs")
    try:
        server.start()
        project.tracking_uri = f"http://127.0.0.1:{server.port}"
        yield s3
    finally:
        server.kill()
        s3.kill()


def cell(page, text):
    return page.get_by_role("gridcell", name=text, exact=True).first


def open_view(page, name):
    page.get_by_test_id("saved-views-trigger").click()
    page.get_by_role("menu").get_by_text(name, exact=True).click()


@pytest.mark.slow
def test_a_server_with_s3_lists_the_results_keeps_its_columns_and_serves_files(page, project, s3, tmp_path):
    project.write("trial: {n: 4, rounds: 2}")
    project.train("trial.n=5")
    project.train()
    (row,) = project.rows()
    assert "was not written for this file" in project.ask("ui", "--set", "trial.n=5").err
    answer = project.ask("ui")
    assert "Warning" not in answer.err

    page.set_viewport_size(LAPTOP)
    page.goto(answer.out.split()[0])
    accuracy = cell(page, f"{row['final_test_accuracy']:.4f}")
    expect(accuracy).to_be_visible()
    expect(page.get_by_role("grid").get_by_role("link")).to_have_count(1)
    assert is_in_view(accuracy)
    page.screenshot(path=tmp_path / "server.png")

    page.get_by_role("button", name="Override saved view").click()
    expect(page.get_by_role("button", name="Override saved view")).to_have_count(0)
    page.reload()
    expect(accuracy).to_be_visible()

    page.get_by_role("grid").get_by_role("link").click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("sender_weights.json").first.click()
    with page.expect_download() as download:
        page.locator("button[data-component-id$='artifactview.tsx_337']").click()
    (stored,) = (each for each in s3.bucket.objects.all() if f"{row['run_id']}/artifacts/sender_weights" in each.key)
    assert download.value.path().read_bytes() == stored.get()["Body"].read()
    page.screenshot(path=tmp_path / "artifacts.png")


def fill_144(run, at):
    score = 0.5 + at["n"] / 100 + at["seed"] / 1000
    if (at["n"], at["seed"]) == (10, 1):
        run.diverged(13)
    else:
        run.finished(score, curve={10: {"test_accuracy": 0.25}, 20: {"test_accuracy": score}})


@pytest.mark.slow
def test_the_link_to_144_runs_leads_to_their_scores_true_means_and_curves(page, project, tmp_path):
    text = f"trial: {{rounds: 20, eval_every: 10}}\ngrid: {{n: {list(range(10, 26))}, seed: {list(range(9))}}}"
    Stored(project.store, project.file, text, fill_144)
    before = (project.store / "mlflow.db").read_bytes()
    server = project.start("ui")
    link = server.until(lambda: server.out).split()[0]

    page.set_viewport_size(LAPTOP)
    page.goto(link)
    expect(cell(page, "0.6000")).to_be_visible()
    assert is_in_view(cell(page, "0.6000"))
    expect(cell(page, "diverged")).to_be_visible()
    page.screenshot(path=tmp_path / "laptop.png")

    page.locator("button[data-component-id='mlflow.assistant.chat_panel.close']").click()
    open_view(page, "Means over seeds")
    expect(cell(page, "diverged (1 of 9 seeds, else 0.6044)")).to_be_visible()
    expect(page.get_by_text("16 matching runs")).to_be_visible()
    assert is_in_view(cell(page, "0.6140 over 9 of 9 seeds"))
    page.screenshot(path=tmp_path / "means.png")

    open_view(page, "Trials")
    expect(cell(page, "0.6000")).to_be_visible()
    search = page.get_by_placeholder("metrics.rmse")
    search.fill("tags.current = 'true' and params.n = '25' and metrics.final_test_accuracy > 0.7565")
    search.press("Enter")
    expect(page.get_by_role("grid").get_by_role("link")).to_have_text(["n=25 seed=7", "n=25 seed=8"])
    page.get_by_role("checkbox", name="Select all runs").click()
    page.get_by_role("button", name="Compare", exact=True).click()
    page.get_by_role("link", name="test_accuracy", exact=True).click()
    expect(page.locator(".scatterlayer .trace")).to_have_count(4)  # each run as logged, and smoothed
    drawn = page.locator(".js-plotly-plot").evaluate("plot => plot.data.map(line => line.y)")
    assert [0.25, 0.758] in drawn

    page.set_viewport_size(PHONE)
    page.goto("about:blank")
    page.goto(link)
    page.get_by_role("button", name="Toggle sidebar").click()
    page.get_by_role("button", name="Override saved view").click()
    page.get_by_role("link", name="n=10 seed=0").hover()
    page.mouse.wheel(400, 0)
    expect(cell(page, "0.6000")).to_be_in_viewport(ratio=0.5)
    page.screenshot(path=tmp_path / "phone.png")
    assert (project.store / "mlflow.db").read_bytes() == before


def run_names(link):
    address, query = link.partition("/#")[0], json.dumps({"experiment_ids": ["1"]}).encode()
    request = urllib.request.Request(
        f"{address}/api/2.0/mlflow/runs/search", query, {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request) as response:
        return [run["info"]["run_name"] for run in json.load(response)["runs"]]


@pytest.mark.slow
def test_a_copy_is_served_for_an_edited_file_until_the_sweep_is_launched(project):
    project.write("trial: {n: 4, rounds: 2}\nmethods: {Before: {}}")
    project.train()
    project.write("trial: {n: 4, rounds: 2}\nmethods: {After: {}}")
    server = project.start("ui")
    link = server.until(lambda: server.out).split()[0]
    assert run_names(link) == ["After"]
    with project.experiment().lease.hold():
        server.until(lambda: server.out.count(link) == 2)
        assert run_names(link) == ["Before"]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["monna-runs", "export/monna-runs"])
def test_the_files_of_a_moved_store_are_served(project, store):
    project.write("trial: {n: 4, rounds: 2}")
    project.train()
    assert project.ask("export", "--out", project.folder / "export").code == 0
    project.store = (project.folder / store).rename(project.folder / store.replace("monna-runs", "moved 100% é"))
    (file,) = project.store.rglob("sender_weights.json")
    server = project.start("ui")
    address = server.until(lambda: server.out).partition("/#")[0]
    with urllib.request.urlopen(f"{address}/get-artifact?run_id={file.parents[1].name}&path={file.name}") as answer:
        assert answer.read() == file.read_bytes()
