"""The MLflow experiment of a sweep."""

from __future__ import annotations

import copy
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.store import embedded, history, migration, mlflow_internals, mlflow_tables, record, view
from monna_sweeps.store.artifacts import Artifacts, artifacts_at, is_local
from monna_sweeps.store.connection import Connection
from monna_sweeps.store.lease import FileLease, TagLease
from monna_sweeps.store.location import DATABASE, Location
from monna_sweeps.store.record import Point, Record
from monna_sweeps.store.run import Run, furthest
from monna_sweeps.store.searching import active_experiments, experiment_named, search

if TYPE_CHECKING:
    from monna_sweeps.store.searching import AnyExperiment

# Without this tag the UI opens in its mode for language models, which shows no runs.
_KIND = {mlflow_internals.KIND_TAG: mlflow_internals.MACHINE_LEARNING_KIND}
_PLAN = "monna.plan"


class Experiment:
    def __init__(self, connection: Connection, stored: AnyExperiment) -> None:
        if stored.lifecycle_stage == "deleted":
            uri = embedded.uri(folder / DATABASE) if (folder := connection.location.folder) else connection.location
            raise InputError(
                f"The experiment `{stored.name}` was deleted, but MLflow keeps its name. Give the sweep another "
                f"`name` to start afresh, or restore it:\n"
                f"  MLFLOW_TRACKING_URI='{uri}' mlflow experiments restore --experiment-id {stored.experiment_id}"
            )
        self.connection = connection
        self.id: str = stored.experiment_id
        self.name: str = stored.name
        self._tags = dict(stored.tags)
        self._subfolder = stored.tags.get(embedded.FOLDER_TAG)
        self.artifact_uri: str = stored.artifact_location
        self.keeps_files_locally = is_local(stored.artifact_location)
        """Whether a worker would write artifacts to its own disk."""
        folder = connection.location.folder
        self.lease = FileLease(connection, folder / f".{self.id}.lock") if folder else TagLease(connection, self.id)

    @classmethod
    def find(cls, location: Location, name: str) -> Experiment | None:
        """For reading: nothing is created."""
        location.check_whole()
        if location.is_missing:
            return None
        connection = _connect(location)
        stored = connection.call(partial(experiment_named, connection, name))
        return cls(connection, stored) if stored else None

    @classmethod
    def require(cls, location: Location, name: str) -> Experiment:
        if (experiment := cls.find(location, name)) is None:
            raise InputError(f"The store at {location} has no runs of `{name}`. Run the sweep, or name its store.")
        return experiment

    @classmethod
    def all(cls, location: Location) -> list[Experiment]:
        """Those that a sweep may have made, the newest first."""
        connection = _connect(location)
        found = connection.call(partial(active_experiments, connection))
        return [cls(connection, stored) for stored in found if _KIND.items() <= stored.tags.items()]

    @classmethod
    def open(cls, location: Location, name: str) -> Experiment:
        """For writing: creates the store and the experiment as needed."""
        connection = _connect(location, to_write=True)
        artifacts, tags = None, _KIND | view.saved_views()
        if location.folder:
            connection.call(partial(embedded.create, location.folder))
            connection.call(partial(migration.bring_up_to_date, location.folder))
            connection.call(partial(embedded.relocate, location.folder))
            subfolder = f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40].strip('-')}-{_digest(name)}".lstrip("-")
            artifacts, tags = (
                embedded.artifact_uri(location.folder, subfolder),
                tags | {embedded.FOLDER_TAG: subfolder},
            )

        def find_or_create() -> AnyExperiment:
            if stored := experiment_named(connection, name):
                return stored
            from mlflow.exceptions import MlflowException

            client = connection.client
            try:
                return client.get_experiment(client.create_experiment(name, artifacts, tags))
            except MlflowException:  # another launcher may have been quicker
                if stored := client.get_experiment_by_name(name):
                    return stored
                raise

        return cls(connection, connection.call(find_or_create))

    @property
    def is_copy(self) -> bool:
        """Whether it is read from a migrated copy of the store's database, so that a change would not last."""
        database = self.connection.database
        return database is not None and database.parent != self.connection.location.folder

    def copied_to(self, database: Path) -> Experiment:
        """The experiment in a copy of an embedded store's database. The runs' files stay where they are."""
        assert self.connection.database
        self.connection.call(partial(migration.copy_database, self.connection.database, database))
        twin = copy.copy(self)
        twin.connection, twin._tags = Connection(self.connection.location), dict(self._tags)
        twin.connection.database = database
        return twin

    def link(self, server: str) -> str:
        link = f"{server}/#/experiments/{self.id}/runs?{mlflow_internals.MACHINE_LEARNING_QUERY}"
        if view.TAG not in self._tags:
            return link
        return f"{link}&{mlflow_internals.VIEW_PARAMETER}={view.KEY}"

    def has_tags(self, tags: Mapping[str, str]) -> bool:
        return tags.items() <= self._tags.items()

    def tag(self, tags: Mapping[str, str]) -> None:
        def write(key: str, value: str) -> None:
            self.connection.call(lambda: self.connection.client.set_experiment_tag(self.id, key, value))

        for key, value in tags.items() - self._tags.items():
            write(key, value)
            self._tags[key] = value

    def records(self) -> dict[str, Record]:
        """By trial id. A deleted run counts as none."""
        by_trial = defaultdict(list)
        for stored in self.trial_runs():
            by_trial[stored.tags[record.TRIAL_ID]].append(stored)
        return {trial_id: furthest(records) for trial_id, records in by_trial.items()}

    def trial_runs(self, trial_id: str | None = None) -> list[Record]:
        """Of all trials, or of one."""
        found = self._own(tag=(record.TRIAL_ID, trial_id) if trial_id else None)
        return [stored for stored in found if stored.tags.get(record.TRIAL_ID)]

    def finished_in(self, experiment_ids: list[str], tag: str, digest: str) -> list[tuple[str, Record]]:
        """The finished runs with that tag in some experiments of this store, each with its experiment's id."""
        found = search(self.connection, experiment_ids, None, (tag, digest))
        return [(home, stored) for home, stored in found if stored.state == "FINISHED"]

    def remove(self, stored: Record) -> None:
        """The files go for good, and the run to MLflow's bin. Only the holder of the lease may call this."""
        # The files first, since a server refuses to touch those of a deleted run.
        files = self.files(stored)
        for name in files.all_names():
            files.delete(name)
        self.connection.call(lambda: self.connection.client.delete_run(stored.run_id))

    def mark_interrupted(self) -> None:
        """Only the holder of the lease may call this, while none of its trials runs."""
        for stored in self.running():
            Run(self.connection, stored).mark_interrupted()

    def running(self) -> list[Record]:
        return [stored for stored in self._own("RUNNING") if record.TRIAL_ID in stored.tags]

    def histories(self, records: Iterable[Record]) -> dict[str, list[Point]]:
        """Every stored point by run id, in the order of rounds."""
        return history.of_runs(self.connection, list(records))

    def files(self, stored: Record) -> Artifacts:
        """A store that has moved is read where it lies."""
        uri, folder = stored.artifact_uri, self.connection.location.folder
        if folder and self._subfolder:
            uri = embedded.artifact_uri(folder, f"{self._subfolder}/{stored.run_id}/artifacts")
        return artifacts_at(self.connection, uri)

    def artifact(self, stored: Record | None, name: str) -> Any:
        """One of a simulation's artifacts or records, or None if the run lacks it."""
        if stored is None or stored.has_later_files or not (files := self.files(stored)).has(f"{name}.json"):
            return None
        return json.loads(files.read(f"{name}.json"))

    def log_files(self, name: str, folder: Path) -> str:
        """Make a folder's files those of the run called `name`, which is no trial, and return its id."""
        database, tag = self.connection.database, (view.REPORT, _digest(name))

        def find_or_create() -> Record:
            if found := self._own(tag=tag):
                return found[-1]
            if not database:
                return Record.of(self.connection.client.create_run(self.id, tags=dict([tag]), run_name=name))
            mlflow_tables.create_run(database, self.id, name, tag)
            return self._own(tag=tag)[-1]

        if self.is_copy:
            raise ServiceError("The store is of an older MLflow, and stays so until `monna run` migrates it.")
        if store := self.connection.location.folder:
            self.connection.call(partial(embedded.relocate, store))
        run = Run(self.connection, self.connection.call(find_or_create))
        files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
        for path, file in files.items():
            run.files.write(path, file.read_bytes())
        for stale in set(run.files.all_names()) - files.keys():
            run.files.discard(stale)
        if database:
            self.connection.call(partial(mlflow_tables.finish_run, database, run.id))
        else:
            self.connection.call(lambda: self.connection.client.set_terminated(run.id))
        return run.id

    def write_plan(self, key: str, content: bytes) -> None:
        """Keep a sweep file's plan, whole or not at all. `key` is a digest that tells the file from others."""
        client, tag = self.connection.client, (_PLAN, key)

        def find_or_create() -> Record:
            if found := self._own(tag=tag):
                return found[-1]
            return Record.of(client.create_run(self.id, tags=dict([tag]), run_name="plan"))

        stored = self.connection.call(find_or_create)
        self.files(stored).write("plan.json", content)
        self.connection.call(lambda: client.set_terminated(stored.run_id))

    def read_plan(self, key: str) -> bytes | None:
        """What `write_plan` last kept under that key, if anything."""
        found = self._own(tag=(_PLAN, key))
        if found and (files := self.files(found[-1])).has("plan.json"):
            return files.read("plan.json")
        return None

    def _own(self, status: str | None = None, tag: tuple[str, str] | None = None) -> list[Record]:
        return [stored for _, stored in search(self.connection, [self.id], status, tag)]


def _connect(location: Location, *, to_write: bool = False) -> Connection:
    location.check_whole()
    connection = Connection(location)
    if location.folder:
        embedded.forget_connections(location.folder)
        if not to_write:
            connection.database = connection.call(partial(migration.readable, location.folder))
    return connection


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]
