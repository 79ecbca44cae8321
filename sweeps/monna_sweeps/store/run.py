"""Writing the one MLflow run of a trial."""

from __future__ import annotations

import itertools
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from monna import corrections
from monna_sweeps.errors import Superseded, gist
from monna_sweeps.store import queries, record, view
from monna_sweeps.store.artifacts import artifacts_at
from monna_sweeps.store.connection import Connection, Refused, RunDeleted, mlflow
from monna_sweeps.store.record import Record, furthest

# Shorter than Ray takes to give a node up, and than a lease lasts.
_SILENCE_SECONDS = 10.0
_LONGEST_VALUE = 5000
_BATCH = 800
ERROR_FILE = "error.txt"

T = TypeVar("T")


class Run:
    """One attempt at a trial: `begin`, then `log` and `flush` as it trains, then `finish` or `fail`."""

    def __init__(self, connection: Connection, stored: Record) -> None:
        self._connection, self._stored = connection, stored
        self._waiting: list[mlflow.entities.Metric] = []
        self._events, self._attempt = stored.events, uuid.uuid4().hex
        # Tags that wait for the next flush, which spares a request for each.
        self._notes: dict[str, str] = {}
        self._scores: dict[str, str] = {}
        self.id, self.reached = stored.run_id, stored.round
        self._is_guarded, self._heard_at = False, time.monotonic()
        self.files = artifacts_at(connection, stored.artifact_uri, self.id, self._call)

    @classmethod
    def open(cls, connection: Connection, experiment_id: str, trial_id: str, name: str, *, is_new: bool) -> Run:
        """Find the trial's run or create it. `is_new` promises that there is none, which saves a search."""
        return cls.tagged(connection, experiment_id, (record.TRIAL_ID, trial_id), name, is_new=is_new)

    @classmethod
    def tagged(
        cls, connection: Connection, experiment_id: str, tag: queries.Tag, name: str, *, is_new: bool = False
    ) -> Run:
        """Find the run that has the tag, or create it."""
        attempts = itertools.count()

        def find_or_create() -> Record:
            # A creation that seemed to fail may have succeeded.
            if next(attempts) or not is_new:
                found = queries.records(connection, experiment_id, tag=tag)
                if resumable := [stored for stored in found if not stored.tags.get(record.REPLACED)]:
                    return furthest(resumable)
            made = connection.client.create_run(experiment_id, tags=dict([tag]), run_name=name)
            return queries.as_records(connection, [made])[0]

        return cls(connection, connection.call(find_or_create))

    def begin(self, params: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        """Mark the run as running, and clear what an earlier attempt left."""
        if self._stored.state != "RUNNING":
            self._call(lambda: self._connection.client.update_run(self.id, status="RUNNING"))
        # A param cannot change, and a path among them does when the sweep's folder moves.
        new = {key: str(value) for key, value in params.items() if key not in self._stored.params}
        outdated = [record.ERROR, record.ENDING, record.REPLACED, view.ERROR, *filter(view.is_score, self._stored.tags)]
        cleared = {record.COPIED_FROM: "", **tags, **dict.fromkeys(outdated, ""), view.STATUS: "running"}
        if not (self._stored.round or cleared[record.COPIED_FROM]):
            cleared[record.REVISION] = str(corrections.REVISION)
        if self._stored.tags.get(record.ERROR) and self.files.has(ERROR_FILE):
            self.files.discard(ERROR_FILE)
        self._send(params=new, tags=self._stored.lacks(cleared | {record.ATTEMPT: self._attempt}))

    def guard(self) -> None:
        """After `begin`: stop writing once a later attempt has begun, as when this host was cut off for a while."""
        self._is_guarded = True

    def note_pace(self, seconds_a_round: float) -> None:
        self._notes[record.PACE] = f"{seconds_a_round:.3g}"

    def note_events(self, events: frozenset[str]) -> None:
        if not events <= self._events:
            self._events |= events
            self._notes[record.EVENTS] = " ".join(sorted(self._events))

    def tag(self, tags: Mapping[str, str]) -> None:
        self._send(tags=self._stored.lacks(tags))

    def log(self, round: int, metrics: Mapping[str, float]) -> None:
        """Queue the points of a round, but for those stored before an interruption."""
        now = int(time.time() * 1000)
        self._scores |= view.score_tags(metrics)
        for key, value in metrics.items():
            if key not in self._stored.latest or round > self._stored.latest[key].round:
                self._waiting.append(mlflow.entities.Metric(key, value, now, round))

    def flush(self, round: int, tags: Mapping[str, str] | None = None) -> None:
        """Send the queued points, and note the round as reached."""
        # A batch sent twice is stored once, as its timestamps are the same.
        while len(self._waiting) > _BATCH:
            self._send(metrics=self._waiting[:_BATCH], tags=self._notes)
            del self._waiting[:_BATCH]
        reached = dict.fromkeys([record.ROUND, view.ROUND], str(round))
        self._send(metrics=self._waiting, tags={**reached, **self._notes, **(tags or {})})
        self._waiting, self._notes = [], {}

    def finish(self, round: int, ending: str) -> None:
        status = "diverged" if ending == "diverged" else "finished"
        self.flush(round, {record.ENDING: ending, view.STATUS: status, **self._scores})
        self.end(status)

    def fail(self, error: str) -> None:
        self._send(tags={record.ERROR: _headed(error), view.ERROR: gist(error), view.STATUS: "failed"})
        self.files.write(ERROR_FILE, error.encode(errors="replace"))
        self.end("failed")

    def mark_interrupted(self) -> None:
        self.tag({view.STATUS: "interrupted"})
        self.end("interrupted")

    def show_icon(self, icon: str) -> None:
        if icon != self._stored.icon:
            self._call(lambda: self._connection.client.update_run(self.id, status=icon))

    def end(self, status: str) -> None:
        """`status` is one that `monna results` shows."""
        self._call(lambda: self._connection.client.set_terminated(self.id, record.ICONS[status]))

    def _send(
        self,
        tags: Mapping[str, str],
        metrics: Sequence[mlflow.entities.Metric] = (),
        params: Mapping[str, str] | None = None,
    ) -> None:
        if not (tags or metrics or params):
            return
        batch: dict[str, Any] = {
            "metrics": list(metrics),
            "params": [mlflow.entities.Param(key, _storable(value)) for key, value in (params or {}).items()],
            "tags": [mlflow.entities.RunTag(key, _storable(value)) for key, value in tags.items()],
        }
        self._call(lambda: self._connection.client.log_batch(self.id, synchronous=True, **batch))

    def _call(self, action: Callable[[], T]) -> T:
        """Every write goes through here, which notices that the run is no longer this attempt's to write."""

        def guarded() -> T:
            asked_at = time.monotonic()
            is_in_doubt = self._is_guarded and asked_at - self._heard_at > _SILENCE_SECONDS
            if is_in_doubt and self._as_stored().data.tags.get(record.ATTEMPT) != self._attempt:
                raise Superseded("Another worker has taken this trial over.")
            result = action()
            self._heard_at = asked_at
            return result

        try:
            return self._connection.call(guarded)
        except Refused:
            if self._connection.call(self._as_stored).info.lifecycle_stage == "deleted":
                raise RunDeleted("Its run was deleted while it ran. The next `monna run` starts it afresh.") from None
            raise

    def _as_stored(self) -> mlflow.entities.Run:
        return self._connection.client.get_run(self.id)


def _headed(error: str) -> str:
    """The error's gist, which MLflow's overview shows, and then as much of its end as a tag holds."""
    if "\n" not in error:
        return error
    head = f"{gist(error)}\n\n"
    return head + error[len(head) - _LONGEST_VALUE :]


def _storable(text: str) -> str:
    """PostgreSQL refuses a NUL, and every database half of a surrogate pair. A long text keeps its start."""
    return text.replace("\0", "\N{SYMBOL FOR NULL}").encode(errors="replace").decode()[:_LONGEST_VALUE]
