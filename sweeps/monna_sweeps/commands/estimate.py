"""How long the rest of a sweep may take."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from pathlib import Path

import monna
from monna.data import loading
from monna.training import building
from monna_sweeps.search.standing import Standing

# Fitted to `mlp` and `cnn` on one core of a server.
_TRIAL_SECONDS = 0.4
_ROUND_SECONDS = 1e-3
_SECONDS_A_PARAMETER = 3e-9
_SECONDS_AN_EXAMPLE = {"parameters": 2e-10, "activations": 7.5e-9}
_CURVES, _BYTES_A_POINT = 10, 260


@dataclass(frozen=True)
class Estimate:
    least: float
    most: float
    """Seconds, with one trial at a time."""
    timed: int
    """How many finished trials it is scaled to. With none it is a guess."""


def time_left(standing: Standing, data_dir: Path | None) -> Estimate | None:
    waiting = [outcome for outcome in standing.outcomes if not outcome.is_done]
    if not waiting:
        return None
    timed = [
        (outcome.record.seconds_a_round, _guess(outcome.planned.trial, data_dir))
        for outcome in standing.outcomes
        if outcome.record and outcome.record.seconds_a_round
    ]
    scale = sum(measured for measured, _ in timed) / sum(guessed for _, guessed in timed) if timed else 1
    a_trial = _TRIAL_SECONDS + scale * statistics.fmean(
        max(0, each.planned.trial.rounds - each.round) * _guess(each.planned.trial, data_dir) for each in waiting
    )
    done = len(standing.outcomes) - len(waiting)
    return Estimate(a_trial * max(0, standing.least - done), a_trial * max(0, standing.most - done), len(timed))


def curve_bytes(trial: monna.Trial, data_dir: Path | None) -> int:
    """In the store's database. Metrics of a plug-in's own add to that."""
    by_class = trial.has_classes and (trial.protocol().logs_classes or trial.attack.spec.poisons)
    metrics = _CURVES + (2 * loading.facts(trial.dataset, data_dir, trial).classes if by_class else 0)
    return _BYTES_A_POINT * metrics * math.ceil(trial.rounds / trial.eval_every)


def _guess(trial: monna.Trial, data_dir: Path | None) -> float:
    """The seconds of a round, from the gradients that it takes. A costly rule or attack adds to that."""
    facts, options = loading.facts(trial.dataset, data_dir, trial), trial.protocol.options
    sizes, batch = building.sizes(trial.model, facts), trial.protocol().largest_batch(trial)
    nodes = options.get("clients_per_round") or options.get("buffer_size") or trial.n
    steps = options.get("local_steps") or options.get("local_epochs", 0) * facts.train_size / (trial.n * batch) or 1
    an_example = sum(seconds * getattr(sizes, size) for size, seconds in _SECONDS_AN_EXAMPLE.items())
    return _ROUND_SECONDS + nodes * steps * (_SECONDS_A_PARAMETER * sizes.parameters + batch * an_example)
