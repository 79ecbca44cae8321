"""The subcommands of `monna`. Each imports what it needs, so that help and Ctrl-C never wait for torch."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monna_sweeps.commands.options import (
    Address,
    AnyFile,
    DataDir,
    File,
    Format,
    Overrides,
    Store,
    Summary,
    TrackingUri,
)
from monna_sweeps.commands.signals import on_signals, raise_exit
from monna_sweeps.console import say
from monna_sweeps.errors import Interrupted, ServiceError
from monna_sweeps.store.location import Location

if TYPE_CHECKING:
    from monna_sweeps.search.standing import Standing

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"monna {version('monna-sweeps')}")
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    """Resumable sweeps for Byzantine-robust learning."""


@app.command()
def init(
    file: File,
    source: Annotated[
        str | None, typer.Option("--from", metavar="NAME", help="A shipped study or example, such as worst_case.")
    ] = None,
) -> None:
    """Write a commented starter sweep that runs offline, or a shipped one with its plug-ins."""
    from monna_sweeps.commands import shipped

    written = ", ".join(map(str, shipped.write(file, source)))
    say(f"Wrote {written}." + f" Run it with: monna run {shlex.quote(str(file))}" * (source is None))


@app.command()
def plan(
    file: File, store: Store = None, tracking_uri: TrackingUri = None, data_dir: DataDir = None, set: Overrides = None
) -> None:
    """List the trials, the cells skipped and what is done, and estimate the time. Starts nothing."""
    from monna_sweeps.commands import views

    standing = _read(file, set, Location.choose(store, tracking_uri))
    standing.sweep.check(data_dir)
    sys.stdout.write(views.plan(standing.sweep, standing.outcomes, data_dir, standing))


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
    from monna_sweeps.commands import views
    from monna_sweeps.launch import launcher
    from monna_sweeps.search.standing import searched_tally

    location = Location.choose(store, tracking_uri)
    sweep = spec.load(file, set or [])
    for line in views.skipped_summary(sweep):
        say(line)
    try:
        standing = launcher.train(sweep, location, data_dir, address)
    except Interrupted as interrupted:
        say(str(interrupted))
        raise typer.Exit(interrupted.exit_code) from None
    outcomes = standing.outcomes
    print(views.closing_table(standing), end="", flush=True)
    words = _naming_the_sweep(file, location, set or [], is_named=bool(store or tracking_uri))
    compare = f"monna ui {words}" if location.folder or location.is_http else f"monna report {words} --out report"
    say(f"{searched_tally(standing.sweep, outcomes)}. Compare them with: {compare}")
    if not all(outcome.is_done for outcome in outcomes):
        raise ServiceError(f"Some trials failed. The next run tries them again. See why: monna status {words}")


@app.command()
def status(
    file: File, store: Store = None, tracking_uri: TrackingUri = None, data_dir: DataDir = None, set: Overrides = None
) -> None:
    """Show the state and round of each trial, and the error of each failed one."""
    from monna_sweeps.commands import views

    standing = _read(file, set, Location.choose(store, tracking_uri))
    sys.stdout.write(views.status(standing.outcomes) + views.search_size(standing))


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
    from monna_sweeps.commands import reading, views
    from monna_sweeps.reporting.tables.rows import json_pieces, table_lines, write_csv
    from monna_sweeps.store.outcomes import each_history
    from monna_sweeps.store.record import Point

    location = Location.choose(store, tracking_uri)
    standing = _read(file, set, location)
    sweep, outcomes = standing.sweep, standing.outcomes
    trials = [] if history else reading.rows(sweep, outcomes)

    def rows() -> Iterator[dict[str, Any]]:
        yield from trials
        for trial, points in each_history(sweep, location, outcomes) if history else ():
            yield from ({"trial_id": trial, **point._asdict()} for point in points)

    if format is Format.json:
        sys.stdout.writelines(json_pieces(rows()))
    elif format is Format.csv:
        write_csv(sys.stdout, rows(), list(trials[0]) if trials else ["trial_id", *Point._fields])
    else:
        sys.stdout.writelines(table_lines(rows) if history else [views.results(outcomes)])


@app.command()
def report(
    file: File,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")],
    tune: Annotated[
        list[str] | None,
        typer.Option(metavar="AXIS", help="An axis to choose on validation, or none.  [default: search.tune, or lr]"),
    ] = None,
    store: Store = None,
    tracking_uri: TrackingUri = None,
    data_dir: DataDir = None,
    set: Overrides = None,
    further: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Further sweeps of the same store.")
    ] = None,
) -> None:
    """Write tables and figures for a paper, and log them to MLflow."""
    from monna_sweeps import spec
    from monna_sweeps.reporting.report import write

    axes = [] if tune == ["none"] else tune or None
    sweeps = (spec.load(each, set or []) for each in [file, *(further or [])])
    written = write(next(sweeps), Location.choose(store, tracking_uri), out, axes, sweeps)
    sys.stdout.write(written.summary)
    for warning in written.warnings:
        say(f"Warning: {warning}")
    say(f"Wrote {written.page}")


@app.command()
def debug(
    file: File,
    trial: Annotated[str, typer.Argument(metavar="TRIAL", help="Its id, or enough words of its name.")] = "",
    device: Annotated[str, typer.Option(metavar="NAME", help="cpu, or cuda.")] = "cpu",
    data_dir: DataDir = None,
    set: Overrides = None,
    store: Store = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Run one trial in this process, without Ray and storing nothing, so that breakpoint() works."""
    from monna_sweeps import spec
    from monna_sweeps.commands import debugging, reading

    sweep = spec.load(file, set or [])
    debugging.debug(sweep, reading.picked(sweep, Location.choose(store, tracking_uri), trial), device, data_dir)


