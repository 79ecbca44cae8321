"""What a sweep covers: which cells it skipped or added, and whether its attacks are enough for a worst case."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import monna
from monna.config import registry
from monna.config.choice import Choice, choose
from monna.config.registry import Default
from monna.config.suites import GRAPH_SUITES, STANDARD, SUITES
from monna_sweeps.search.standing import Standing
from monna_sweeps.spec import Cell, Sweep
from monna_sweeps.spec.axes import Axes, described, tunable
from monna_sweeps.spec.naming import spelt

_ATTACK = Default(registry.attack, "")


def skipped(sweep: Sweep) -> list[tuple[str, str]]:
    """Which cells have no trial, by method and setting, and why."""
    axes = Axes(sweep, tunable(sweep, None))
    groups: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for cell in sweep.cells:
        if cell.skipped:
            groups[axes.place(cell).method, cell.skipped].append(cell)
    found = []
    for (method, reason), cells in groups.items():
        where = "; ".join(dict.fromkeys(described(axes.settings, axes.place(cell).setting) for cell in cells))
        count = f"{len(cells)} cells" if cells[1:] else "1 cell"
        found.append((f"{count} of {method} at {where}" if where else f"{count} of {method}", reason))
    return found


def widenings(standing: Standing) -> list[str]:
    """A sentence for each axis to which the search added values."""
    tuned, sentences = tunable(standing.listed, None), []
    axes = Axes(standing.sweep, tuned)
    for axis in filter(axes.is_numeric, tuned):
        listed = {(cell.method, cell.values.get(axis)) for cell in standing.listed.cells}
        added = defaultdict(set)
        for cell in standing.sweep.cells:
            if (cell.method, cell.values.get(axis)) not in listed:
                added[axes.place(cell).method].add(cell.values[axis])
        methods = defaultdict(list)
        for method, values in added.items():
            methods[", ".join(map(spelt, sorted(values)))].append(method)
        parts = [f"{values} for {' and '.join(names)}" for values, names in methods.items()]
        if parts:
            sentences.append(f"The search widened {axis} past the file's values: it also tried {'; '.join(parts)}.")
    return sentences


def lack_of_suite(sweep: Sweep) -> list[str]:
    trials = {planned.trial.attack: planned.trial for planned in sweep.trials if planned.trial.attackers}
    suite = (GRAPH_SUITES if any(planned.trial.topology for planned in sweep.trials) else SUITES)[STANDARD]
    lacking = [attack for attack in map(_built_in, suite) if not any(_has(each, attack) for each in trials.values())]
    if not (trials and lacking):
        return []
    return [
        f"The grid lacks {len(lacking)} of the {len(suite)} attacks of {STANDARD}, so these results may "
        f"be far better than the worst case. Add `{STANDARD}` to `grid.attack`."
    ]


def _has(trial: monna.Trial, attack: Choice | None) -> bool:
    """Also where the trial spells it another way that gives the same result."""
    if attack is None or attack.entry is not trial.attack.entry:
        return False
    options, equivalent = dict(trial.attack.options), attack.spec.equivalent
    return attack.options in (options, options | dict(equivalent(trial, **options) if equivalent else {}))


def _built_in(attack: str | dict[str, Any]) -> Choice | None:
    is_displaced = (attack if isinstance(attack, str) else attack["name"]) in registry.attack.displaced
    return None if is_displaced else choose(_ATTACK, attack, "attack")
