"""The top of a report's page, users' own metrics, and several sweeps in one report."""

import pytest

import monna_sweeps
from monna_sweeps.errors import ServiceError
from monna_sweeps.store.experiment import Experiment
from tests.sweeps.project import ROOT, ask
from tests.sweeps.report.stores import read_csv

TWO = "trial: {n: 10, f: 2, attack: foe}\nmethods: {A: {aggregator: nna}, B: {aggregator: median}}\n"


def fill(run, at):
    run.finished({"A": [0.80, 0.82, 0.81], "B": [0.70, 0.73, 0.70]}[at["method"]][at["seed"]] - at["n"] % 10 / 100)


@pytest.mark.parametrize(
    "words",
    ["NNA (lr = 0.2) has the best", "aggregator = median, f = 2", "2 seeds: 0, 1", "† includes a diverged", "Bold:"],
)
def test_the_page_opens_with_the_finding_and_what_the_methods_seeds_and_marks_are(report, words):
    opening, _ = (report[0] / "report.html").read_text().split('<section id="accuracy"')
    assert words in opening


def test_a_plug_ins_own_metric_gets_a_table_and_a_curve(project):
    (project.folder / "mine.py").write_text(
        "import monna\n@monna.aggregator\ndef mine(vectors):\n"
        "    monna.log('heard', len(vectors))\n    return vectors[0]\n"
    )
    project.write(
        "plugins: mine.py\ntrial: {protocol: dsgd, n: 4, rounds: 2, eval_every: 1}\ngrid: {aggregator: [mine, mean]}"
    )
    project.train()
    assert project.ask("report", "--out", out := project.folder / "report").code == 0
    assert {row["method"]: row["heard"] for row in read_csv(out / "tables/metrics.csv")} == {"mine": "4.0", "mean": ""}
    assert [row["mean"] for row in read_csv(out / "tables/curves.csv") if row["metric"] == "heard"] == ["4.0"] * 2
    assert (out / "figures/heard-by-round.png").exists()


def together(tmp_path, *sweeps):
    return ask("report", *(sweep.file for sweep in sweeps), "--store", sweeps[0].store, "--out", tmp_path)


def lines(ended):
    return [" ".join(line.split()) for line in ended.out.splitlines()]


@pytest.fixture(scope="module")
def first(stored):
    return stored(TWO, fill)


def test_several_sweeps_share_one_table(stored, first, tmp_path):
    more_seeds = stored(f"{TWO}grid: {{seed: [1]}}", fill)
    mine = stored(
        f"plugins: {ROOT / 'tests/sweeps/steered.py'}\ntrial: {{n: 10, f: 2, attack: FOE, aggregator: steered}}\n"
        "grid: {lr: [0.1, 0.3, 1], seed: [0, 1]}",
        lambda run, at: run.finished(0.5 + at["lr"], val=-abs(at["lr"] - 0.3)),
    )
    ended = together(tmp_path, mine, first, more_seeds)
    assert lines(ended) == [
        "method lr foe worst node",
        "monna, steered 0.3 80.0 ± 0.0 80.0 ± 0.0",
        "A 0.1 81.0 ± 1.4 81.0 ± 1.4",
        "B 0.1 71.5 ± 2.1 71.5 ± 2.1",
    ], ended.err
    assert {row["method"] for row in read_csv(tmp_path / "tables/curves.csv")} == {"A", "B", "monna, steered"}


def test_sweeps_that_differ_are_not_pooled(stored, first, tmp_path):
    other = stored(TWO.replace("n: 10", "n: 12, rounds: 7").replace("median", "krum").replace("foe", "alie"), fill)
    monna_sweeps.report([first.file, other.file], tmp_path, store=first.store)
    rows = [
        [row[key] for key in ("n", "rounds", "method", "foe", "alie")]
        for row in read_csv(tmp_path / "tables/accuracy.csv")
    ]
    assert [[*row[:3], *(round(float(each or 0), 2) for each in row[3:])] for row in rows] == [
        ["10", "100", "A", 0.8, 0],
        ["10", "100", f"B ({first.file.stem})", 0.7, 0],
        ["12", "7", "A", 0, 0.78],
        ["12", "7", f"B ({other.file.stem})", 0, 0.68],
    ]


def test_two_results_for_one_cell_are_refused(stored, first, tmp_path):
    refusal = together(tmp_path, first, stored(TWO.replace("n: 10", "n: 10, eval_every: 3"), fill))
    assert refusal.code == 2
    assert "the same settings and seed" in refusal.err


@pytest.fixture
def failed(stored):
    """A sweep with nothing to draw."""
    return stored(TWO, lambda run, at: run.failed("no luck"))


def test_only_the_latest_report_stays_logged(failed, tmp_path):
    monna_sweeps.report(failed.file, tmp_path, store=failed.store, overrides=["grid.lr=[0.1, 0.2]"])
    (selection,) = failed.store.glob(f"artifacts/{failed.file.stem}-*/*/artifacts/tables/selection.md")
    monna_sweeps.report(failed.file, tmp_path, store=failed.store)
    assert not selection.exists()
    assert selection.with_name("accuracy.md").exists()


def test_a_store_that_is_read_only_is_reported_with_a_warning(failed, tmp_path, monkeypatch):
    def refuse(*_):
        raise ServiceError("It is read-only.")

    # File modes do not bind root, who runs these tests in a container.
    monkeypatch.setattr(Experiment, "log_files", refuse)
    ended = together(tmp_path, failed)
    assert ended.code == 0
    assert "not logged to MLflow" in ended.err
    assert (tmp_path / "report.html").exists()
