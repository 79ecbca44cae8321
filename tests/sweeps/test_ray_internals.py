"""The installed Ray still behaves as `ray_internals` assumes. No cluster is started."""

import re
import subprocess
from pathlib import Path
from unittest import mock
from uuid import uuid4

import pytest
import ray
from ray._private import services
from ray.exceptions import ActorDiedError, RayTaskError
from ray.train._internal.storage import StorageContext
from ray.tune.experiment import Trial

from monna_sweeps.launch import ray_internals
from tests.sweeps.project import sources, wait_for

RAY = Path(ray.__file__).parent


def test_no_other_file_reaches_into_ray():
    private = re.compile(
        r"\bray(\.\w+)*\._|temporary_state|_actor_cache|error_file|run_metadata|autoscaling-config|RAY_[a-z]"
    )
    assert [name for name, text in sources().items() if private.search(text)] == ["launch/ray_internals.py"]


def test_a_trial_gives_its_actor():
    trial, actor = Trial("worker", stub=True), mock.Mock()
    assert ray_internals.actor_of(trial) is None
    trial.set_ray_actor(actor)
    assert ray_internals.actor_of(trial) is actor


@pytest.mark.parametrize("cause", [None, RayTaskError("setup", "Traceback\nImportError: no monna", ImportError())])
def test_a_trial_gives_its_error_and_whether_setup_raised_it(cause, tmp_path, monkeypatch):
    monkeypatch.setattr(StorageContext, "trial_driver_staging_path", str(tmp_path))
    trial = Trial("worker", stub=True, storage=StorageContext(tmp_path, "sweep"))
    death = ActorDiedError(cause)
    trial.handle_error(death)
    error = ray_internals.error_of(trial)
    assert error == str(death).strip()
    assert ray_internals.is_from_setup(error) == (cause is not None)


@pytest.mark.parametrize("is_v2", [False, True])
def test_the_monitors_command_names_the_autoscalers_file(is_v2, tmp_path, monkeypatch):
    monkeypatch.setattr(services, "start_ray_process", lambda command, *others, **options: command)
    file, address = tmp_path / "cluster.yaml", f"head-{uuid4().hex}:6379"
    command = services.start_monitor(address, str(tmp_path), autoscaling_config=file, autoscaler_v2=is_v2)
    # A stand-in with the monitor's arguments, which waits for its input to end.
    with subprocess.Popen(["sh", "-c", "read line", *command], stdin=subprocess.PIPE):
        assert wait_for(lambda: ray_internals.autoscaler_file(address)) == file
        assert ray_internals.autoscaler_file(f"another-{address}") is None


@pytest.mark.parametrize(
    ("names", "reader"),
    [
        (ray_internals.LOOPBACK_ONLY, "_private/ray_constants.py"),
        (ray_internals.USUAL_PRIORITY, "core/src/ray/raylet/raylet"),
        ([ray_internals.BOOTSTRAP_FILE], "dashboard/modules/usage_stats/usage_stats_head.py"),
    ],
)
def test_ray_still_knows_the_undocumented_settings(names, reader):
    """It would ignore an unknown one silently. test_quickstart checks that a sweep does stay on loopback."""
    content = (RAY / reader).read_bytes()
    assert [name for name in names if name.encode() not in content] == []
