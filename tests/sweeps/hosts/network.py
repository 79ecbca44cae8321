"""Hosts made of Linux namespaces, on a bridge with no route out. Each has its own name, processes and disk."""

import ctypes
import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.sweeps.project import is_alive, wait_for

NAMES = ("head", "alpha", "beta", "gamma")
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate(NAMES, 1)}
SPACES = ["--net", "--mount", "--uts", "--ipc", "--pid"]
AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
ON_ITS_DISK = {"HOME": "/run/home", "TMPDIR": "/run/tmp", "RAY_TMPDIR": "/run/tmp"}


def require(*programs):
    if missing := [each for each in ("unshare", "nsenter", "setpriv", "ip", *programs) if not shutil.which(each)]:
        pytest.skip(f"needs {', '.join(missing)}")
    trial = subprocess.run(["unshare", *SPACES, "--fork", "--mount-proc", *AS_NOBODY, "true"], capture_output=True)
    if trial.returncode:
        pytest.skip(f"needs root, and namespaces: {trial.stderr.decode().strip()}")


class Host:
    """All its processes end with its first, which ends with the tests."""

    def __init__(self, name, setup, environment, logs):
        self.name, self.address, self.environment, self._logs = name, ADDRESSES.get(name), environment, logs
        command = ["unshare", *SPACES, "--fork", "--kill-child", "--mount-proc"]
        command += ["bash", "-ec", f"{setup}; ip link set lo up; echo ready; read"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self._holder.stdout.readline() == "ready\n"
        (self._first,) = psutil.Process(self._holder.pid).children()
        self.pid, self._started = self._first.pid, []

    def prefix(self, folder="/"):
        return ["nsenter", f"--target={self.pid}", *SPACES, "env", f"--chdir={folder}"]

    def run(self, *command, folder="/"):
        done = subprocess.run(
            [*self.prefix(folder), *map(str, command)], env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, name, *command):
        with (self._logs / f"{self.name}-{name}.log").open("a") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            self._started.append(subprocess.Popen([*self.prefix(), *map(str, command)], env=self.environment, **pipes))
        return self._started[-1]

    def wait_for_port(self, port):
        def listens():
            with self.visited(), suppress(OSError), socket.create_connection((self.address, port), timeout=1):
                return True

        wait_for(listens)

    @contextmanager
    def visited(self):
        """Within this, the test's thread is on this host's network."""
        setns = ctypes.CDLL(None).setns
        with Path("/proc/thread-self/ns/net").open() as home, Path(f"/proc/{self.pid}/ns/net").open() as there:
            assert setns(there.fileno(), 0) == 0
            try:
                yield
            finally:
                assert setns(home.fileno(), 0) == 0

    def commands(self):
        """Of all its processes but the first."""
        return self.run("ps", "-ww", "--deselect", "--pid=1", "-o", "args=")

    def kill(self):
        """As in a power cut."""
        with suppress(psutil.NoSuchProcess):
            self._first.kill()
        for process in [*self._started, self._holder]:
            if process.returncode is None:
                process.communicate()
        assert not is_alive(self._first)


class Network:
    def __init__(self, project):
        self._folder, self._hosts = project.folder, []
        (self._folder / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        )
        self._environment = project.environment | ON_ITS_DISK
        self._environment |= {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "MONNA_TEST_ORDERS": "/run/orders",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self._switch = Host("switch", "ip link add bridge0 up type bridge", self._environment, self._folder)

    def add(self, name, *, shares_files):
        folder = shlex.quote(str(self._folder))
        setup = [
            f"hostname {name}",
            f"mount --bind {folder}/hosts /etc/hosts",
            *(f"mount -t tmpfs none {each}" for each in ("/run", "/dev/shm", *[folder] * (not shares_files))),
            "mkdir -m 1777 /run/home /run/tmp /run/orders",
            "touch /run/orders/slow-any",
            # Without this file in its home folder, Ray asks the cloud's metadata addresses.
            "echo {} > /run/home/ray_bootstrap_config.yaml",
        ]
        self._hosts.append(host := Host(name, "; ".join(setup), dict(self._environment), self._folder))
        self._link("add", f"to-{name}", "up", "master", "bridge0", "type", "veth", "peer", "eth0", "netns", host.pid)
        host.run("sh", "-ec", f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")
        return host

    def cut_off(self, host):
        """Packets vanish, and neither side is told."""
        self._link("set", f"to-{host.name}", "nomaster")

    def reconnect(self, host):
        self._link("set", f"to-{host.name}", "master", "bridge0")

    def close(self):
        for host in [*self._hosts, self._switch]:
            host.kill()

    def _link(self, *words):
        subprocess.run(["nsenter", f"--target={self._switch.pid}", "--net", "ip", "link", *map(str, words)], check=True)
