"""A sweep whose trials crawl until their host is told to hurry, and how it is watched from the head."""

from monna_sweeps import spec
from tests.sweeps.project import simulate

SWEEP = """
plugins: [steered.py]
trial: {protocol: dsgd, model: linear, aggregator: steered, n: 4, momentum: 0.9, rounds: 4000, eval_every: 20}
grid: {seed: [0, 1, 2]}
checkpoint: {every_seconds: 3}
"""


def rounds_by_host(project):
    """Of the trials that are running, and have saved themselves."""
    records = project.experiment().running()
    return {record.tags["monna.host"]: record.round for record in records if record.round}


def records_of(experiment):
    return {record.tags["monna.trial_id"]: record for record in experiment.trial_runs()}


def hurry(host):
    host.run("rm", "/run/orders/slow-any")


def assert_as_if_undisturbed(project):
    """One finished run a trial, with the curves and the last checkpoint of a bare simulation."""
    experiment, sweep, shown = project.experiment(), spec.load(project.file), project.rows("--history")
    assert [record.state for record in experiment.trial_runs()] == ["FINISHED"] * len(sweep.trials)
    for planned in sweep.trials:
        points, checkpoint, _ = simulate(sweep.trial(planned))
        assert [(r["round"], r["metric"], r["value"]) for r in shown if r["trial_id"] == planned.id] == points
        files = experiment.files(records_of(experiment)[planned.id])
        assert files.read(max(files.names("checkpoints"))) == checkpoint
