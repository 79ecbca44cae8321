import itertools
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.sweeps.project import PATIENCE, ask
from tests.sweeps.report.stores import Stored

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

STUDY = """
trial: {n: 10, rounds: 20, eval_every: 10}
methods:
  NNA: {aggregator: nna, f: 2}
  Median: {aggregator: median, f: 2}
  Clean: {aggregator: mean, f: 0}
grid:
  attack: [sign_flip, {name: foe, z: search}]
  lr: [0.1, 0.4, 0.2]
  seed: [0, 1]
"""
# For seeds 0 and 1: validation, test, and the worst node's test accuracy. None diverges at round 13.
NUMBERS = {
    # Test prefers 0.4, and so does the mean of validation over attacks. Its worst case prefers 0.2.
    ("NNA", 0.1, "sign_flip"): [(0.60, 0.61, 0.5), (0.62, 0.63, 0.5)],
    ("NNA", 0.1, "foe"): [(0.70, 0.71, 0.5), (0.72, 0.73, 0.5)],
    ("NNA", 0.2, "sign_flip"): [(0.80, 0.80, 0.50), (0.82, 0.84, 0.60)],
    ("NNA", 0.2, "foe"): [(0.70, 0.70, 0.68), (0.74, 0.76, 0.70)],
    ("NNA", 0.4, "sign_flip"): [(0.98, 0.99, 0.9), (0.98, 0.99, 0.9)],
    ("NNA", 0.4, "foe"): [(0.68, 0.95, 0.9), (0.70, 0.95, 0.9)],
    # Were diverged trials dropped, 0.4 would win. Each rate has one, and 0.1 is the best of those with the fewest.
    ("Median", 0.1, "sign_flip"): [(0.90, 0.90, 0.80), None],
    ("Median", 0.1, "foe"): [(0.84, 0.85, 0.75), (0.86, 0.87, 0.79)],
    ("Median", 0.2, "sign_flip"): [(0.40, 0.6, 0.5), None],
    ("Median", 0.2, "foe"): [(0.90, 0.9, 0.5), (0.90, 0.9, 0.5)],
    ("Median", 0.4, "sign_flip"): [None, None],
    ("Median", 0.4, "foe"): [(0.99, 0.99, 0.9), None],
    ("Clean", 0.1, "none"): [(0.88, 0.99, 0.99), (0.90, 0.99, 0.99)],
    ("Clean", 0.2, "none"): [(0.90, 0.90, 0.90), (0.92, 0.90, 0.90)],
    ("Clean", 0.4, "none"): [(0.94, 0.93, 0.92), (0.96, 0.95, 0.94)],
}


def fill_study(run, at):
    if (numbers := NUMBERS[at["method"], at["lr"], at["attack"]][at["seed"]]) is None:
        run.diverged(13, {10: {"test_accuracy": 0.3}})
        return
    val, test, node = numbers
    curve = {10: {"test_accuracy": 0.5}, 20: {"test_accuracy": test}}
    if at["method"] == "NNA":
        curve[10]["byzantine_weight"] = 0.2 * at["seed"]
        curve[20]["byzantine_weight"] = 0.3 if at["attack"] == "foe" else 0.0
    run.finished(test, val, node, curve)


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """Makes sweeps in one store, since creating a store takes seconds."""
    folder, numbers = tmp_path_factory.mktemp("reports"), itertools.count()
    return lambda text, fill: Stored(folder / "monna-runs", folder / f"sweep-{next(numbers)}.yaml", text, fill)


@pytest.fixture(scope="session")
def study(stored):
    return stored(STUDY, fill_study)


@pytest.fixture(scope="session")
def report(study, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    (out / "notes.txt").write_text("private")
    ended = ask("report", study.file, "--store", study.store, "--out", out)
    assert ended.code == 0, ended.err
    return out, ended


@pytest.fixture(scope="session")
def program():
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not on PATH")


@pytest.fixture(scope="module")
def browser(program):
    chromium = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET, timeout=1000 * PATIENCE)
        expect.set_options(timeout=1000 * PATIENCE)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1900, "height": 1200})
    page.set_default_timeout(1000 * PATIENCE)
    yield page
    page.close()
