"""The variables and folders with which Ray's driver and the workers run."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, gettempdir

from monna_sweeps.errors import InputError
from monna_sweeps.launch import ray_internals
from monna_sweeps.launch.messages import LOGICAL_GPUS, Shared
from monna_sweeps.store.variables import own_variables

_DRIVER_DEFAULTS = {
    # Until a worker knows its share of the cores. NumPy would start a thread for each core in each worker.
    "OMP_NUM_THREADS": "1",
    # A component that loops over a set of strings then gives the same digits in every launch.
    "PYTHONHASHSEED": "0",
    # Arrow's allocator and glibc's would each reserve a gigabyte of addresses, which counts against `ulimit -v`.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_ARENA_MAX": "4",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Data too large for shared memory is slower from a file, which is no reason to refuse it.
    "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    # MLflow is the record. Tune's snapshots, which grow with the sweep, would never be read.
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
}
# The path of a socket is limited to 103 bytes on macOS and 107 on Linux, and Ray adds 68 to its folder's.
_LONGEST_FOLDER = 35

_FOR_MLFLOW = ("MLFLOW_TRACKING_", "MLFLOW_S3_", "MLFLOW_BOTO_", "MLFLOW_WORKSPACE", "REQUESTS_CA_BUNDLE")
_FOR_S3 = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL")
_CERTIFICATES = (
    "MLFLOW_TRACKING_SERVER_CERT_PATH",
    "MLFLOW_TRACKING_CLIENT_CERT_PATH",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
)


def scratch_folder() -> TemporaryDirectory[str]:
    """For the driver's and Ray's own files."""
    parent = gettempdir() if _has_room_for_sockets(Path(gettempdir(), "monna-12345678/t")) else "/tmp"
    return TemporaryDirectory(prefix="monna-", dir=parent, ignore_cleanup_errors=True)


def for_driver(scratch: Path, *, starts_ray: bool) -> dict[str, str]:
    """A Ray that it starts inherits these, and so stays on loopback."""
    variables = _DRIVER_DEFAULTS | ray_internals.USUAL_PRIORITY | _variables()
    variables["PYTHONPATH"] = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    if not starts_ray:
        return variables
    variables.pop("RAY_ADDRESS", None)
    variables["RAY_TMPDIR"] = str(_folder_for_ray(scratch))
    (scratch / ray_internals.BOOTSTRAP_FILE).write_text("{}")
    return variables | ray_internals.LOOPBACK_ONLY | {"HOME": str(scratch), "MONNA_REAL_HOME": str(Path.home())}


def for_workers(artifact_uri: str) -> dict[str, str]:
    """Those of the launcher's variables that travel to every node. AWS's keys do only if workers write to S3."""
    for_s3 = (*_FOR_S3, "AWS_CA_BUNDLE") if artifact_uri.startswith("s3:") else ()
    return {
        name: str(Path(value).absolute()) if name in _CERTIFICATES and value else value
        for name, value in _variables().items()
        if name.startswith((*_FOR_MLFLOW, *for_s3, "MONNA_GPU", LOGICAL_GPUS)) and name != "MLFLOW_TRACKING_URI"
    }


def certificates(variables: dict[str, str]) -> dict[str, bytes]:
    files = {name: Path(variables[name]) for name in _CERTIFICATES if name in variables}
    return {name: file.read_bytes() for name, file in files.items() if file.is_file()}


def adopt(shared: Shared) -> None:
    """In a worker: take on the launcher's variables and folder, and the user's own home."""
    os.environ.update(shared.environment)
    if home := os.environ.pop("MONNA_REAL_HOME", None):
        os.environ["HOME"] = home
    enter_folder(shared)
    for name, content in shared.certificates.items():
        if not os.access(os.environ[name], os.R_OK):
            # A file with no name, so that no kill leaves a private key behind.
            with TemporaryFile() as file:
                file.write(content)
                os.environ[name] = f"/dev/fd/{os.dup(file.fileno())}"


def enter_folder(shared: Shared) -> None:
    """So that a plug-in's relative paths mean what they meant to `plan`. Another machine may lack the folder."""
    with suppress(OSError):
        os.chdir(shared.folder)


def _variables() -> dict[str, str]:
    """The launcher's, with those that keep MLflow quiet. Tune imports MLflow too."""
    with own_variables():
        return dict(os.environ)


def _folder_for_ray(scratch: Path) -> Path:
    """The user's RAY_TMPDIR, through a link if its path is too long, or else `scratch`."""
    if not (wish := os.environ.get("RAY_TMPDIR")):
        return scratch
    folder = Path(wish).expanduser().absolute()
    try:
        (folder / "ray").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"RAY_TMPDIR is {wish}, where Ray cannot keep its files: {error.strerror}.") from None
    if _has_room_for_sockets(folder):
        return folder
    (link := scratch / "t").symlink_to(folder)
    return link


def _has_room_for_sockets(folder: Path) -> bool:
    return len(bytes(folder)) <= _LONGEST_FOLDER
