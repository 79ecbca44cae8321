"""A head and three workers that share no folder, with MLflow under TLS on PostgreSQL and S3."""

import os
import secrets
import sys
import time
from pathlib import Path
from unittest import mock

import boto3
import pytest

from monna_sweeps.store.run import Run
from tests.sweeps.hosts.network import ADDRESSES, AS_NOBODY, require
from tests.sweeps.hosts.sweep import SWEEP, assert_as_if_undisturbed, hurry, records_of, rounds_by_host
from tests.sweeps.project import wait_for

HEAD = ADDRESSES["head"]
PG_CTL = str(max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default="pg_ctl"))
DATABASE = f"postgresql+psycopg2://nobody@{HEAD}/postgres"
FOR_S3 = {
    "MLFLOW_S3_ENDPOINT_URL": f"http://{HEAD}:9000",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Services:
    def __init__(self, head, folder):
        self._head, self.certificate, key = head, folder / "server.crt", folder / "server.key"
        self._s3 = head.start("s3", sys.executable, Path(__file__).with_name("s3.py"), HEAD, 9000)
        head.run(*AS_NOBODY, PG_CTL, "init", "-D", "/run/tmp/pg", "-o", "--auth=trust --encoding=UTF8 --no-locale")
        head.run("sh", "-c", "echo host all all samenet trust >> /run/tmp/pg/pg_hba.conf")
        self.database("start")
        names = "-subj", "/CN=head", "-addext", f"subjectAltName=IP:{HEAD}"
        head.run(
            "openssl", "req", "-x509", "-nodes", "-newkey", "rsa", "-keyout", key, "-out", self.certificate, *names
        )
        server = ["mlflow", "server", "--host", HEAD, "--workers", 1, "--backend-store-uri", DATABASE]
        server += ["--no-serve-artifacts", "--default-artifact-root", "s3://runs"]
        head.start("mlflow", *server, "--gunicorn-opts", f"--certfile {self.certificate} --keyfile {key} --threads 8")

    def wait(self):
        self._head.wait_for_port(9000)
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        boto3.client("s3", "us-east-1", endpoint_url=f"http://{HEAD}:9000", **keys).create_bucket(Bucket="runs")
        self._head.wait_for_port(5000)

    def database(self, action):
        options = "-D", "/run/tmp/pg", "-l", "/run/tmp/pg.log", "-m", "immediate", "-o", f"-h {HEAD} -k /run/tmp"
        self._head.run(*AS_NOBODY, PG_CTL, action, *options)

    def switch_s3(self):
        os.write(self._s3.stdin.fileno(), b"\n")


def start_ray(host, token, *options):
    host.environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    common = "--block", "--disable-usage-stats", f"--node-ip-address={host.address}", "--object-store-memory=200000000"
    host.start("ray", "ray", "start", *common, *options)


def all_go_on(project, launch, hosts):
    before = rounds_by_host(project)

    def have_moved():
        time.sleep(1)
        now = rounds_by_host(project)
        return all(now.get(host.name, 0) > before.get(host.name, 0) for host in hosts)

    launch.until(have_moved)


@pytest.mark.slow
def test_a_sweep_outlasts_lost_hosts_a_new_one_and_restarts_of_its_store(project, network):
    require(PG_CTL, "openssl")
    project.write(SWEEP)
    head, token = network.add("head", shares_files=True), secrets.token_hex(32)
    services = Services(head, project.folder)
    start_ray(head, token, "--head", "--num-cpus=0", "--include-dashboard=false")
    head.wait_for_port(6379)

    def join(name):
        start_ray(host := network.add(name, shares_files=False), token, f"--address={HEAD}:6379", "--num-cpus=1")
        wait_for(lambda: "RuntimeEnvAgent" in (running := host.commands()) or "runtime_env" in running)
        return host

    alpha, beta = join("alpha"), join("beta")
    # Only the launcher has these, and the certificate's file.
    secret = FOR_S3 | {"MLFLOW_TRACKING_SERVER_CERT_PATH": str(services.certificate)}
    project.environment = head.environment | secret | {"RAY_ADDRESS": f"{HEAD}:6379"}
    project.prefix, project.tracking_uri = head.prefix(project.folder), f"https://{HEAD}:5000"
    with head.visited(), mock.patch.dict(os.environ, secret):
        services.wait()
        healthy = project.start("doctor").wait()
        assert (healthy.code, healthy.out.count("with the same versions")) == (0, 3), healthy.out + healthy.err

        launch = project.start()
        launch.until(lambda: "Ray has room for 2 trials" in launch.err)
        all_go_on(project, launch, [alpha, beta])
        gamma = join("gamma")

        services.database("stop")
        project.tracking_uri, server = DATABASE, project.tracking_uri
        assert "has not answered" in project.start("status").wait().err
        services.database("start")
        project.tracking_uri = server
        all_go_on(project, launch, [alpha, beta, gamma])
        services.switch_s3()
        network.cut_off(beta)
        time.sleep(10)
        network.reconnect(beta)
        time.sleep(15)
        services.switch_s3()
        all_go_on(project, launch, [alpha, beta, gamma])
        assert "was lost" not in launch.err

        alpha.kill()
        network.cut_off(beta)
        hurry(gamma)
        launch.until(lambda: launch.err.count("its process or node was lost") == 2)
        network.reconnect(beta)
        hurry(beta)
        ended = launch.wait()
        assert ended.code == 0, ended.err
        wait_for(lambda: not any("ray::ResourceTrainable" in host.commands() for host in (beta, gamma)))
        assert "monna_sweeps" not in head.commands()
        assert_as_if_undisturbed(project)

        experiment = project.experiment()
        Run.open(experiment.connection, experiment.id, "other", "other", is_new=True).fail("a NUL: \0")
        assert records_of(experiment)["other"].error == "a NUL: ␀"
