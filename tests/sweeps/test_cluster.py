"""A sweep on two nodes, recorded by a server that comes and goes."""

import time
from collections import Counter

import numpy as np
import pytest

from tests.sweeps.services import Server, TwoNodes

SWEEP = """
plugins: [steered.py]
trial:
  protocol: dsgd
  dataset: {name: npz, path: mine.npz}
  model: linear
  aggregator: steered
  n: 4
  rounds: 300
  eval_every: 15
grid: {seed: [0, 1, 2, 3, 4]}
resources: {gpus: 0.5}
checkpoint: {every_seconds: 3}
"""
PASSWORD = "hunter2-s3cret"


@pytest.fixture
def server(project):
    server = Server(project.folder / "server", project.environment)
    yield server
    server.kill()


@pytest.fixture
def cluster(project):
    cluster = TwoNodes(project.folder / "home", project.environment)
    yield cluster
    cluster.kill()


@pytest.mark.slow
def test_a_sweep_spreads_over_two_nodes_and_outlasts_their_troubles(project, server, cluster):
    project.write(SWEEP)
    x = np.random.default_rng(0).normal(size=(300, 6)).astype("float32")
    y = (x[:, 0] > 0).astype("int64")
    np.savez(project.folder / "mine.npz", x_train=x[:240], y_train=y[:240], x_test=x[240:], y_test=y[240:])
    server.start()
    project.environment = cluster.environment | {"RAY_ADDRESS": cluster.address(), "MONNA_LOGICAL_GPUS": "1"}

    refusal = project.ask("run")
    assert refusal.code == 2
    assert "The cluster has several nodes, but the store" in refusal.err
    assert "--tracking-uri" in refusal.err

    project.store = server.folder
    project.tracking_uri = f"http://ada:{PASSWORD}@127.0.0.1:{server.port}"
    project.order("crawl-any")
    launch = project.start()
    # Only the launcher has the user's files: from here on, nobody has.
    launch.until(lambda: "Ray has room for 4 trials" in launch.err)
    hidden = {
        file: file.rename(f"{file}.hidden") for file in (project.folder / "steered.py", project.folder / "mine.npz")
    }
    launch.until(lambda: len({file.parent for file in project.checkpoints()}) == 4)
    for file, moved in hidden.items():
        moved.rename(file)

    second = project.ask("run")
    assert second.code == 1
    assert "already running" in second.err
    assert Counter(project.statuses()) == {"running": 4, "pending": 1}
    places = Counter((run.data.tags["monna.node"], run.data.tags["monna.gpus"]) for run in project.runs())
    assert sorted((gpu, count) for (_, gpu), count in places.items()) == [("0", 2), ("0", 2)]

    a_short_outage_is_ridden_out(project, server, launch)
    cluster.lose_a_node()
    launch.until(lambda: launch.err.count("its process or node was lost") == 2)
    a_long_outage_is_explained(server, launch)

    server.start()
    project.order()
    ended = project.ask("run", "--set", "resources.gpus=auto")
    assert ended.code == 0, ended.err
    assert "with 1 CPU and 0.25 GPU each" in ended.err
    assert all(run.data.tags["monna.gpus"] == "0" for run in project.runs())
    project.assert_undisturbed()
    assert PASSWORD not in ended.out + ended.err + project.ask("ui").out
    assert not [file for file in project.folder.rglob("*") if file.is_file() and PASSWORD.encode() in file.read_bytes()]


def a_short_outage_is_ridden_out(project, server, launch):
    server.kill()
    time.sleep(3)
    server.start()
    saved = set(project.checkpoints())
    launch.until(lambda: len({file.parent for file in set(project.checkpoints()) - saved}) >= 4)
    assert "The store is not answering" in launch.err
    assert "failed:" not in launch.err


def a_long_outage_is_explained(server, launch):
    server.kill()
    lost_at = time.monotonic()
    ended = launch.wait()
    assert time.monotonic() - lost_at < 120
    assert ended.code == 1
    assert f"The store at http://127.0.0.1:{server.port} has not answered" in ended.err
    assert "Traceback" not in ended.err
