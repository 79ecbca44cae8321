"""One run as it was read from the store, and the tags that monna keeps on a run."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mlflow.entities import Metric, Run

TRIAL_ID = "monna.trial_id"
ROUND = "monna.round"
ENDING = "monna.ending"
ATTEMPT = "monna.attempt"
ERROR = "monna.error"
REVISION = "monna.revision"
EVENTS = "monna.events"
CODE_ID = "monna.code_id"
REPLACED = "monna.replaced"
"""Why a run is never resumed again: it predates a correction, or its trial has another run."""
SWEEP_FILES = "monna.sweep_files"
SCRIPTED = "monna.scripted"
"""Whether it uses a component of a script or notebook, so that the sweep file alone never names it."""
PACE = "monna.seconds_a_round"
COPIED_FROM = "monna.copied_from"

ICONS = {
    "pending": "SCHEDULED",
    "running": "RUNNING",
    "interrupted": "KILLED",
    "failed": "FAILED",
    "diverged": "FAILED",
    "finished": "FINISHED",
}
"""The status in MLflow, which its UI draws as an icon, for each status in `monna results`."""


class Point(NamedTuple):
    round: int
    metric: str
    value: float

    @classmethod
    def of(cls, metric: Metric) -> Point:
        # A million points share the names of a few metrics.
        return cls(metric.step, sys.intern(metric.key), restored(metric.value))

    @property
    def is_final(self) -> bool:
        return self.metric.startswith("final_")


def restored(value: float) -> float:
    """MLflow stores an infinity as the largest float."""
    return math.copysign(math.inf, value) if abs(value) == sys.float_info.max else value


@dataclass(frozen=True)
class Record:
    run_id: str
    artifact_uri: str
    """Where its files are now."""
    state: str
    """How its latest attempt stands: RUNNING, FINISHED, FAILED or KILLED. One that diverged is FINISHED."""
    tags: dict[str, str]
    params: dict[str, str]
    latest: dict[str, Point]
    """The last point of each metric."""
    icon: str = ""
    """Its status in MLflow, which follows the file's `rounds`."""
    has_later_files: bool = False
    """Whether it is an earlier end of a run whose files are of a later one."""

    @classmethod
    def of(cls, run: Run, artifact_uri: str) -> Record:
        info, data = run.info, run.data
        # `data.metrics` has the values, but not their steps.
        latest = {metric.key: Point.of(metric) for metric in data.to_proto().metrics}
        return cls(
            info.run_id, artifact_uri, _state(info.status, data.tags), data.tags, data.params, latest, info.status
        )

    def lacks(self, tags: Mapping[str, str]) -> dict[str, str]:
        """The tags that would change it. An empty tag is as good as none."""
        return {key: value for key, value in tags.items() if self.tags.get(key, "") != value}

    def as_it_ended(self, round: int, points: list[Point]) -> Record | None:
        """The run as it was then, if it once ended at that round. `points` are its history."""
        ends = {point.round for point in points if point.is_final}
        if round not in ends:
            return None
        latest = {point.metric: point for point in points if point.round <= round}
        tags = self.tags | {ROUND: str(round), ENDING: "rounds"}
        return replace(self, state="FINISHED", tags=tags, latest=latest, has_later_files=max(ends) > round)

    @cached_property
    def round(self) -> int:
        """The furthest round that the store has heard of. The latest checkpoint may be older."""
        tagged = int(self.tags.get(ROUND, 0))
        # A finished trial that diverged may have later points, and a late request may have put its tag back.
        counted = [point for point in self.latest.values() if point.is_final or self.state != "FINISHED"]
        return max([tagged, *(point.round for point in counted)])

    @property
    def progress(self) -> tuple[int, bool]:
        return self.round, self.state == "FINISHED"

    @property
    def ending(self) -> str:
        """Why a FINISHED run ended: `rounds`, `diverged` or `time_limit`."""
        return self.tags.get(ENDING, "")

    @property
    def revision(self) -> int:
        """The revision of the simulator that trained its first round. Release 0.1 left none, which counts as 0."""
        return int(self.tags.get(REVISION, 0))

    @property
    def seconds_a_round(self) -> float:
        """The pace of its last attempt, evaluation included, or 0 if that is not known."""
        return float(self.tags.get(PACE, 0))

    @property
    def events(self) -> frozenset[str]:
        """Those of `Simulation.events` that any attempt saw."""
        return frozenset(self.tags.get(EVENTS, "").split())

    @property
    def error(self) -> str:
        return self.tags.get(ERROR, "") if self.state == "FAILED" else ""


def furthest(records: list[Record]) -> Record:
    """Of several runs of one trial, the one to go on with."""
    return max(records, key=lambda record: (not record.tags.get(REPLACED), record.progress, record.run_id))


def _state(icon: str, tags: Mapping[str, str]) -> str:
    """Undoes what a listing does to the status in MLflow for the sake of the icon."""
    ending, has_error = tags.get(ENDING), bool(tags.get(ERROR))
    if icon == "SCHEDULED" or (icon == "FAILED" and ending == "diverged" and not has_error):
        return "FINISHED"
    if icon == "FINISHED" and not ending:
        # It is listed as finished at a lower `rounds`, but its latest attempt did not finish.
        return "FAILED" if has_error else "KILLED"
    return icon
