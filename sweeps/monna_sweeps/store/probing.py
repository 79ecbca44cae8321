"""Whether a store answers, found out without changing it."""

from __future__ import annotations

from monna_sweeps.store.artifacts import artifacts_at
from monna_sweeps.store.connection import FIRST_CONTACT_SECONDS
from monna_sweeps.store.database import open_for_reading
from monna_sweeps.store.location import Location


def artifact_uri(location: Location, name: str | None) -> str | None:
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
