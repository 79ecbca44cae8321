"""A local Ray's workers are forks of one server, and do without it once it is gone."""

import json
import sys

import psutil
import pytest

from tests.sweeps.project import wait_for

PLUGIN = """
import json, os, signal, time
from pathlib import Path
import psutil, threadpoolctl, torch
import monna

@monna.aggregator
def telling(vectors, f):
    if "RAY_JOB_ID" in os.environ and not (file := Path(f"{os.getpid()}.json")).exists():
        threads = {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())}
        facts = {"threads": list(threads), "home": os.environ["HOME"], "reaping": signal.getsignal(signal.SIGCHLD)}
        facts |= {"pid": os.getpid(), "parent": psutil.Process().parent().cmdline()}
        Path("draft").write_text(json.dumps(facts))
        Path("draft").rename(file)
        while Path("wait").exists():
            time.sleep(0.05)
    return vectors.mean(0)
"""
SWEEP = """
plugins: [telling.py]
trial: {protocol: dsgd, n: 3, model: linear, aggregator: telling, rounds: 2}
resources: {cpus: 2}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_fork_is_like_a_fresh_worker_which_replaces_it_when_the_server_has_died(project):
    project.environment["RAY_OVERRIDE_RESOURCES"] = '{"CPU": 2}'
    (project.folder / "telling.py").write_text(PLUGIN)
    (project.folder / "wait").touch()
    project.write(SWEEP)
    launch = project.start()
    (first,) = launch.until(lambda: list(project.folder.glob("*.json")))
    forked = json.loads(first.read_text())
    worker = psutil.Process(forked.pop("pid"))
    assert "monna_sweeps.launch.driver" in forked.pop("parent")
    worker.parent().kill()
    worker.kill()

    (second,) = wait_for(lambda: set(project.folder.glob("*.json")) - {first})
    (project.folder / "wait").unlink()
    fresh = json.loads(second.read_text())
    assert fresh["parent"][0].endswith("raylet")
    assert forked == {name: fresh[name] for name in forked}
    assert (forked["threads"], forked["home"]) == ([2], project.environment["HOME"])
    assert (launch.wait().code, project.statuses()) == (0, ["finished"])
