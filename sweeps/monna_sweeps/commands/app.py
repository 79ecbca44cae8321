"""The subcommands of `monna`.

To add one, write a function here with `@app.command()`; `status` is the shortest to copy from.

- Its docstring is its help, and its page in the reference. The first sentence is what `monna --help` lists.
- Its parameters are its arguments and options. Each needs a help text. The shared ones are in `options.py`.
- It imports what it needs inside, so that help and Ctrl-C never wait for a library.
- To read a sweep, it calls `_standing`, which needs neither torch nor the user's code once the sweep has run. To
  train or check trials, it calls `spec.load`.
- The `Standing` has an `Outcome` for each trial, with its status and metrics. `standing.plan.measure` names the score
  and says which end is better. Choose among trials by its `validation` metric, never by a test score.
- Results go to standard output, as a text from `views.py`, and remarks go through `say`.
- It raises `InputError` or `ServiceError`, and `execute` turns that into a message and an exit code.
"""

import gc
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    """Write a sweep file to start from.

    It is a commented starter that runs offline. With --from it is a study or an example that ships with monna, or
    `cluster` or `slurm`, and the plug-ins and data that it names are written beside it. No file is ever overwritten.
    For `cluster`, it says what you still have to fill in.
    """
    from monna_sweeps.commands import shipped

    message = f"Wrote {', '.join(map(str, shipped.write(file, source)))}."
    if source is None:
        message += f" Run it with: monna run {shlex.quote(str(file))}"
    say("\n".join([message, *shipped.lacking(file)]))


@app.command()
def plan(
    file: File, store: Store = None, tracking_uri: TrackingUri = None, data_dir: DataDir = None, set: Overrides = None
) -> None:
    """Check a sweep, and show what it would run.

    It lists the trials, what is done, the cells that are skipped and any graphs, and estimates time, disk and memory.
    The disk counts checkpoints and curves. The time is a rough guess until some trials have finished. Nothing starts.
    """
    with _lasting():
        from monna_sweeps import spec
        from monna_sweeps.commands import planning
        from monna_sweeps.search.standing import read_standing

        location = Location.choose(store, tracking_uri)
        sweep = spec.load(file, set or [])
        standing = read_standing(sweep, location)
    _warn_of(standing)
    sys.stdout.write(planning.overview(sweep, standing, data_dir))


@app.command()
def run(
    file: File,
    store: Store = None,
    tracking_uri: TrackingUri = None,
    data_dir: DataDir = None,
    address: Address = None,
    set: Overrides = None,
) -> None:
    """Train the trials that are unfinished.

    The same command starts a sweep, resumes it, and catches up with an edit of the file. Failed trials are tried again.
    It ends with the report's table of method by attack, if that has up to 100 rows.
    """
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
    say(f"{searched_tally(standing.plan, outcomes)}. Compare them with: {compare}")
    if not all(outcome.is_done for outcome in outcomes):
        raise ServiceError(f"Some trials failed. The next run tries them again. See why: monna status {words}")


@app.command()
def status(
    file: File, store: Store = None, tracking_uri: TrackingUri = None, data_dir: DataDir = None, set: Overrides = None
) -> None:
    """Show how far each trial has got.

    Each has its status and its round, and a failed one its traceback. Give the same --set as to `run`.
    """
    from monna_sweeps.commands import views

    sys.stdout.write(views.status(_standing(file, set, Location.choose(store, tracking_uri))))


@app.command()
def results(
    file: File,
    format: Annotated[
        Format, typer.Option(help="A table for people, or CSV or JSON with every column.")
    ] = Format.table,
    history: Annotated[
        bool, typer.Option("--history", help="Print the curves: a row for each trial, round and metric.")
    ] = False,
    store: Store = None,
    tracking_uri: TrackingUri = None,
    data_dir: DataDir = None,
    set: Overrides = None,
) -> None:
    """Print the results, one row for each trial.

    The table shows the final scores and any backdoor's success. CSV and JSON have every setting and metric, for pending
    trials too. Give the same --set as to `run`.
    """
    from monna_sweeps.commands import reading, views
    from monna_sweeps.reporting.tables.rows import json_pieces, table_lines, write_csv
    from monna_sweeps.store.record import Point

    location = Location.choose(store, tracking_uri)
    standing = _standing(file, set, location)
    if format is Format.json:
        sys.stdout.writelines(json_pieces(reading.points(standing, location) if history else reading.rows(standing)))
    elif format is Format.csv and (history or not standing.outcomes):
        write_csv(sys.stdout, reading.points(standing, location), ["trial_id", *Point._fields])
    elif format is Format.csv:
        rows = reading.rows(standing)
        write_csv(sys.stdout, rows, list(rows[0]))
    elif history:
        sys.stdout.writelines(table_lines(lambda: reading.points(standing, location)))
    else:
        sys.stdout.write(views.results(standing.outcomes))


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
    """Write tables and figures for a paper.

    The folder gets a page, report.html, each table as CSV, Markdown and LaTeX, and each figure as PNG and PDF. They are
    logged to MLflow too. Tuned values are chosen on validation data only. Several sweeps are set side by side.
    """
    from monna_sweeps.reporting.report import write
    from monna_sweeps.search.standing import look_up

    location, axes = Location.choose(store, tracking_uri), [] if tune == ["none"] else tune or None
    standings = [look_up(each, set or [], location, axes) for each in [file, *(further or [])]]
    written = write(standings, location, out, axes)
    sys.stdout.write(written.summary)
    for warning in written.warnings:
        say(f"Warning: {warning}")
    say(f"Wrote {written.page}")


