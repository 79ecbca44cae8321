"""Writing the one MLflow run of a trial."""

from __future__ import annotations

import itertools
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from monna import corrections
from monna_sweeps.errors import Superseded, gist
from monna_sweeps.store import record, view
from monna_sweeps.store.artifacts import artifacts_at
from monna_sweeps.store.connection import Connection
from monna_sweeps.store.record import Record

_LONGEST_VALUE = 5000
_BATCH = 800
_ERROR_FILE = "error.txt"

_Logged = tuple[str, float, int, int]
"""A metric, its value, the time in ms and the round."""


class Run:
    def __init__(self, connection: Connection, stored: Record) -> None:
        self._connection, self._stored = connection, stored
        self._waiting: list[_Logged] = []
        self._events, self._attempt = stored.events, uuid.uuid4().hex
        # Tags that wait for the next flush, which spares a request for each.
        self._notes: dict[str, str] = {}
        self._scores: dict[str, str] = {}
        self.id, self.reached = stored.run_id, stored.round
        self.files = artifacts_at(connection, stored.artifact_uri)

    @classmethod
    def open(cls, connection: Connection, experiment_id: str, trial_id: str, name: str, *, is_new: bool) -> Run:
        """Find the trial's run or create it. `is_new` promises that there is none, which saves a search."""
        attempts, connection.after_silence = itertools.count(), lambda: None

        def find_or_create() -> Record:
            client = connection.client
            # A creation that seemed to fail may have succeeded.
            if next(attempts) or not is_new:
                found = client.search_runs([experiment_id], f"tags.`{record.TRIAL_ID}` = '{trial_id}'")
                if resumable := [Record.of(run) for run in found if not run.data.tags.get(record.REPLACED)]:
                    return furthest(resumable)
            return Record.of(client.create_run(experiment_id, tags={record.TRIAL_ID: trial_id}, run_name=name))

        return cls(connection, connection.call(find_or_create))

    def begin(self, params: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        if self._stored.state != "RUNNING":
            self._connection.call(lambda: self._connection.client.update_run(self.id, status="RUNNING"))
        # A param cannot change, and a path among them does when the sweep's folder moves.
        new = {key: str(value) for key, value in params.items() if key not in self._stored.params}
        outdated = [record.ERROR, record.ENDING, record.REPLACED, view.ERROR, *filter(view.is_score, self._stored.tags)]
        cleared = {record.COPIED_FROM: "", **tags, **dict.fromkeys(outdated, ""), view.STATUS: "running"}
        if not (self._stored.round or cleared[record.COPIED_FROM]):
            cleared[record.REVISION] = str(corrections.REVISION)
        if self._stored.tags.get(record.ERROR) and self.files.has(_ERROR_FILE):
            self.files.discard(_ERROR_FILE)
        self._send(params=new, tags=self._stored.lacks(cleared | {record.ATTEMPT: self._attempt}))

    def guard(self) -> None:
        """After `begin`: stop writing once a later attempt has begun, as when this host was cut off for a while."""

        def check() -> None:
            if self._connection.client.get_run(self.id).data.tags.get(record.ATTEMPT) != self._attempt:
                raise Superseded("Another worker has taken this trial over.")

        self._connection.after_silence = check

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
                self._waiting.append((key, value, now, round))

    def flush(self, round: int, tags: Mapping[str, str] | None = None) -> None:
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
        self._end(status)

    def fail(self, error: str) -> None:
        self._send(tags={record.ERROR: _headed(error), view.ERROR: gist(error), view.STATUS: "failed"})
        self.files.write(_ERROR_FILE, error.encode(errors="replace"))
        self._end("failed")

    def mark_interrupted(self) -> None:
        self.tag({view.STATUS: "interrupted"})
        self._end("interrupted")

    def show_icon(self, icon: str) -> None:
        if icon != self._stored.icon:
            self._connection.call(lambda: self._connection.client.update_run(self.id, status=icon))

    def _end(self, status: str) -> None:
        self._connection.call(lambda: self._connection.client.set_terminated(self.id, record.ICONS[status]))

    def _send(
        self, tags: Mapping[str, str], metrics: Sequence[_Logged] = (), params: Mapping[str, str] | None = None
    ) -> None:
        if not (tags or metrics or params):
            return
        from mlflow.entities import Metric, Param, RunTag

        batch: dict[str, Any] = {
            "metrics": [Metric(*point) for point in metrics],
            "params": [Param(key, _storable(value)) for key, value in (params or {}).items()],
            "tags": [RunTag(key, _storable(value)) for key, value in tags.items()],
        }
        self._connection.call(lambda: self._connection.client.log_batch(self.id, synchronous=True, **batch))


def furthest(records: list[Record]) -> Record:
    return max(records, key=lambda stored: (not stored.tags.get(record.REPLACED), stored.progress, stored.run_id))


def _headed(error: str) -> str:
    """As much of its end as a tag holds, under what it comes to, since MLflow's overview shows only the start."""
    if "\n" not in error:
        return error
    head = f"{gist(error)}\n\n"
    return head + error[len(head) - _LONGEST_VALUE :]


def _storable(text: str) -> str:
    """PostgreSQL refuses a NUL, and every database half of a surrogate pair. A long text keeps its start."""
    return text.replace("\0", "\N{SYMBOL FOR NULL}").encode(errors="replace").decode()[:_LONGEST_VALUE]
