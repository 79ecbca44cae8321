"""`slurm.sbatch` under real Slurm, with a controller and two nodes."""

import os
import re
import time

import pytest

from tests.sweeps.hosts.network import require
from tests.sweeps.hosts.sweep import SWEEP, assert_as_if_undisturbed, hurry, records_of, rounds_by_host
from tests.sweeps.project import ROOT, wait_for

CONFIGURATION = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/run/tmp
SlurmdSpoolDir=/run/tmp
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
AuthInfo=cred_expire=30
KillWait=15
GresTypes=gpu
NodeName=alpha,beta CPUs=1 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.mark.slow
def test_a_job_on_two_nodes_meets_its_time_limit_is_requeued_and_finishes(project, network):
    require("slurmctld", "slurmd", "sbatch", "munged")
    project.write(SWEEP)
    head, *nodes = hosts = [network.add(name, shares_files=True) for name in ("head", "alpha", "beta")]
    project.tracking_uri = f"http://{head.address}:5000"
    server = ["mlflow", "server", "--host", head.address, "--workers", 1, "--artifacts-destination", "/run/tmp/files"]
    head.start("mlflow", *server, "--backend-store-uri", "sqlite:////run/tmp/mlflow.db")
    start_slurm(project.folder, hosts)
    head.wait_for_port(5000)

    size = "--nodes=2", "--cpus-per-task=1", "--gpus-per-node=0", "--mem=6G", "--output=job.log"
    submit = "sbatch", "--parsable", *size, ROOT / "sweeps/slurm.sbatch", project.file
    head.environment["MLFLOW_TRACKING_URI"], log = project.tracking_uri, project.folder / "job.log"

    def field(name):
        return re.search(rf"\b{name}=(\S+)", head.run("scontrol", "show", "job", job))[1]

    job = head.run("env", "RAY_TMPDIR=/dev/null", *submit, folder=project.folder).strip()
    wait_for(lambda: field("JobState") == "FAILED")
    assert log.read_text().endswith("Ray did not start on every node: see above.\n")
    job = head.run(*submit, folder=project.folder).strip()

    def until(condition):
        def holds():
            time.sleep(1)
            state, value = field("JobState"), condition()
            assert value or state in ("PENDING", "RUNNING", "COMPLETING"), log.read_text()
            return value

        wait_for(holds)

    with head.visited():
        until(lambda: "Ray has room for 2 trials" in log.read_text())
        until(lambda: len(rounds_by_host(project)) == 2)
        # Only now, since the time that starting takes is unknown. The signal comes a minute before the limit.
        minutes = int(field("RunTime").split(":")[1])
        head.run("scontrol", "update", f"JobId={job}", f"TimeLimit={minutes + 2}")
        until(lambda: field("Restarts") == "1" and field("JobState") == "PENDING")
        assert sorted(project.statuses()) == ["interrupted", "interrupted", "pending"]
        reached = {row["trial_id"]: row["round"] for row in project.rows() if row["round"]}

        head.run("scontrol", "update", f"JobId={job}", "TimeLimit=60")
        for node in nodes:
            hurry(node)
        until(lambda: field("JobState") == "COMPLETED")
        records = records_of(project.experiment())
        assert {trial_id: int(records[trial_id].tags["monna.resumed_from"]) for trial_id in reached} == reached
        assert_as_if_undisturbed(project)
    wait_for(lambda: not any(re.search("ray|monna", node.commands()) for node in nodes))


def start_slurm(folder, hosts):
    (folder / "slurm.conf").write_text(CONFIGURATION)
    (folder / "munge.key").write_bytes(os.urandom(64))
    for host in hosts:
        host.environment["SLURM_CONF"] = str(folder / "slurm.conf")
        host.run("mkdir", "/run/munge")
        files = "--log-file=/run/munge/log", "--seed-file=/run/munge/seed", f"--key-file={folder / 'munge.key'}"
        host.run("munged", "--force", *files)
        daemon, port = ("slurmctld", 6817) if host is hosts[0] else ("slurmd", 6818)
        host.start(daemon, daemon, "-D")
        host.wait_for_port(port)
