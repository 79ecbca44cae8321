"""The store of cluster.yaml outlives its head. EC2 is moto's, in this process, and `sudo` only notes its commands."""

import os
import subprocess

import boto3
import pytest
from moto import mock_aws

from monna_sweeps.errors import ServiceError
from monna_sweeps.launch import store_volume

ZONE = "us-west-2a"


class Cloud:
    def __init__(self, folder):
        self.ec2, self.folder = boto3.client("ec2", region_name="us-west-2"), folder

    def new_head(self, zone=ZONE):
        launched = self.ec2.run_instances(
            ImageId="ami-12345678", MinCount=1, MaxCount=1, Placement={"AvailabilityZone": zone}
        )
        return launched["Instances"][0]["InstanceId"]

    def up(self, head, cluster="monna"):
        """Returns the programs that it ran on the volume's device."""
        (log := self.folder / "log").write_text("")
        store_volume.provide(self.folder / "store", 500, self.ec2, cluster, head)
        return [line for line in log.read_text().split() if line != "timeout"]

    def stores(self):
        """Each volume's holders, by its id."""
        volumes = self.ec2.describe_volumes(Filters=[{"Name": "size", "Values": ["500"]}])["Volumes"]
        return {each["VolumeId"]: [held["InstanceId"] for held in each["Attachments"]] for each in volumes}


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    (tmp_path / "sudo").write_text(f'#!/bin/sh\necho "$1" >> {tmp_path}/log\n[ "$1" != "$FAILING" ]\n')
    (tmp_path / "sudo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    with mock_aws():
        yield Cloud(tmp_path)


def test_the_first_head_makes_a_volume_and_formats_it_once(cloud):
    head = cloud.new_head()
    assert cloud.up(head) == ["mkfs.ext4", "mount"]
    assert cloud.up(head) == ["mount"]
    assert list(cloud.stores().values()) == [[head]]


@pytest.mark.parametrize("end", ["stop_instances", "terminate_instances"])
def test_a_new_head_gets_the_volume_as_it_is(cloud, end):
    cloud.up(old := cloud.new_head())
    (volume,) = cloud.stores()
    getattr(cloud.ec2, end)(InstanceIds=[old])
    assert cloud.up(new := cloud.new_head()) == ["mount"]
    assert cloud.stores() == {volume: [new]}


def test_a_start_that_failed_before_formatting_is_completed(cloud, monkeypatch):
    head = cloud.new_head()
    with monkeypatch.context() as patch, pytest.raises(subprocess.CalledProcessError):
        patch.setenv("FAILING", "mkfs.ext4")
        cloud.up(head)
    assert cloud.up(head) == ["mkfs.ext4", "mount"]


def test_a_head_that_still_runs_keeps_the_volume(cloud):
    cloud.up(old := cloud.new_head())
    with pytest.raises(ServiceError, match=f"in use by {old}"):
        cloud.up(cloud.new_head())
    assert list(cloud.stores().values()) == [[old]]


def test_a_head_in_another_zone_gets_no_empty_store_but_the_remedy(cloud):
    cloud.up(old := cloud.new_head())
    cloud.ec2.stop_instances(InstanceIds=[old])
    with pytest.raises(ServiceError, match=f"availability_zone: {ZONE}"):
        cloud.up(cloud.new_head("us-west-2b"))
    assert len(cloud.stores()) == 1


def test_another_cluster_has_a_volume_of_its_own(cloud):
    heads = [cloud.new_head(), cloud.new_head()]
    cloud.up(heads[0])
    cloud.up(heads[1], "other")
    assert sorted(cloud.stores().values()) == sorted([head] for head in heads)


def test_a_store_on_the_heads_own_disk_is_not_hidden(cloud):
    (cloud.folder / "store").mkdir()
    (cloud.folder / "store" / "mlflow.db").touch()
    with pytest.raises(ServiceError, match="would hide"):
        cloud.up(cloud.new_head())
