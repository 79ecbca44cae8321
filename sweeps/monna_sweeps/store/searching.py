"""Finding experiments and runs: in an embedded store's tables, or else through MLflow's client."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from monna_sweeps.store import mlflow_tables
from monna_sweeps.store.connection import Connection
from monna_sweeps.store.record import Record

if TYPE_CHECKING:
    from mlflow import entities

    AnyExperiment = entities.Experiment | mlflow_tables.StoredExperiment


def active_experiments(connection: Connection) -> list[AnyExperiment]:
    """The newest first."""
    if file := connection.database:
        return [each for each in mlflow_tables.experiments(file) if each.lifecycle_stage == "active"]
    ask = partial(connection.client.search_experiments, order_by=["creation_time DESC"])
    pages = [ask()]
    while pages[-1].token:
        pages.append(ask(page_token=pages[-1].token))
    return [experiment for page in pages for experiment in page]


def experiment_named(connection: Connection, name: str) -> AnyExperiment | None:
    """Even a deleted one."""
    if file := connection.database:
        return next((each for each in mlflow_tables.experiments(file) if each.name == name), None)
    return connection.client.get_experiment_by_name(name)


def search(
    connection: Connection, experiment_ids: list[str], status: str | None, tag: tuple[str, str] | None
) -> Iterator[tuple[str, Record]]:
    """Each with its experiment's id, the oldest first, so that a run created meanwhile does not shift the pages.

    `tag` is a key and a digest.
    """
    if file := connection.database:
        found = connection.call(partial(mlflow_tables.runs, file, experiment_ids, status, tag))
        yield from ((run.experiment_id, Record.of_tables(run)) for run in found)
        return
    conditions = [status and f"attributes.status = '{status}'", tag and f"tags.`{tag[0]}` = '{tag[1]}'"]
    condition, token = " and ".join(filter(None, conditions)), None
    ask = partial(connection.client.search_runs, experiment_ids, condition, order_by=["start_time ASC"])
    while True:
        page = connection.call(partial(ask, page_token=token))
        yield from ((run.info.experiment_id, Record.of(run)) for run in page)
        if not (token := page.token):
            return
