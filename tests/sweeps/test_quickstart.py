"""The shipped quickstart, undisturbed and under watch, and the UI on its store."""

import ipaddress
import json
import os
import shutil
import signal
import threading
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from tests.sweeps.project import HERE, ROOT, is_alive


@pytest.mark.slow
def test_the_quickstart_stays_on_loopback_and_shows_the_mean_breaking(project):
    shutil.copy(ROOT / "sweeps" / "quickstart.yaml", project.file)
    log, home = project.folder / "network.log", project.folder / "home"
    home.mkdir()
    path = os.pathsep.join(filter(None, [str(HERE / "guard"), os.environ.get("PYTHONPATH")]))
    project.environment |= {"PYTHONPATH": path, "MONNA_TEST_NETWORK_LOG": str(log), "HOME": str(home)}
    # The audit hook sees Python's sockets. Polling sees those of Ray's C++ processes too.
    launch, addresses = project.start(), set()
    launch.until(lambda: addresses.update(socket_addresses(launch)) or launch.process.poll() is not None)
    ended = launch.wait()
    assert ended.code == 0, ended.err

    rows = project.rows()
    assert all(len({row[axis] for row in rows}) > 1 for axis in ("n", "f", "attack", "aggregator", "lr"))
    attacked = [row for row in rows if row["f"]]
    assert max(row["final_test_accuracy"] for row in attacked if row["aggregator"] == "mean") < 0.3
    assert min(row["final_test_accuracy"] for row in attacked if row["aggregator"] == "nna") > 0.85
    assert ended.out.splitlines()[1].split()[:4] == ["n", "f", "method", "lr"]
    assert "monna ui" in ended.err.splitlines()[-1]
    assert "\x1b" not in ended.err
    assert not (home / "ray_bootstrap_config.yaml").exists()

    the_ui_serves_the_runs(project, rows, addresses)
    assert addresses
    assert all(map(is_loopback, addresses)), addresses
    assert "loopback socket.connect" in log.read_text()
    assert "OUTSIDE" not in log.read_text()


def the_ui_serves_the_runs(project, rows, addresses):
    project.store = project.store.rename(project.folder / "moved")
    ui = project.start("ui")
    with its_port_taken_while_it_starts(ui) as taken:
        link = ui.until(lambda: ui.out).split()[0]
    server, _, page = link.partition("/#")
    assert server != f"http://127.0.0.1:{taken}"
    assert page == f"/experiments/{project.experiment().id}/runs?workflowType=machine_learning&viewStateShareKey=monna"

    def get(path):
        with urllib.request.urlopen(f"{server}/api/2.0/mlflow/{path}") as response:
            return json.load(response)

    run = get(f"runs/get?run_id={rows[-1]['run_id']}")["run"]
    params, tags = ({pair["key"]: pair["value"] for pair in run["data"][part]} for part in ("params", "tags"))
    assert run["info"]["run_name"] == "aggregator=mean attack=alie n=16 f=3 lr=0.3"
    assert (params["aggregator"], params["n"], params["attack.z"], params["batch_size"]) == (
        "mean",
        "16",
        "search_positive",
        "25",
    )
    assert (tags["monna.device"], tags["monna.threads"], tags["rounds"]) == ("cpu", "1", "200")
    assert tags["monna.version.torch"]
    assert len(get(f"artifacts/list?run_id={rows[-1]['run_id']}&path=checkpoints")["files"]) == 1

    addresses.update(socket_addresses(ui))
    processes = ui.descendants()
    ui.process.send_signal(signal.SIGTERM)
    assert ui.wait().code == 143
    assert not any(map(is_alive, processes))


@contextmanager
def its_port_taken_while_it_starts(ui):
    """By a server that answers every request, as another store's UI would."""

    class Healthy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    def command():
        return next((words for child in ui.descendants() if "--port" in (words := child.cmdline())), None)

    words = ui.until(command)
    port = int(words[words.index("--port") + 1])
    with ExitStack() as stack:
        with suppress(OSError):  # another test's UI may have been quicker
            other = stack.enter_context(HTTPServer(("127.0.0.1", port), Healthy))
            threading.Thread(target=other.serve_forever, daemon=True).start()
            stack.callback(other.shutdown)
        yield port


def socket_addresses(command):
    # Asking each process instead would read the system's tables of sockets once for each.
    pids = {process.pid for process in command.descendants()}
    for connection in psutil.net_connections():
        if connection.pid in pids:
            yield from (address.ip for address in (connection.laddr, connection.raddr) if address)


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
