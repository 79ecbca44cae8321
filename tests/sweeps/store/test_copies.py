"""A copy of a finished run holds that result and nothing else."""

import pytest

from monna_sweeps.store.artifacts import _Local

SWEEP = """
plugins: [steered.py]
trial: {protocol: dsgd, n: 3, model: linear, aggregator: steered, rounds: 2, eval_every: 1}
"""


def test_an_export_lacks_the_error_of_a_later_attempt(project):
    project.write(SWEEP)
    project.train()
    project.train("trial.rounds=6", rounds=1)
    project.order("raise-any")
    project.train("trial.rounds=6")
    assert list(project.store.rglob("error.txt"))

    assert project.ask("export", "--out", project.folder / "export").code == 0
    assert ",finished,2," in (project.folder / "export" / "results.csv").read_text()
    assert not list((project.folder / "export").rglob("error.txt"))


def test_a_copy_that_was_cut_short_after_its_checkpoint_has_its_curves(project, monkeypatch):
    project.write(SWEEP)
    project.train()
    write = _Local.write

    def write_and_stop(files, name, content):
        write(files, name, content)
        if name.startswith("checkpoints/"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_Local, "write", write_and_stop)
        project.train("name=renamed")
    project.train("name=renamed", "trial.rounds=4")
    points = project.rows("--history", "--set", "name=renamed", "--set", "trial.rounds=4")
    assert [point["round"] for point in points if point["metric"] == "train_loss"] == [1, 2, 3, 4]
