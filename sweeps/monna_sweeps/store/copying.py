"""Copying a trial's run into another experiment, of the same store or of another."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from monna_sweeps.spec import PlannedTrial
from monna_sweeps.store import embedded, mlflow_tables, view
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.listing import labels
from monna_sweeps.store.location import DATABASE
from monna_sweeps.store.record import COPIED_FROM, REPLACED, SWEEP_FILES, TRIAL_ID, Point, Record
from monna_sweeps.store.run import Run

_OWN_TAGS = (view.METHOD, REPLACED, SWEEP_FILES)
"""They tell of a run's part in its own experiment."""


def copy_finished(
    source: Experiment,
    stored: Record,
    points: Iterable[Point],
    target: Run,
    planned: PlannedTrial,
    *,
    skipped: tuple[str, ...] = (),
) -> None:
    """With all files but those in the `skipped` folders. A copy that was cut short is completed by the next."""
    tags = {key: value for key, value in stored.tags.items() if not (key in _OWN_TAGS or key.startswith("mlflow."))}
    target.begin(stored.params, tags | labels(planned) | {TRIAL_ID: planned.id, COPIED_FROM: stored.run_id})
    files = source.files(stored)
    for name in files.all_names():
        if name.partition("/")[0] not in skipped and (name.startswith("plugins/") or not stored.has_later_files):
            target.files.write(name, files.read(name))
    for point in points:
        if point.round <= stored.round:
            target.log(point.round, {point.metric: point.value})
    target.finish(stored.round, stored.ending)


def leave_no_location(folder: Path) -> None:
    """Make a new embedded store forget where it lies. The next command that writes to it notes that again."""
    embedded.forget_connections(folder)
    mlflow_tables.move_artifacts(folder / DATABASE, embedded.FOLDER_TAG, lambda name: f"mlflow-artifacts:/{name}")
    # SQLite keeps what was overwritten, in the file's free space.
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        database.execute("VACUUM")
    (folder / embedded.CREATION_LOCK).unlink(missing_ok=True)