@app.command()
def export(
    file: File,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    store: Store = None,
    tracking_uri: TrackingUri = None,
    set: Overrides = None,
) -> None:
    """Write what a co-author needs to redo the tables: the file, its plug-ins and data, versions and results."""
    from monna_sweeps.commands import exporting

    exported = exporting.export(file, set or [], Location.choose(store, tracking_uri), out)
    if exported.done < exported.trials:
        say(f"Warning: {exported.trials - exported.done} trials are not finished, and have no run in the export.")
    say(f"Wrote {out}, with the runs of {exported.done} trials.")


@app.command()
def forget(
    file: File,
    trials: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TRIAL]...", help="Ids or names. Default: those that FILE has dropped."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    store: Store = None,
    tracking_uri: TrackingUri = None,
    set: Overrides = None,
    everyones: Annotated[bool, typer.Option("--all", help="Also runs of other files and earlier releases.")] = False,
) -> None:
    """Remove the runs of some trials, or those that the file made and no longer uses, after showing them."""
    from monna_sweeps import spec
    from monna_sweeps.commands import forgetting

    def agrees(table: str) -> bool:
        print(table, end="", flush=True)
        return yes or typer.confirm("Remove these runs, and delete their checkpoints for good?", abort=True, err=True)

    sweep, location = spec.load(file, set or []), Location.choose(store, tracking_uri)
    forgotten = forgetting.forget(sweep, location, trials or [], agrees, everyones=everyones)
    say(f"Removed {forgotten.removed} runs." if forgotten.removed else "There is no such run to remove.")
    if forgotten.kept:
        say(
            f"Kept {forgotten.kept} runs that may still be needed: they are of another file with the `name` "
            f"{sweep.name}, of a script's components, or of an earlier release of monna. --all removes those too."
        )


@app.command()
def doctor(
    file: AnyFile = None,
    store: Store = None,
    tracking_uri: TrackingUri = None,
    data_dir: DataDir = None,
    address: Address = None,
    set: Overrides = None,
) -> None:
    """Check this machine or cluster: usable GPUs, equal versions, the store and, with FILE, its data and plug-ins."""
    from monna_sweeps import spec
    from monna_sweeps.launch.doctor import examine

    location, problems = Location.choose(store, tracking_uri), 0
    for finding in examine(spec.load(file, set or []) if file else None, location, data_dir, address):
        problems += finding.is_problem
        print(f"{'PROBLEM' if finding.is_problem else 'ok':7}  {finding.subject}: {finding.text}", flush=True)
    if problems:
        raise typer.Exit(1)


@app.command()
def audit(
    rule: Annotated[
        str, typer.Argument(metavar="RULE", help="As median, nnm+median or '{name: krum, neighbours: 4}'.")
    ],
    plugins: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="A file with your own components.")] = None,
    suite: Annotated[
        str, typer.Option(metavar="NAME", help="quick_1 on digits, or standard_1 on Fashion-MNIST.")
    ] = "quick_1",
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the sweep file and its store.")] = Path("monna-audit"),
    format: Summary = Summary.text,
    data_dir: DataDir = None,
    address: Address = None,
) -> None:
    """Probe a rule, run a frozen sweep of attacks on it, and place it among the built-ins. It resumes."""
    from monna_sweeps.audit import auditing, summary
    from monna_sweeps.audit.entrant import Entrant

    try:
        (verdict,) = auditing.audit([Entrant.parse(rule)], suite, out, plugins or [], data_dir, address)
    except Interrupted as interrupted:
        say(str(interrupted))
        raise typer.Exit(interrupted.exit_code) from None
    sys.stdout.write(summary.as_json(verdict) if format is Summary.json else summary.as_text(verdict))


@app.command()
def ui(
    file: AnyFile = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="[default: 5000, or any that is free]")] = None,
    store: Store = None,
    tracking_uri: TrackingUri = None,
    set: Overrides = None,
) -> None:
    """Serve the MLflow UI on loopback, and print a link to each sweep's runs."""
    from monna_sweeps.commands import browsing

    location = Location.choose(store, tracking_uri)
    visit = browsing.prepare(location, file, set or [])
    if location.folder:
        on_signals(raise_exit)
        browsing.serve_store(visit, location.folder, port)
    else:
        browsing.point_to_server(visit, location)


@app.command("list")
def list_components(file: AnyFile = None) -> None:
    """List every component with its options, defaults and bound; with FILE, its plug-ins' too."""
    from monna_sweeps import spec
    from monna_sweeps.commands import views

    if file:
        spec.load(file)
    sys.stdout.write(views.catalogue())


def _read(file: Path, overrides: list[str] | None, location: Location) -> Standing:
    from monna_sweeps import spec
    from monna_sweeps.search.standing import read_standing
    from monna_sweeps.store.caveats import caveats
    from monna_sweeps.store.outcomes import lowered_rounds

    standing = read_standing(spec.load(file, overrides or []), location)
    for warning in filter(None, [lowered_rounds(standing.outcomes), *caveats(standing.outcomes)]):
        say(f"Warning: {warning}")
    return standing


def _naming_the_sweep(file: Path, location: Location, overrides: list[str], *, is_named: bool) -> str:
    """The arguments with which another command finds the same trials in the same store."""
    words = [str(file)]
    if is_named and location.folder:
        words += ["--store", min(os.path.relpath(location.folder), str(location), key=len)]
    elif is_named:
        # A password is never printed, and the address alone would not do.
        words += ["--tracking-uri", "THE_SAME_URI" if location.has_secrets else str(location)]
    for assignment in overrides:
        words += ["--set", assignment]
    return shlex.join(words)
