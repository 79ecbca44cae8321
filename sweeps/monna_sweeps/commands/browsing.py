"""`monna ui`: MLflow's UI, listing a sweep as `monna results` does, with the store left as it is."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from monna_sweeps import spec
from monna_sweeps.console import say
from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.search.standing import listing_of
from monna_sweeps.store.database import open_for_reading
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.ledger import Ledger
from monna_sweeps.store.listing import Listing
from monna_sweeps.store.location import DATABASE, Location
from monna_sweeps.store.ui.server import serve


@dataclass(frozen=True)
class Visit:
    """What the UI is to show."""

    experiments: list[Experiment]
    listing: Listing | None
    """The list that the file asks for, if the store has another, as after an edit of the file."""


def prepare(location: Location, file: Path | None, overrides: Sequence[str]) -> Visit:
    """Find the file's experiment or, without a file, all that sweeps have made."""
    if not (location.folder or location.is_http):
        raise InputError(f"{location} is not a web address. Serve it with `mlflow server --backend-store-uri`.")
    location.check_whole()
    if location.is_missing:
        raise InputError(f"There is no store at {location}. Run a sweep first, or name its folder with --store.")
    sweep = spec.load(file, overrides) if file else None
    experiments = [Experiment.require(location, sweep.name)] if sweep else Experiment.all(location)
    for experiment in experiments:
        _mark_interrupted(experiment)
    # A launch keeps the list itself.
    if sweep is None or experiments[0].lease.is_held():
        return Visit(experiments, None)
    listing = listing_of(sweep, Ledger(experiments[0], sweep))
    return Visit(experiments, None if listing.is_written_in(experiments[0]) else listing)


def point_to_server(visit: Visit, location: Location) -> None:
    _print_links(visit.experiments, str(location))
    if visit.listing:
        say("Warning: the server's list was not written for this file as it is now. `monna run` writes it anew.")


def serve_store(visit: Visit, folder: Path, port: int | None) -> None:
    """Serve an embedded store until a signal comes."""
    if visit.listing:
        port = _serve_a_copy(visit.experiments[0], visit.listing, port)
    with serve(open_for_reading(Location(folder)), port) as server:
        _print_links(visit.experiments, server.address)
        say("Press Ctrl-C to stop.")
        while True:
            server.check()
            time.sleep(1)


def _serve_a_copy(experiment: Experiment, listing: Listing, port: int | None) -> int:
    """Serve a copy with that list until the sweep is launched. Returns the port, at which the store then takes over."""
    with TemporaryDirectory(prefix="monna-") as scratch:
        copy = experiment.copied_to(Path(scratch, DATABASE))
        listing.write(copy)
        with serve(copy.connection, port) as server:
            _print_links([copy], server.address)
            say(
                "The store's list was not written for this file as it is now, so this is a copy that lists the file's "
                "results. Changes made in the UI will not last. Press Ctrl-C to stop."
            )
            while not experiment.lease.is_held():
                server.check()
                time.sleep(1)
    say("The sweep is running, so the store itself is served from now on.")
    return server.port


def _mark_interrupted(experiment: Experiment) -> None:
    """After a launcher was killed, MLflow would go on showing its runs as running."""
    # A store that is read-only, or whose sweep has just been launched, is shown as it is.
    with suppress(ServiceError):
        if not experiment.lease.is_held() and experiment.running():
            with experiment.lease.hold():
                experiment.mark_interrupted()


def _print_links(experiments: list[Experiment], server: str) -> None:
    print("\n".join(f"{each.link(server)}  {each.name}" for each in experiments) or server, flush=True)
    say("The menu at the top right has further views. To keep a view's columns on reload, press `Override saved view`.")
