"""On the head of cluster.yaml: mount the EBS volume that holds the store, and that outlives every head.

Ray replaces the head whenever its `node_config` changes. The volume is found by a tag with the cluster's name.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import boto3
from ruamel.yaml import YAML

from monna_sweeps.console import say
from monna_sweeps.errors import ServiceError
from monna_sweeps.launch.ray_internals import BOOTSTRAP_FILE

_TAG = "monna-store"
_BLANK = "monna-blank"
"""Only a volume with this tag is ever formatted. One whose file system is damaged would look blank too."""
_INSTANCE_ID = Path("/var/lib/cloud/data/instance-id")
_DEVICES = Path("/dev/disk/by-id")


def provide(folder: Path, gib: int, ec2: Any, cluster: str, head_id: str) -> None:
    """It may be cut short at any point, and is harmless to repeat."""
    if folder.is_mount():
        return
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise ServiceError(f"{folder} has files, which the store's volume would hide. Move them away.")
    zone = _instance(ec2, head_id)["Placement"]["AvailabilityZone"]
    volume = _found(ec2, cluster) or _created(ec2, cluster, zone, gib)
    volume_id = volume["VolumeId"]
    if volume["AvailabilityZone"] != zone:
        raise ServiceError(
            f"The store's volume {volume_id} cannot be attached to a head in {zone}. In the cluster's file, put "
            f"`availability_zone: {volume['AvailabilityZone']}` under `provider`, and run `ray up` again."
        )
    _attach(ec2, volume, head_id)
    device = _DEVICES / f"nvme-Amazon_Elastic_Block_Store_{volume_id.replace('-', '')}"
    # The device appears some seconds after the request.
    _as_root("timeout", "120", "sh", "-c", 'until [ -e "$0" ]; do sleep 1; done', device)
    if any(tag["Key"] == _BLANK for tag in volume["Tags"]):
        _as_root("mkfs.ext4", "-q", "-F", "-E", f"root_owner={os.getuid()}:{os.getgid()}", device)
        ec2.delete_tags(Resources=[volume_id], Tags=[{"Key": _BLANK}])
    _as_root("mount", device, folder)
    # Only root may read it, so a copy of the whole store would fail. fsck makes it anew.
    with suppress(OSError):
        (folder / "lost+found").rmdir()
    say(f"The store is on the volume {volume_id}, at {folder}.")


def _instance(ec2: Any, instance_id: str) -> dict[str, Any]:
    return ec2.describe_instances(InstanceIds=[instance_id])["Reservations"][0]["Instances"][0]


def _found(ec2: Any, cluster: str) -> dict[str, Any] | None:
    volumes = ec2.describe_volumes(Filters=[{"Name": f"tag:{_TAG}", "Values": [cluster]}])["Volumes"]
    volumes = [volume for volume in volumes if volume["State"] not in ("deleting", "deleted")]
    if len(volumes) > 1:
        names = " and ".join(volume["VolumeId"] for volume in volumes)
        raise ServiceError(f"The volumes {names} all have the tag {_TAG}={cluster}. Leave it on the store's alone.")
    return volumes[0] if volumes else None


def _created(ec2: Any, cluster: str, zone: str, gib: int) -> dict[str, Any]:
    tags = {"Name": f"{cluster}-store", _TAG: cluster, _BLANK: "true"}
    tagging = {"ResourceType": "volume", "Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}
    return ec2.create_volume(AvailabilityZone=zone, Size=gib, VolumeType="gp3", TagSpecifications=[tagging])


def _attach(ec2: Any, volume: dict[str, Any], head_id: str) -> None:
    volume_id = volume["VolumeId"]
    holders = [each["InstanceId"] for each in volume.get("Attachments", []) if each["State"].startswith("attach")]
    if holders == [head_id]:
        return
    for holder in holders:
        _take_from(ec2, holder, volume_id)
    ec2.get_waiter("volume_available").wait(VolumeIds=[volume_id])
    ec2.attach_volume(VolumeId=volume_id, InstanceId=head_id, Device="/dev/sdf")


def _take_from(ec2: Any, holder: str, volume_id: str) -> None:
    """Ray has asked the earlier head to stop. Until it has stopped, it may still write."""
    state = _instance(ec2, holder)["State"]["Name"]
    if state in ("pending", "running"):
        raise ServiceError(f"The store's volume {volume_id} is in use by {holder}. Stop that instance first.")
    # One that is being terminated lets go by itself.
    if state in ("stopping", "stopped"):
        ec2.get_waiter("instance_stopped").wait(InstanceIds=[holder])
        ec2.detach_volume(VolumeId=volume_id, InstanceId=holder)


def _as_root(*command: str | Path) -> None:
    subprocess.run(["sudo", *command], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gib", type=int, required=True, help="the size of a new volume")
    options = parser.parse_args()
    cluster = YAML(typ="safe").load(Path.home() / BOOTSTRAP_FILE)
    ec2 = boto3.client("ec2", region_name=cluster["provider"]["region"])
    try:
        provide(options.folder, options.gib, ec2, cluster["cluster_name"], _INSTANCE_ID.read_text().strip())
    except ServiceError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
