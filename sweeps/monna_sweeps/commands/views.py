"""What `plan`, `run`, `status`, `results` and `list` print for people."""

from __future__ import annotations

import json
import os
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from monna import GRAPH_SUITES, SUITES
from monna.config import choice, registry
from monna_sweeps.commands.estimate import Estimate, curve_bytes, time_left
from monna_sweeps.errors import InputError
from monna_sweeps.reporting.analysis import graphs
from monna_sweeps.reporting.analysis.backdoors import SUCCESS
from monna_sweeps.reporting.analysis.comparison import compare
from monna_sweeps.reporting.tables import formats, headline, searches
from monna_sweeps.reporting.tables.rows import as_table
from monna_sweeps.search.bisection import ASSUMPTION
from monna_sweeps.search.standing import Standing
from monna_sweeps.spec import Cell, Sweep
from monna_sweeps.spec.measure import Measure
from monna_sweeps.spec.naming import spelt
from monna_sweeps.store.outcomes import Outcome, tally

_LONGEST_CLOSING_TABLE = 100
_START_SECONDS = 20


def plan(sweep: Sweep, outcomes: list[Outcome], data_dir: Path | None, standing: Standing | None = None) -> str:
    skipped = [cell for cell in sweep.cells if cell.skipped]
    ruled_out = sum(cell.is_ruled_out for cell in sweep.cells)
    shared = len(sweep.cells) - len(skipped) - ruled_out - len(outcomes)
    done = sum(outcome.is_done for outcome in outcomes)
    lines = [as_table([_state(outcome) for outcome in outcomes])]
    if skipped:
        lines += ["Skipped:", *(f"  {_written(cell)}: {cell.skipped}" for cell in skipped), ""]
    if standings := graphs.standings(sweep):
        lines += [as_table(standings) + textwrap.fill(graphs.MEANING, 120), ""]
    lines += [f"Note: {note}" for note in sweep.notes(data_dir)]
    least, most = (standing.least, standing.most) if standing else (len(outcomes), len(outcomes))
    lines.append(
        f"{sweep.name}: {_between(least, most)} trials, {done} done, "
        f"{_between(max(0, least - done), most - done)} to run. Of {len(sweep.cells)} cells, {len(skipped)} are skipped"
        f"{f', {ruled_out} are ruled out' * bool(ruled_out)} and {shared} repeat another's trial."
    )
    if standing:
        lines += search_size(standing).splitlines() + [ASSUMPTION] * bool(standing.breakdowns)
        with sweep.blamed():
            lines += _time(time_left(standing, data_dir), sweep)
    if outcomes:
        with sweep.blamed():
            footprints = [outcome.planned.trial.footprint(data_dir) for outcome in outcomes]
        sizes = [footprint.checkpoint_bytes for footprint in footprints]
        kept = sum(sizes) * most // len(sizes) if sweep.checkpoint.keep == "last" else 0
        curves = sum(curve_bytes(each.planned.trial, data_dir) for each in outcomes) * most // len(outcomes)
        lines += [
            f"Disk: {'about' if least == most else 'at most'} {decimal(kept)} of checkpoints and {decimal(curves)} of "
            f"curves in the end, and up to {decimal(3 * max(sizes))} for each trial while it runs.",
            f"Memory: about {decimal(max(footprint.memory_bytes for footprint in footprints))} for the largest trial.",
        ]
    return "\n".join(lines) + "\n"


def search_size(standing: Standing) -> str:
    if not standing.sweep.search:
        return ""
    if all(outcome.is_done for outcome in standing.outcomes):
        return f"The search is complete, after {len(standing.outcomes)} trials.\n"
    return f"The search needs at least {standing.least} and at most {standing.most} trials, as their scores decide.\n"


def _between(least: object, most: object) -> str:
    return str(most) if least == most else f"{least} to {most}"


