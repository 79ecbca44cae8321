"""The installed Ray still behaves as `ray_internals` assumes. No cluster is started."""

import re
from pathlib import Path
from unittest import mock

import pytest
import ray
from ray._private import services
from ray._private.runtime_env.context import RuntimeEnvContext
from ray.exceptions import ActorDiedError, RayTaskError
from ray.train._internal.storage import StorageContext
from ray.tune.execution.class_cache import DEFAULT_ENV_VARS
from ray.tune.experiment import Trial
from ray.tune.utils.object_cache import _ObjectCache

from monna_sweeps.launch import ray_internals
from tests.sweeps.project import sources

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


def test_tune_can_be_made_to_keep_idle_actors():
    assert "self._actor_cache = _ObjectCache(" in (RAY / "tune/execution/tune_controller.py").read_text()
    controller = mock.Mock(_actor_cache=_ObjectCache())
    ray_internals.keep_idle_actors(controller, mock.Mock(placement_group_factory="one CPU"), 3)
    assert [controller._actor_cache.cache_object("one CPU", actor) for actor in "abcd"] == [True, True, True, False]
    assert list(controller._actor_cache.flush_cached_objects()) == []


@pytest.mark.parametrize("cause", [None, RayTaskError("setup", "Traceback\nImportError: no monna", ImportError())])
def test_a_trial_gives_its_error_and_whether_setup_raised_it(cause, tmp_path, monkeypatch):
    monkeypatch.setattr(StorageContext, "trial_driver_staging_path", str(tmp_path))
    trial = Trial("worker", stub=True, storage=StorageContext(tmp_path, "sweep"))
    death = ActorDiedError(cause)
    trial.handle_error(death)
    error = ray_internals.error_of(trial)
    assert error == str(death).strip()
    assert ray_internals.is_from_setup(error) == (cause is not None)


def test_a_node_still_starts_the_services_that_are_left_out():
    source = (RAY / "_private/node.py").read_text()
    assert [name for name in ray_internals.UNUSED_SERVICES if f"self.{name}(" not in source] == []


@pytest.mark.parametrize(
    ("context", "is_plain"),
    [
        ({}, True),
        ({"env_vars": DEFAULT_ENV_VARS}, True),
        ({"env_vars": {"PYTHONPATH": "elsewhere"}}, False),
        ({"py_executable": "another/python"}, False),
        ({"command_prefix": ["cd", "elsewhere", "&&"]}, False),
    ],
)
def test_only_a_worker_with_nothing_to_set_up_is_plain(context, is_plain):
    worker = ["default_worker.py", "--node-id=1"]
    setup = ["--language=PYTHON", f"--serialized-runtime-env-context={RuntimeEnvContext(**context).serialize()}"]
    found = ray_internals.plain_worker(worker + setup, ray_internals.TUNES_VARIABLES)
    assert found == (worker if is_plain else None)


@pytest.mark.parametrize("is_v2", [False, True])
def test_the_monitors_command_names_the_autoscalers_file(is_v2, tmp_path, monkeypatch):
    monkeypatch.setattr(services, "start_ray_process", lambda command, *others, **options: command)
    file = tmp_path / "cluster.yaml"
    command = services.start_monitor("127.0.0.1:6379", str(tmp_path), autoscaling_config=file, autoscaler_v2=is_v2)
    assert ray_internals.autoscaler_file(command, "127.0.0.1:6379") == file
    assert ray_internals.autoscaler_file(command, "127.0.0.1:6380") is None


@pytest.mark.parametrize(
    ("names", "reader"),
    [
        (ray_internals.LOOPBACK_ONLY, "_private/ray_constants.py"),
        (ray_internals.WORKER_SETTINGS, "core/src/ray/raylet/raylet"),
        ([ray_internals.BOOTSTRAP_FILE], "dashboard/modules/usage_stats/usage_stats_head.py"),
    ],
)
def test_ray_still_knows_the_undocumented_settings(names, reader):
    """It would ignore an unknown one silently. test_quickstart checks that a sweep does stay on loopback."""
    content = (RAY / reader).read_bytes()
    assert [name for name in names if name.encode() not in content] == []
