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
from types import SimpleNamespace

import psutil
import pytest

from tests.sweeps.project import HERE, ROOT, Project, is_alive

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """The project after its launch, with how that `ended` and the `addresses` of all its sockets."""
    project = Project(tmp_path_factory.mktemp("quickstart"))
    shutil.copy(ROOT / "sweeps" / "quickstart.yaml", project.file)
    project.log, project.home = project.folder / "network.log", project.folder / "home"
    project.home.mkdir()
    path = os.pathsep.join(filter(None, [str(HERE / "guard"), os.environ.get("PYTHONPATH")]))
    project.environment |= {"PYTHONPATH": path, "MONNA_TEST_NETWORK_LOG": str(project.log), "HOME": str(project.home)}
    try:
        # The audit hook sees Python's sockets. Polling sees those of Ray's C++ processes too.
        launch, project.addresses = project.start(), set()
        launch.until(lambda: project.addresses.update(socket_addresses(launch)) or launch.process.poll() is not None)
        project.ended = launch.wait()
        assert project.ended.code == 0, project.ended.err
        yield project
    finally:
        project.close()


@pytest.fixture(scope="module")
def ui(watched):
    """What `monna ui` did on the store, after that had moved."""
    watched.store = watched.store.rename(watched.folder / "moved")
    command = watched.start("ui")
    with its_port_taken_while_it_starts(command) as taken:
        link = command.until(lambda: command.out).split()[0]
    server, _, page = link.partition("/#")

    def get(path):
        with urllib.request.urlopen(f"{server}/api/2.0/mlflow/{path}") as response:
            return json.load(response)

    run_id = watched.rows()[-1]["run_id"]
    seen = SimpleNamespace(server=server, page=page, taken=taken, run=get(f"runs/get?run_id={run_id}")["run"])
    seen.checkpoints = get(f"artifacts/list?run_id={run_id}&path=checkpoints")["files"]
    seen.addresses, processes = set(socket_addresses(command)), command.descendants()
    command.process.send_signal(signal.SIGTERM)
    seen.code, seen.survivors = command.wait().code, list(filter(is_alive, processes))
    return seen


def test_the_quickstart_varies_five_settings(watched):
    rows = watched.rows()
    assert all(len({row[axis] for row in rows}) > 1 for axis in ("n", "f", "attack", "aggregator", "lr"))


def test_the_quickstart_shows_the_mean_breaking(watched):
    attacked = [row for row in watched.rows() if row["f"]]
    assert max(row["final_test_accuracy"] for row in attacked if row["aggregator"] == "mean") < 0.3
    assert min(row["final_test_accuracy"] for row in attacked if row["aggregator"] == "nna") > 0.85


def test_a_launch_closes_with_a_table_and_the_next_command(watched):
    assert watched.ended.out.splitlines()[1].split()[:4] == ["n", "f", "method", "lr"]
    assert "monna ui" in watched.ended.err.splitlines()[-1]


def test_a_launch_writes_no_escape_codes_into_a_file(watched):
    assert "\x1b" not in watched.ended.err


def test_ray_leaves_nothing_in_the_users_home(watched):
    assert list(watched.home.glob("*ray*")) == []


def test_every_socket_is_on_loopback(watched, ui):
    assert watched.addresses and ui.addresses
    assert [address for address in watched.addresses | ui.addresses if not is_loopback(address)] == []


def test_no_process_tries_to_leave_loopback(watched, ui):
    assert "loopback socket.connect" in watched.log.read_text()
    assert "OUTSIDE" not in watched.log.read_text()


def test_the_ui_avoids_a_port_that_is_taken_while_it_starts(ui):
    assert ui.server != f"http://127.0.0.1:{ui.taken}"


def test_the_uis_link_leads_to_the_sweeps_runs(watched, ui):
    view = "workflowType=machine_learning&viewStateShareKey=monna"
    assert ui.page == f"/experiments/{watched.experiment().id}/runs?{view}"


def test_the_ui_shows_a_runs_name_and_settings(ui):
    params = {pair["key"]: pair["value"] for pair in ui.run["data"]["params"]}
    assert ui.run["info"]["run_name"] == "aggregator=mean attack=alie n=16 f=3 lr=0.3"
    assert {"aggregator": "mean", "n": "16", "attack.z": "search_positive", "batch_size": "25"}.items() < params.items()


def test_the_ui_shows_where_a_trial_ran(ui):
    tags = {pair["key"]: pair["value"] for pair in ui.run["data"]["tags"]}
    assert {"monna.device": "cpu", "monna.threads": "1", "rounds": "200"}.items() < tags.items()
    assert tags["monna.version.torch"]


def test_the_ui_finds_the_checkpoint_in_a_store_that_has_moved(ui):
    assert len(ui.checkpoints) == 1


def test_sigterm_ends_the_ui_with_all_its_processes(ui):
    assert ui.code == 143
    assert ui.survivors == []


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