@app.command()
def debug(
    file: File,
    trial: Annotated[str, typer.Argument(metavar="[TRIAL]", help="Its id, or enough words of its name.")] = "",
    device: Annotated[str, typer.Option(metavar="NAME", help="The device to train on: cpu or cuda.")] = "cpu",
    data_dir: DataDir = None,
    set: Overrides = None,
    store: Store = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Run one trial in this process, to debug it.

    Ray is not started and nothing is stored, so breakpoint() works and an error keeps its whole traceback. TRIAL is an
    id, four or more of its first letters, or enough words of a name, as in 'MoNNA f=3 seed=0'.
    """
    from monna_sweeps import spec
    from monna_sweeps.commands import debugging, reading

    sweep = spec.load(file, set or [])
    debugging.debug(sweep, reading.picked(sweep, Location.choose(store, tracking_uri), trial), device, data_dir)


@app.command()
def export(
    file: File,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write, which must be new or empty.")],
    store: Store = None,
    tracking_uri: TrackingUri = None,
    set: Overrides = None,
) -> None:
    """Write a folder from which a co-author can redo the tables.

    It has the sweep file, its plug-ins and data, results.csv, versions.txt, and a store with the finished runs but no
    checkpoints. It names no host, user or path of this machine, and appears whole or not at all.
    """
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
        typer.Argument(metavar="[TRIAL]...", help="Ids, or words of names. By default, those that FILE has dropped."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Remove them without asking.")] = False,
    store: Store = None,
    tracking_uri: TrackingUri = None,
    set: Overrides = None,
    everyones: Annotated[
        bool, typer.Option("--all", help="Also remove unused runs of other files, scripts and releases.")
    ] = False,
) -> None:
    """Remove runs from the store.

    They are those of the trials named, or else those that the file made and no longer uses. It shows them and asks
    first, since their checkpoints are deleted for good. While a search may still add trials, they must be named.
    """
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
    """Check this machine or a cluster.

    Its lines say whether the data is there, whether the store can be reached and written, and whether each node has
    usable GPUs and the same versions. With FILE it loads that sweep's data and plug-ins, and says how many trials fit
    at once. It trains and stores nothing, and exits with 1 if any line says PROBLEM.
    """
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
        str, typer.Argument(metavar="RULE", help="The rule, as in median, nnm+median or '{name: krum, neighbours: 4}'.")
    ],
    plugins: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="A file with your own components.")] = None,
    suite: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="quick_2 on digits, standard_2 on Fashion-MNIST, or the older quick_1 or standard_1."
        ),
    ] = "quick_2",
    setting: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run and rank only this setting, such as server or peers.")
    ] = None,
    clip_norm: Annotated[
        float | None, typer.Option(metavar="NORM", help="Have the nodes clip each gradient to this norm.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for its sweep file and store.")] = Path(
        "monna-audit"
    ),
    format: Annotated[Summary, typer.Option(help="Text for people, or JSON.")] = Summary.text,
    data_dir: DataDir = None,
    address: Address = None,
) -> None:
    """Test one rule against the standard attacks.

    It probes the rule, tunes it under a frozen sweep of attacks, and places it among the built-ins. The same command
    resumes an audit that was interrupted, and a whole audit reuses the trials of one with --setting.
    """
    from monna_sweeps.audit import auditing, frozen, leaderboard, summary
    from monna_sweeps.audit.entrant import Entrant

    chosen = frozen.named(suite) if setting is None else frozen.named(suite).narrowed(setting)
    try:
        (verdict,) = auditing.audit([Entrant.parse(rule, clip_norm)], chosen, out, plugins or [], data_dir, address)
    except Interrupted as interrupted:
        say(str(interrupted))
        raise typer.Exit(interrupted.exit_code) from None
    shown = summary.as_json if format is Summary.json else summary.as_text
    sys.stdout.write(shown(verdict, leaderboard.placing(verdict, leaderboard.entries(verdict.suite))))


@app.command()
def ui(
    file: AnyFile = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port.  [default: 5000, or any that is free]")
    ] = None,
    store: Store = None,
    tracking_uri: TrackingUri = None,
    set: Overrides = None,
) -> None:
    """Browse the runs in the MLflow UI.

    It serves the UI to this machine only, and prints a link to the runs of FILE, or to those of every sweep. For a
    tracking server it prints the links alone.
    """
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
    """List the components that a sweep can name.

    Each has its options with their defaults, and its bound on n and f. With FILE, its plug-ins' are listed too.
    """
    from monna_sweeps import spec
    from monna_sweeps.commands import views

    if file:
        spec.load(file)
    sys.stdout.write(views.catalogue())


def _standing(file: Path, overrides: list[str] | None, location: Location) -> "Standing":
    """The sweep's plan and the outcome of each trial, after a warning of all that makes those mean less."""
    from monna_sweeps.search.standing import look_up

    standing = look_up(file, overrides or [], location)
    _warn_of(standing)
    return standing


@contextmanager
def _lasting() -> Iterator[None]:
    """What is made in here is never searched for garbage. The libraries and a large grid are millions of objects."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _warn_of(standing: "Standing") -> None:
    from monna_sweeps.store.caveats import caveats
    from monna_sweeps.store.outcomes import lowered_rounds

    for warning in filter(None, [lowered_rounds(standing.outcomes), *caveats(standing.outcomes)]):
        say(f"Warning: {warning}")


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
