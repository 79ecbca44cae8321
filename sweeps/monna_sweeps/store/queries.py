"""Reading experiments, runs and curves from MLflow. Nothing here changes the store."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from monna_sweeps.store.artifacts import artifacts_at
from monna_sweeps.store.connection import FIRST_CONTACT_SECONDS, Connection, mlflow
from monna_sweeps.store.database import open_for_reading
from monna_sweeps.store.location import Location
from monna_sweeps.store.record import Point, Record

FOLDER_TAG = "monna.folder"
"""In an embedded store, the experiment's folder under `artifacts/`."""

Tag = tuple[str, str]
"""A tag's key, and a value that needs no quoting, such as a digest."""


def experiments(connection: Connection) -> list[mlflow.entities.Experiment]:
    """Those that are not deleted, the newest first."""

    def page(token: str | None) -> Any:
        return connection.client.search_experiments(order_by=["creation_time DESC"], page_token=token)

    return list(_all_pages(connection, page))


def records(connection: Connection, experiment_id: str, *, tag: Tag | None = None, status: str = "") -> list[Record]:
    """The experiment's runs that are not deleted, or those of them that have a tag or a status."""
    conditions = []
    if tag:
        conditions.append(f"tags.`{tag[0]}` = '{tag[1]}'")
    if status:
        conditions.append(f"attributes.status = '{status}'")

    def page(token: str | None) -> Any:
        # The oldest come first, so that a run that is created meanwhile does not shift the pages.
        condition = " and ".join(conditions)
        return connection.client.search_runs([experiment_id], condition, order_by=["start_time ASC"], page_token=token)

    return as_records(connection, list(_all_pages(connection, page)))


def as_records(connection: Connection, runs: list[mlflow.entities.Run]) -> list[Record]:
    """The records of runs of one experiment, each with the place where its files are now."""
    if runs and connection.location.folder:
        experiment = connection.call(lambda: connection.client.get_experiment(runs[0].info.experiment_id))
        if uri := uri_in_store(connection, experiment):
            return [Record.of(run, f"{uri}/{run.info.run_id}/artifacts") for run in runs]
    return [Record.of(run, run.info.artifact_uri) for run in runs]


def uri_in_store(connection: Connection, experiment: mlflow.entities.Experiment) -> str | None:
    """Where an embedded store has the experiment's files. MLflow remembers the first place, even after a move."""
    store, folder = connection.location.folder, experiment.tags.get(FOLDER_TAG)
    return (store / "artifacts" / folder).as_uri() if store and folder else None


def history(connection: Connection, run_id: str, metrics: Iterable[str]) -> list[Point]:
    """Every point of those metrics, in the order of rounds. It takes a request for each metric."""

    def curve(metric: str) -> list[Point]:
        return list(map(Point.of, connection.client.get_metric_history(run_id, metric)))

    points = [point for metric in metrics for point in connection.call(partial(curve, metric))]
    # The last request of a host that was cut off may arrive after its successor has logged the same rounds.
    return list({(point.round, point.metric): point for point in sorted(points)}.values())


def server_artifact_uri(location: Location, name: str | None) -> str | None:
    """Where a server keeps that experiment's files, or else those of its newest."""
    connection = open_for_reading(location)

    def find() -> str | None:
        own = connection.client.get_experiment_by_name(name) if name else None
        found = [own] if own else connection.client.search_experiments(max_results=1, order_by=["creation_time DESC"])
        return found[0].artifact_location if found else None

    return connection.call(find)


def probe(location: Location, artifact_uri: str) -> None:
    """Raises `ServiceError` unless the server, its database and its artifact store all answer."""
    connection = open_for_reading(location)
    connection.call(lambda: connection.client.search_experiments(max_results=1))
    connection.patience = FIRST_CONTACT_SECONDS
    artifacts_at(connection, artifact_uri).names("checkpoints")


def _all_pages(connection: Connection, page: Callable[[str | None], Any]) -> Iterator[Any]:
    token = None
    while True:
        found = connection.call(partial(page, token))
        yield from found
        if not (token := found.token):
            return
