"""The `monna` command. Each subcommand imports what it needs, so that help and Ctrl-C never wait for torch."""

from __future__ import annotations

import gc
import os
import shlex
import signal
import sys
from contextlib import suppress
from enum import StrEnum
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monna_sweeps.errors import InputError, Interrupted, ServiceError
from monna_sweeps.location import DEFAULT_FOLDER, Location
from monna_sweeps.progress import say

if TYPE_CHECKING:
    from monna_sweeps.results import Outcome
    from monna_sweeps.spec import Sweep

app = typer.Typer(
    help="Resumable sweeps for Byzantine-robust learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="The sweep file.")]
AnyFile = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A sweep file.")]
Store = Annotated[str | None, typer.Option(metavar="DIR", help=f"The embedded store.  [default: {DEFAULT_FOLDER}]")]
TrackingUri = Annotated[str | None, typer.Option(metavar="URI", help="An MLflow server.  [env: MLFLOW_TRACKING_URI]")]
DataDir = Annotated[Path | None, typer.Option(metavar="DIR", help="A torchvision root.  [env: MONNA_DATA]")]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="A Ray cluster, or auto.  [env: RAY_ADDRESS]")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in trial.rounds=600.")
]

_LONGEST_CLOSING_TABLE = 100


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


@app.command()
def init(file: File) -> None:
    """Write a commented starter sweep that runs offline."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as stream:
            stream.write((files("monna_sweeps") / "starter.yaml").read_bytes())
    except OSError as error:
        raise InputError(f"Cannot create {file}: {error.strerror}.") from None
    say(f"Wrote {file}. Run it with: monna run {shlex.quote(str(file))}")


@app.command()
def plan(
    file: File, store: Store = None, tracking_uri: TrackingUri = None, data_dir: DataDir = None, set: Overrides = None
) -> None:
    """List the trials, the cells skipped and what is done. Starts nothing."""
    from monna_sweeps import views

    sweep, outcomes = _read(file, set, Location.choose(store, tracking_uri))
    sweep.check(data_dir)
    sys.stdout.write(views.plan(sweep, outcomes, data_dir))


@app.command()
def run(
    file: File,
    store: Store = None,
    tracking_uri: TrackingUri = None,
    data_dir: DataDir = None,
    address: Address = None,
    set: Overrides = None,
) -> None:
    """Run what is unfinished. Running it again is how a sweep resumes."""
    from monna_sweeps import spec

    location = Location.choose(store, tracking_uri)
    sweep = spec.load(file, set or [])

    from monna_sweeps import launcher, views

    for line in views.skipped_summary(sweep):
        say(line)
    try:
        outcomes = launcher.complete(sweep, location, data_dir, address)
    except Interrupted as interrupted:
        say(str(interrupted))
        raise typer.Exit(interrupted.exit_code) from None
    if len(outcomes) <= _LONGEST_CLOSING_TABLE:
        print(views.results(outcomes), end="", flush=True)
    words = [str(file), *(["--store", store] if store else ["--tracking-uri", str(location)] if tracking_uri else [])]
    say(f"{views.tally(outcomes)}. Compare them with: monna ui {shlex.join(words + _renaming(set))}")
    if not all(outcome.is_done for outcome in outcomes):
        words += [word for assignment in set or [] for word in ("--set", assignment)]
        raise ServiceError(
            f"Some trials failed. The next run tries them again. See why: monna status {shlex.join(words)}"
        )


@app.command()
def status(
    file: File, store: Store = None, tracking_uri: TrackingUri = None, data_dir: DataDir = None, set: Overrides = None
) -> None:
    """Show the state and round of each trial, and the error of each failed one."""
    from monna_sweeps import views

    _, outcomes = _read(file, set, Location.choose(store, tracking_uri))
    sys.stdout.write(views.status(outcomes))


@app.command()
def results(
    file: File,
    format: Annotated[Format, typer.Option(help="csv and json have every setting and metric.")] = Format.table,
    history: Annotated[bool, typer.Option("--history", help="One row a trial, round and metric.")] = False,
    store: Store = None,
    tracking_uri: TrackingUri = None,
    data_dir: DataDir = None,
    set: Overrides = None,
) -> None:
    """Print one row a trial, or the whole curves."""
    from monna_sweeps import results, tables, views

    location = Location.choose(store, tracking_uri)
    sweep, outcomes = _read(file, set, location)
    if history:
        curves = results.histories(sweep, location, outcomes)
        rows = [{"trial_id": trial_id, **point._asdict()} for trial_id, points in curves.items() for point in points]
    else:
        rows = results.rows(outcomes)
    if format is Format.json:
        sys.stdout.write(tables.as_json(rows))
    elif format is Format.csv:
        sys.stdout.write(tables.as_csv(rows, list(rows[0]) if rows else ["trial_id", "round", "metric", "value"]))
    else:
        sys.stdout.write(tables.as_table(rows) if history else views.results(outcomes))


@app.command()
def report(
    file: File,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")],
    tune: Annotated[
        list[str] | None, typer.Option(metavar="AXIS", help="An axis to choose on validation, or none.  [default: lr]")
    ] = None,
    store: Store = None,
    tracking_uri: TrackingUri = None,
    data_dir: DataDir = None,
    set: Overrides = None,
) -> None:
    """Write tables and figures for a paper, and log them to MLflow."""
    from monna_sweeps import reporting, spec

    axes = [] if tune == ["none"] else tune or None
    written = reporting.write(spec.load(file, set or []), Location.choose(store, tracking_uri), out, axes)
    sys.stdout.write(written.summary)
    for warning in written.warnings:
        say(f"Warning: {warning}")
    say(f"Wrote {written.page}")


@app.command()
def ui(
    file: AnyFile = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="[default: 5000, or any that is free]")] = None,
    store: Store = None,
    tracking_uri: TrackingUri = None,
    set: Overrides = None,
) -> None:
    """Serve the MLflow UI on loopback, and print a link to each sweep's runs."""
    from monna_sweeps.store import Experiment
    from monna_sweeps.store.ui import serve

    location = Location.choose(store, tracking_uri)
    if location.is_missing:
        raise InputError(f"There is no store at {location}. Run a sweep first, or name its folder with --store.")
    experiments = Experiment.all(location)
    if file:
        from monna_sweeps import spec

        name = spec.load(file, set or []).name
        if (experiment := Experiment.find(location, name)) is None:
            raise InputError(f"The store at {location} has no runs of `{name}` yet.")
        experiments = [experiment]

    def print_links(server: str) -> None:
        print("\n".join(f"{each.link(server)}  {each.name}" for each in experiments) or server, flush=True)

    if location.is_http:
        print_links(str(location))
    elif location.folder is None:
        raise InputError(f"{location} is not a web address. Serve it with `mlflow server --backend-store-uri`.")
    else:
        _on_signals(_raise_exit)
        with serve(location.folder, port) as (address, server):
            print_links(address)
            say("Press Ctrl-C to stop.")
            server.wait()
        raise ServiceError("MLflow's server stopped.")


