"""A real MLflow server, an S3 and a real Ray cluster of two nodes, all on loopback."""

import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress

import boto3
from moto.server import ThreadedMotoServer

from monna_sweeps.launch.session import end_session
from tests.sweeps.project import wait_for

TWO_NODES = """
from ray.cluster_utils import Cluster

cluster = Cluster()
nodes = [cluster.add_node(num_cpus=3, num_gpus=1, **options) for options in ({"include_dashboard": False}, {})]
print("ready", cluster.address, flush=True)
input()
cluster.remove_node(nodes[1], allow_graceful=False)
print("removed", flush=True)
input()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class S3:
    """moto's, with the bucket `runs`. `environment` leads a server to it."""

    def __init__(self):
        self._server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
        self._server.start()
        address, keys = f"http://127.0.0.1:{port}", {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        self.bucket = boto3.resource("s3", "us-east-1", endpoint_url=address, **keys).create_bucket(Bucket="runs")
        self.environment = {name.upper(): key for name, key in keys.items()}
        self.environment |= {"MLFLOW_S3_ENDPOINT_URL": address, "AWS_EC2_METADATA_DISABLED": "true"}

    def kill(self):
        self._server.stop()


class Server:
    def __init__(self, folder, environment, artifacts="artifacts"):
        self.port, self._artifacts = free_port(), artifacts
        self.folder, self._environment, self._process = folder, environment, None
        folder.mkdir()

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--port", str(self.port), "--workers", "1"]
        command += ["--backend-store-uri", "sqlite:///mlflow.db", "--artifacts-destination", self._artifacts]
        offline = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        with (self.folder / "server.log").open("a") as log:
            self._process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self._environment | offline,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_for(self._answers)

    def kill(self):
        if self._process:
            end_session(self._process.pid)
            self._process.wait()
            self._process = None

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "server.log").read_text()
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{self.port}/health"):
            return True


class TwoNodes:
    """In a process of its own, as Ray reads its environment on import."""

    def __init__(self, home, environment):
        home.mkdir()
        # Without this file in its home folder, Ray asks the cloud's metadata addresses.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = environment | {
            "HOME": str(home),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
            "RAY_AUTH_MODE": "token",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-c", TWO_NODES],
            cwd=home,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def address(self):
        return self._expect("ready").split()[1]

    def lose_a_node(self):
        print(file=self._process.stdin, flush=True)
        self._expect("removed")

    def kill(self):
        end_session(self._process.pid)
        self._process.communicate()

    def _expect(self, word):
        return next(line for line in self._process.stdout if line.startswith(word))
