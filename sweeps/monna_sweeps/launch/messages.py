"""What the launcher, Ray's driver and the workers tell each other. Plain values, so the driver needs no torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from monna_sweeps.store.location import Location

if TYPE_CHECKING:
    import monna

STOP_SECONDS = 8.0
"""How long running trials get to save themselves."""

LOGICAL_GPUS = "MONNA_LOGICAL_GPUS"
"""Set to 1, it lets trials that hold a GPU which torch cannot use train on the CPU. It is for testing placement."""

LiveStatus = Literal["pending", "running", "finished", "diverged", "failed", "lost"]
"""`failed` is already on the run. `lost` is not: the trial's process died each time it was tried."""


@dataclass(frozen=True)
class Job:
    """One unfinished trial."""

    trial_id: str
    name: str
    packed: bytes = field(repr=False)
    tags: dict[str, str]
    data_key: str
    plugins: list[str]
    is_new: bool
    """Whether it certainly has no run yet."""
    covered: frozenset[str] = frozenset()
    """The digests of the user's code that counts in its id."""
    files: frozenset[tuple[str, str]] = frozenset()
    """The digest and name of each file or folder that it reads. They travel as data, under their digests."""

    @property
    def keys(self) -> set[str]:
        """Of all that it needs of an order's data."""
        return {self.data_key, *(digest for digest, _ in self.files)}

    def trial(self) -> monna.Trial:
        """Once the sweep's code is installed."""
        from monna import shipping

        return shipping.unpacked(self.packed)


@dataclass(frozen=True)
class Shared:
    """What all trials of a launch share. It stays in memory, as it may hold credentials."""

    location: Location
    experiment_id: str
    checkpoint: dict[str, Any]
    plugins: dict[str, bytes]
    environment: dict[str, str] = field(repr=False)
    parcel: bytes = field(default=b"", repr=False)
    """The user's code, as a pickled `monna.shipping.Parcel`."""
    folder: str = "."
    """Where the launcher was started."""
    certificates: dict[str, bytes] = field(default_factory=dict, repr=False)
    """The files that variables of `environment` name, for a node that lacks them."""

    @property
    def has_logical_gpus(self) -> bool:
        return self.environment.get(LOGICAL_GPUS) == "1"


@dataclass(frozen=True)
class Order:
    """All that Ray's driver needs."""

    jobs: list[Job]
    shared: Shared
    data: dict[str, dict[str, Any]]
    """By data key, the NumPy arrays of a `monna.Data`. By digest, the bytes of the files that an option names."""
    address: str | None
    cpus: float
    gpus: float | Literal["auto"]
    memory_bytes: int
    """Of the largest trial."""
    keeps_files_locally: bool
    is_whole: bool = True
    """If not, `More` may follow, and the driver waits for it until it is ended."""

    @property
    def data_bytes(self) -> int:
        return bytes_of(self.data)


def bytes_of(data: dict[str, dict[str, Any]]) -> int:
    return sum(getattr(array, "nbytes", 0) for arrays in data.values() for array in arrays.values())


@dataclass(frozen=True)
class HeadStart:
    """An order will follow, so Ray can start meanwhile."""

    data_bytes: int


@dataclass(frozen=True)
class More:
    """Further jobs, which a search has found that it needs."""

    jobs: list[Job]
    data: dict[str, dict[str, Any]]
    """Only what was not sent before."""


@dataclass(frozen=True)
class Room:
    slots: int
    """How many trials the cluster can run at once."""


@dataclass(frozen=True)
class Started:
    trial_id: str


@dataclass(frozen=True)
class Update:
    trial_id: str
    status: LiveStatus
    round: int = 0
    message: str = ""


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Checkup:
    """Asks the driver for a `Survey`, in place of an `Order`."""

    shared: Shared
    artifact_uri: str | None


@dataclass(frozen=True)
class NodeHealth:
    """Each problem is a phrase, or empty."""

    address: str
    cpus: float
    gpus: float
    versions: dict[str, str] = field(default_factory=dict)
    start_problem: str = ""
    gpu_problem: str = ""
    store_problem: str = ""


@dataclass(frozen=True)
class Survey:
    nodes: list[NodeHealth]
    startable: list[tuple[float, float, int]]
    """The CPUs, GPUs and number of the autoscaler's nodes, by their type."""
