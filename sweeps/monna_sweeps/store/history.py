"""Whole curves of many runs. MLflow's client would take one request for each run and metric."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from monna_sweeps.store import mlflow_tables
from monna_sweeps.store.connection import Connection
from monna_sweeps.store.mlflow_internals import MOST_POINTS, MOST_RUNS, Row, bulk_history
from monna_sweeps.store.mlflow_tables import Measurement
from monna_sweeps.store.record import Point, Record, restored

FEW_RUNS = 8
"""Read at once from an embedded store. More would take memory, and keep a running sweep from writing."""


def read(connection: Connection, experiment_id: str, records: list[Record]) -> dict[str, list[Point]]:
    """As release 0.1 called it."""
    return of_runs(connection, records)


def of_runs(connection: Connection, records: list[Record]) -> dict[str, list[Point]]:
    if file := connection.database:
        run_ids = [stored.run_id for stored in records]
        curves: dict[str, list[Point]] = {}
        for start in range(0, len(run_ids), FEW_RUNS):
            found = connection.call(partial(mlflow_tables.points_of_each, file, run_ids[start : start + FEW_RUNS]))
            curves |= {run_id: _once_each(measured) for run_id, measured in found.items()}
        return curves
    points: dict[str, list[Measurement]] = {stored.run_id: [] for stored in records}
    for run_id, step, metric, value in _ask(connection, records):
        points[run_id].append((step, metric, value))
    return {run_id: _once_each(points.pop(run_id)) for run_id in list(points)}


def _once_each(points: list[Measurement]) -> list[Point]:
    """The last request of a host that was cut off may arrive after its successor has logged the same rounds."""
    distinct = {point[:2]: point for point in sorted(points)}.values()
    return [Point(step, metric, restored(value)) for step, metric, value in distinct]


def _ask(connection: Connection, records: list[Record]) -> Iterator[Row]:
    runs = defaultdict(list)
    for stored in records:
        for metric in stored.latest:
            runs[metric].append(stored.run_id)
    batch = MOST_RUNS if connection.location.is_http else 1
    for metric, run_ids in runs.items():
        for start in range(0, len(run_ids), batch):
            yield from _curves(connection, metric, run_ids[start : start + batch])


def _curves(connection: Connection, metric: str, run_ids: list[str]) -> list[Row]:
    if len(run_ids) == 1:
        history = connection.call(lambda: connection.client.get_metric_history(run_ids[0], metric))
        return [(run_ids[0], point.step, metric, point.value) for point in history]
    rows = connection.call(partial(bulk_history, connection.location.uri, metric, run_ids))
    if len(rows) < MOST_POINTS:
        return rows
    # The answer may have been cut short.
    half = len(run_ids) // 2
    return _curves(connection, metric, run_ids[:half]) + _curves(connection, metric, run_ids[half:])