def _time(estimate: Estimate | None, sweep: Sweep) -> list[str]:
    if estimate is None:
        return []
    at_once = max(1, int((os.cpu_count() or 1) / sweep.resources.cpus))
    span = _between(*(_duration(_START_SECONDS + seconds / at_once) for seconds in (estimate.least, estimate.most)))
    basis = (
        f"by the pace of {estimate.timed} finished trials" if estimate.timed else "a rough guess from the model's size"
    )
    return [f"Time: about {span} with {at_once} trials at a time, as this machine's cores allow; {basis}."]


def _duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds > 2 * 3600 else (60, "min") if seconds > 120 else (1, "s")
    return f"{max(1, round(seconds / size))} {unit}"


def skipped_summary(sweep: Sweep) -> list[str]:
    cells = defaultdict(list)
    for cell in sweep.cells:
        if cell.skipped:
            cells[cell.skipped].append(cell)
    return [
        f"Skipped {_written(first)}{f' and {len(rest)} more' if rest else ''}: {reason}"
        for reason, (first, *rest) in cells.items()
    ]


def status(outcomes: list[Outcome]) -> str:
    errors = [
        f"{outcome.planned.name} ({outcome.planned.id}) failed:\n{textwrap.indent(outcome.error, '  ')}\n"
        for outcome in outcomes
        if outcome.status == "failed"
    ]
    return "\n".join([as_table([_state(outcome) for outcome in outcomes]), *errors, tally(outcomes)]) + "\n"


def results(outcomes: list[Outcome]) -> str:
    measures = dict.fromkeys(Measure.of(outcome.planned.trial) for outcome in outcomes)
    rows, headlines = [], [name for each in measures for name in (each.validation, each.final, each.worst_node)]
    if any(f"final_{SUCCESS}" in outcome.metrics for outcome in outcomes):
        headlines.append(f"final_{SUCCESS}")
    for outcome in outcomes:
        metrics = outcome.metrics
        row: dict[str, Any] = {"trial": outcome.planned.name, "status": outcome.status, "round": outcome.round}
        rows.append(row | {name: metrics.get(name) for name in headlines})
    return as_table(rows)


def closing_table(standing: Standing) -> str:
    """Method by attack, as in the report. Nothing if it would scroll out of sight, or the trials share no score."""
    try:
        comparison = compare(standing.sweep, standing.outcomes, None)
    except InputError:
        return ""
    table = headline.table(comparison)
    text = f"Final test {comparison.measure.word}:\n{formats.as_text(table)}" * (
        len(table.rows) <= _LONGEST_CLOSING_TABLE
    )
    if breakdown := searches.breakdown(comparison, standing.breakdowns):
        text += f"\n{formats.as_text(breakdown)}{ASSUMPTION}\n"
    return text


def catalogue() -> str:
    kinds: dict[str, list[str]] = defaultdict(list)
    for entry in registry.catalogue():
        lines = [f"  {entry.name}: {entry.summary}"]
        if options := choice.defaults(entry):
            lines.append("      options: " + ", ".join(f"{key}={_plain(value)}" for key, value in options.items()))
        if entry.bound:
            lines.append(f"      bound: {entry.bound}")
        if entry.file:
            lines.append(f"      from: {entry.file}")
        kinds[entry.kind] += lines
    for name, attacks in SUITES.items():
        further = ", ".join(map(spelt, GRAPH_SUITES[name][len(attacks) :]))
        kinds["attack suite"].append(f"  {name}: {', '.join(map(spelt, attacks))}; on a graph also {further}")
    return "\n".join("\n".join([kind, *lines, ""]) for kind, lines in kinds.items())


def _state(outcome: Outcome) -> dict[str, Any]:
    planned = outcome.planned
    rounds = f"{outcome.round}/{planned.trial.rounds}"
    return {"trial_id": planned.id, "status": outcome.status, "round": rounds, "trial": planned.name}


def _written(cell: Cell) -> str:
    words = [cell.method, *(f"{key}={_plain(value)}" for key, value in cell.values.items())]
    return " ".join(filter(None, words)) or "the only cell"


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False).replace('"', "")
