"""Whole curves of many runs. MLflow's client would take one request for each run and metric."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request_safe

from monna_sweeps.store import embedded
from monna_sweeps.store.connection import Connection
from monna_sweeps.store.record import Point, Record, restored

# The endpoint of MLflow's own charts, and its limits.
_BULK = "/ajax-api/2.0/mlflow/metrics/get-history-bulk"
_MOST_RUNS = 100
_MOST_POINTS = 25_000

Row = tuple[str, int, str, float]


def read(connection: Connection, experiment_id: str, records: list[Record]) -> dict[str, list[Point]]:
    folder = connection.location.folder
    rows = connection.call(partial(embedded.histories, folder, experiment_id)) if folder else _ask(connection, records)
    points: dict[str, list[Point]] = {stored.run_id: [] for stored in records}
    for run_id, step, metric, value in rows:
        if run_id in points:
            points[run_id].append(Point(step, metric, restored(value)))
    return {run_id: sorted(found) for run_id, found in points.items()}


def _ask(connection: Connection, records: list[Record]) -> Iterator[Row]:
    runs = defaultdict(list)
    for stored in records:
        for metric in stored.latest:
            runs[metric].append(stored.run_id)
    batch = _MOST_RUNS if connection.location.is_http else 1
    for metric, run_ids in runs.items():
        for start in range(0, len(run_ids), batch):
            yield from _curves(connection, metric, run_ids[start : start + batch])


def _curves(connection: Connection, metric: str, run_ids: list[str]) -> list[Row]:
    if len(run_ids) == 1:
        history = connection.call(lambda: connection.client.get_metric_history(run_ids[0], metric))
        return [(run_ids[0], point.step, metric, point.value) for point in history]
    server, query = get_default_host_creds(connection.location.uri), {"run_id": run_ids, "metric_key": metric}
    points = connection.call(lambda: http_request_safe(server, _BULK, "GET", params=query).json())["metrics"]
    if len(points) < _MOST_POINTS:
        return [(point["run_id"], point["step"], metric, point["value"]) for point in points]
    # The server cuts a longer answer short without saying so.
    half = len(run_ids) // 2
    return _curves(connection, metric, run_ids[:half]) + _curves(connection, metric, run_ids[half:])
