"""`monna plan`: a sweep's trials, and estimates of the time, disk and memory that they need."""

from __future__ import annotations

import math
import os
import statistics
import textwrap
from pathlib import Path

from rich.filesize import decimal

import monna
from monna.data import dealing, loading
from monna.training import building
from monna_sweeps.commands import views
from monna_sweeps.reporting.analysis import graphs
from monna_sweeps.reporting.tables.rows import as_table
from monna_sweeps.search.bisection import ASSUMPTION
from monna_sweeps.search.standing import Standing
from monna_sweeps.spec import PlannedTrial, Sweep

# Fitted to `mlp` and `cnn` on one core of a server.
_START_SECONDS = 20
_TRIAL_SECONDS = 0.4
_ROUND_SECONDS = 1e-3
_SECONDS_A_PARAMETER = 3e-9
_SECONDS_AN_EXAMPLE = {"parameters": 2e-10, "activations": 7.5e-9}
# For each weight and token, fitted to DistilBERT with LoRA.
_SECONDS_TO_TRAIN, _SECONDS_TO_SCORE = 6e-11, 3e-11
# A batch is as long as its longest text, which is about this many times the mean.
_PADDED = 1.5
_CURVES, _BYTES_A_POINT = 10, 260


def overview(sweep: Sweep, standing: Standing, data_dir: Path | None) -> str:
    sweep = sweep.with_cells(standing.plan.cells)
    sweep.check(data_dir)
    lines = [views.states(standing.outcomes)]
    if skipped := [cell for cell in sweep.cells if cell.skipped]:
        lines += ["Skipped:", *(f"  {views.written(cell)}: {cell.skipped}" for cell in skipped), ""]
    if on_graphs := graphs.standings(sweep):
        lines += [as_table(on_graphs) + textwrap.fill(graphs.MEANING, 120), ""]
    lines += [f"Note: {note}" for note in sweep.notes(data_dir)]
    lines += [_counts(standing), *views.search_size(standing).splitlines()]
    if standing.breakdowns:
        lines.append(ASSUMPTION)
    with sweep.blamed():
        if not standing.is_complete:
            lines.append(_time(sweep, standing, data_dir))
        if sweep.trials:
            lines += _disk_and_memory(sweep, standing, data_dir)
    return "\n".join(lines) + "\n"


def _counts(standing: Standing) -> str:
    cells, least, most = standing.plan.cells, standing.least, standing.most
    done = sum(outcome.is_done for outcome in standing.outcomes)
    skipped, ruled_out = sum(bool(cell.skipped) for cell in cells), sum(cell.is_ruled_out for cell in cells)
    left_out = f"{skipped} are skipped, {ruled_out} are ruled out" if ruled_out else f"{skipped} are skipped"
    return (
        f"{standing.plan.name}: {_between(least, most)} trials, {done} done, "
        f"{_between(max(0, least - done), most - done)} to run. Of {len(cells)} cells, {left_out} "
        f"and {len(cells) - skipped - ruled_out - len(standing.outcomes)} repeat another's trial."
    )


def _time(sweep: Sweep, standing: Standing, data_dir: Path | None) -> str:
    """A guess for each round, scaled to the pace of the trials that have been timed."""
    seconds = sweep.ask(lambda trial: _seconds_a_round(trial, data_dir), sweep.trials)
    guesses = {planned.id: each for planned, each in zip(sweep.trials, seconds, strict=True)}
    timed = [
        (outcome.record.seconds_a_round, guesses[outcome.planned.id])
        for outcome in standing.outcomes
        if outcome.record and outcome.record.seconds_a_round
    ]
    if timed:
        scale = sum(measured for measured, _ in timed) / sum(guessed for _, guessed in timed)
        basis = f"by the pace of {len(timed)} finished trials"
    else:
        scale, basis = 1, "a rough guess from the model's size"
    waiting = [outcome for outcome in standing.outcomes if not outcome.is_done]
    # Trials that a search has yet to draw are like those that it has.
    left = [max(0, each.planned.rounds - each.round) * guesses[each.planned.id] for each in waiting]
    left = left or [planned.rounds * guesses[planned.id] for planned in sweep.trials]
    a_trial = _TRIAL_SECONDS + scale * statistics.fmean(left)
    done, at_once = len(standing.outcomes) - len(waiting), max(1, int((os.cpu_count() or 1) / sweep.resources.cpus))
    least, most = (
        _duration(_START_SECONDS + a_trial * max(0, count - done) / at_once)
        for count in (standing.least, standing.most)
    )
    return (
        f"Time: about {_between(least, most)} with {at_once} trials at a time, as this machine's cores allow; {basis}."
    )


