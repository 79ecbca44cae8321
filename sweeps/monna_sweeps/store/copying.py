"""Copying a trial's run into another experiment, of the same store or of another."""

from __future__ import annotations

from collections.abc import Iterable

from monna_sweeps.spec import PlannedTrial
from monna_sweeps.store import view
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.listing import labels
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
    for name in files.names():
        if name.partition("/")[0] not in skipped and (name.startswith("plugins/") or not stored.has_later_files):
            target.files.write(name, files.read(name))
    for point in points:
        if point.round <= stored.round:
            target.log(point.round, {point.metric: point.value})
    target.finish(stored.round, stored.ending)
