"""Searches on real Ray and a real store."""

import random
import shutil
import time

import pytest

import monna_sweeps
from tests.sweeps.project import ask, is_alive, wait_for

SWEEP = """
plugins: [steered.py]
trial: {protocol: dsgd, n: 7, f: 1, model: linear, rounds: 12, eval_every: 6, momentum: 0}
methods:
  Mean: {aggregator: steered}
  Clipped: {aggregator: centered_clipping, grid: {aggregator.radius: [0.1, 1]}}
grid: {attack: [sign_flip, foe, label_flip], lr: [0.1, 0.3]}
search: {tune: [lr, aggregator.radius], widen: 1, breakdown: {within: 0.3}}
checkpoint: {every_rounds: 4}
"""


def digits(project):
    return [{key: value for key, value in row.items() if key != "run_id"} for row in project.rows()]


@pytest.mark.slow
def test_a_search_killed_at_random_moments_ends_as_an_undisturbed_one(project, tmp_path):
    project.write(SWEEP)
    undisturbed = project.ask("run")
    assert undisturbed.code == 0, undisturbed.err
    assert "assumes that harm grows with f" in undisturbed.out
    expected, curves = digits(project), project.rows("--history")
    assert {row["lr"] for row in expected} > {0.1, 0.3}

    project.store, draw = project.folder / "disturbed", random.Random(0)
    for _ in range(3):
        project.order()
        launch, calls = project.start(), draw.randrange(10, 60)
        launch.until(lambda calls=calls: project.calls("any") > calls)
        time.sleep(draw.random() / 2)
        processes = launch.descendants()
        launch.process.kill()
        launch.wait()
        wait_for(lambda processes=processes: not any(map(is_alive, processes)))
    assert "search is unfinished" in project.ask("forget", "--yes").err
    assert project.ask("run").out == undisturbed.out
    assert digits(project) == expected
    assert project.rows("--history") == curves
    trial_ids = [run.data.tags["monna.trial_id"] for run in project.runs()]
    assert len(set(trial_ids)) == len(trial_ids)

    added = next(row for row in expected if row["lr"] not in (0.1, 0.3))
    assert monna_sweeps.load(project.file, added["trial_id"], store=project.store).trial.lr == added["lr"]
    assert project.ask("forget", "--yes").code == 0
    assert digits(project) == expected

    renamed = project.ask("run", "--set", "name=again", "--address", "127.0.0.1:1")
    assert renamed.out == undisturbed.out
    assert f"Copied {len(expected)} finished" in renamed.err
    assert project.ask("export", "--out", tmp_path / "export").code == 0
    shutil.rmtree(project.store)
    exported = ask("run", tmp_path / "export/sweep.yaml", "--store", tmp_path / "export/monna-runs")
    assert exported.out == undisturbed.out
    assert "Ray" not in exported.err