def _seconds_a_round(trial: monna.Trial, data_dir: Path | None) -> float:
    """From the gradients that it takes. A costly rule or attack adds to that."""
    facts, options = loading.facts(trial.dataset, data_dir, trial), trial.protocol.options
    sizes, batch = building.sizes(trial.model, facts), trial.protocol().largest_batch(trial)
    nodes = options.get("clients_per_round") or options.get("buffer_size") or trial.n
    steps = options.get("local_steps") or options.get("local_epochs", 0) * facts.train_size / (trial.n * batch) or 1
    if facts.vocabulary:
        weights = building.outline(trial.model, facts).multiplied
        an_example = _SECONDS_TO_TRAIN * weights * min(facts.shape[0], _PADDED * facts.mean_length)
        scoring = _SECONDS_TO_SCORE * weights * facts.mean_length * _scored_a_round(trial, facts)
    else:
        an_example, scoring = sum(seconds * getattr(sizes, size) for size, seconds in _SECONDS_AN_EXAMPLE.items()), 0
    return _ROUND_SECONDS + nodes * steps * (_SECONDS_A_PARAMETER * sizes.parameters + batch * an_example) + scoring


def _scored_a_round(trial: monna.Trial, facts: monna.DataFacts) -> float:
    """How many examples, on average. Peers share the sets among them, but in the end each scores them whole."""
    passes = math.ceil(trial.rounds / trial.eval_every) + (0 if trial.protocol().has_server else trial.honest - 1)
    return (facts.test_size + dealing.held_out(facts.train_size, trial.validation)) * passes / trial.rounds


def _disk_and_memory(sweep: Sweep, standing: Standing, data_dir: Path | None) -> list[str]:
    footprints = sweep.ask(lambda trial: trial.footprint(data_dir), sweep.trials)
    sizes = [footprint.checkpoint_bytes for footprint in footprints]
    kept = sum(sizes) * standing.most // len(sizes) if sweep.checkpoint.keep == "last" else 0
    curves = _curve_bytes(sweep, data_dir) * standing.most // len(sizes)
    about = "about" if standing.least == standing.most else "at most"
    return [
        f"Disk: {about} {decimal(kept)} of checkpoints and {decimal(curves)} of curves in the end, "
        f"and up to {decimal(3 * max(sizes))} for each trial while it runs.",
        f"Memory: about {decimal(max(footprint.memory_bytes for footprint in footprints))} for the largest trial.",
    ]


def _curve_bytes(sweep: Sweep, data_dir: Path | None) -> int:
    """Of all trials, in the store's database. Metrics of a plug-in's own add to that."""
    by_class = [planned for planned in sweep.trials if planned.has_classes and planned.logs_classes]
    classes = sweep.ask(lambda trial: loading.facts(trial.dataset, data_dir, trial).classes, by_class)
    points = sum(_CURVES * _evaluations(planned) for planned in sweep.trials)
    points += sum(2 * count * _evaluations(planned) for planned, count in zip(by_class, classes, strict=True))
    return _BYTES_A_POINT * points


def _evaluations(planned: PlannedTrial) -> int:
    return math.ceil(planned.rounds / planned.eval_every)


def _between(least: object, most: object) -> str:
    return str(most) if least == most else f"{least} to {most}"


def _duration(seconds: float) -> str:
    if seconds > 2 * 3600:
        return f"{round(seconds / 3600)} h"
    if seconds > 120:
        return f"{round(seconds / 60)} min"
    return f"{round(seconds)} s"
