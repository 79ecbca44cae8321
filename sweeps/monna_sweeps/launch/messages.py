"""What the launcher and Ray's driver tell each other. These are plain values, so that the driver needs no torch.

The launcher sends what is `Shared`, and the driver describes the `Cluster`. The launcher answers with an `Allocation`.
From then on it sends a `Job` for each trial, and gets `Update`s back.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from monna_sweeps.store.location import Location

STOP_SECONDS = 8.0
"""How long running trials get to save themselves."""

LOGICAL_GPUS = "MONNA_LOGICAL_GPUS"
"""Set to 1, it lets trials that hold a GPU which torch cannot use train on the CPU. It is for testing placement."""

LiveStatus = Literal["pending", "started", "running", "finished", "diverged", "failed", "lost", "crowded"]
"""`failed` is already on the run. `lost` is not: the trial's process died each time it was tried.

`crowded` means that its GPU had no room for it. Ray's driver then tries it again, and tells the launcher `pending`.
"""


@dataclass(frozen=True)
class Shared:
    """What all trials of a launch share. It stays in memory, as it may hold credentials."""

    location: Location
    artifact_uri: str
    experiment_id: str = ""
    checkpoint: dict[str, Any] = field(default_factory=dict)
    plugins: dict[str, bytes] = field(default_factory=dict, repr=False)
    parcel: bytes = field(default=b"", repr=False)
    """The user's code, as a pickled `monna.shipping.Parcel`."""
    folder: str = "."
    """Where the launcher was started."""
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    certificates: dict[str, bytes] = field(default_factory=dict, repr=False)
    """The files that variables of `environment` name, for a node that lacks them."""

    @property
    def has_logical_gpus(self) -> bool:
        return self.environment.get(LOGICAL_GPUS) == "1"


@dataclass(frozen=True)
class Node:
    """A machine. What follows its address is known once it has been examined; each problem is a phrase, or empty."""

    cpus: float
    gpus: float
    address: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    start_problem: str = ""
    gpu_problem: str = ""
    store_problem: str = ""
    has_exclusive_gpu: bool = False
    """Whether a GPU of it admits only one process at a time."""


@dataclass(frozen=True)
class Cluster:
    present: list[Node]
    startable: list[Node] = field(default_factory=list)
    """The nodes that the autoscaler may add."""

    @property
    def is_one_machine(self) -> bool:
        return len(self.present) == 1 and not self.startable


@dataclass(frozen=True)
class Allocation:
    """What each trial is given."""

    cpus: float
    gpus: float
    slots: int
    """How many trials run at once on the nodes that are up."""
    most_slots: int
    """The same once the autoscaler has started all that it may."""
    warning: str = ""


@dataclass(frozen=True)
class Job:
    """One unfinished trial."""

    trial_id: str
    name: str
    packed: bytes = field(repr=False)
    """The trial, for `monna.shipping.unpacked`."""
    tags: dict[str, str]
    data_key: str
    plugins: list[str]
    is_new: bool
    """Whether it certainly has no run yet."""
    covered: frozenset[str] = frozenset()
    """The digests of the user's code that counts in its id."""
    files: frozenset[tuple[str, str]] = frozenset()
    """The digest and name of each file or folder that it reads. They travel as data, under their digests."""
    arrays: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    """The NumPy arrays under each of its `keys` that no earlier job has brought."""
    gpus: float = 0
    """Its share of a GPU, which Ray's driver fills in."""

    @property
    def larger_share(self) -> float | None:
        """The share at which half as many trials fit on its GPU. None if it has no GPU, or has one to itself."""
        half = trials_on_a_gpu(self.gpus) // 2 if self.gpus else 0
        return 1 / half if half else None

    @property
    def keys(self) -> set[str]:
        """Of its data set and its files."""
        return {self.data_key, *(digest for digest, _ in self.files)}


@dataclass(frozen=True)
class Update:
    """News of one trial."""

    trial_id: str
    status: LiveStatus
    round: int = 0
    message: str = ""
    printed: str = ""
    """What the user's code has printed since the last update."""

    @property
    def has_ended(self) -> bool:
        return self.status not in ("pending", "started", "running")


def trials_on_a_gpu(share: float) -> int:
    return math.floor(1 / share + 1e-9)