@app.command("list")
def list_components(file: AnyFile = None) -> None:
    """List every component with its options, defaults and bound; with FILE, its plug-ins' too."""
    from monna_sweeps import spec, views

    if file:
        spec.load(file)
    sys.stdout.write(views.catalogue())


def _read(file: Path, overrides: list[str] | None, location: Location) -> tuple[Sweep, list[Outcome]]:
    from monna_sweeps import results, spec

    sweep = spec.load(file, overrides or [])
    outcomes = results.read(sweep, location)
    if problem := results.lowered_rounds(outcomes):
        say(f"Warning: {problem}")
    return sweep, outcomes


def _renaming(overrides: list[str] | None) -> list[str]:
    return [word for assignment in overrides or [] if assignment.startswith("name=") for word in ("--set", assignment)]


def _on_signals(handler: signal._HANDLER) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _exit_at_once(number: int, frame: object) -> None:
    """Safe, since the store survives any kill. An exception raised inside torch's import would not be."""
    interrupted = Interrupted(number)
    with suppress(OSError):
        os.write(2, f"{interrupted}\n".encode())
    os._exit(interrupted.exit_code)


def _raise_exit(number: int, frame: object) -> None:
    raise SystemExit(128 + number)


def execute(arguments: list[str]) -> None:
    """Run one command. It ends by raising SystemExit."""
    try:
        app(arguments, prog_name="monna")
    except (InputError, ServiceError) as error:
        say(f"Error: {error}")
        sys.exit(error.exit_code)


def main() -> None:
    _on_signals(_exit_at_once)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing torch and MLflow makes a million lasting objects. Scanning them, then and at exit, takes seconds.
    gc.set_threshold(500_000)
    try:
        execute(sys.argv[1:])
    finally:
        gc.freeze()
