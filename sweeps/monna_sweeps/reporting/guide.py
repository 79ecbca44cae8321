"""What a reader of a report needs to know of its methods, attacks, seeds and marks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from monna_sweeps.reporting.analysis.comparison import Comparison
from monna_sweeps.reporting.tables.table import Table, footnotes
from monna_sweeps.spec import Plan, PlannedTrial
from monna_sweeps.spec.keys import is_under
from monna_sweeps.spec.naming import spelt


@dataclass(frozen=True)
class Guide:
    """The words under "What is compared" on the page."""

    methods: dict[str, str]
    """What each method is, by its name in the tables."""
    attacks: dict[str, str]
    """What each attack is, by its name in the tables."""
    seeds: str
    marks: list[str]
    shared: dict[str, Any]
    """The settings that all trials share."""


def guide(plan: Plan, comparison: Comparison, tables: list[Table]) -> Guide:
    methods: dict[str, list[PlannedTrial]] = defaultdict(list)
    attacks: dict[str, list[PlannedTrial]] = defaultdict(list)
    for cell in plan.cells:
        if cell.trial:
            place = comparison.axes.place(cell)
            methods[place.method].append(cell.trial)
            if cell.trial.f:
                attacks[place.attack].append(cell.trial)
    shared = _common(plan.trials)
    entries = [entry for table in tables for row in table.rows for entry in row]
    marks = footnotes("".join(entry.marks for entry in entries))
    if any(entry.is_best for row in tables[0].rows for entry in row):
        marks.insert(0, "Bold: the best mean among the methods of a setting")
    return Guide(
        methods={name: _method(trials, shared) for name, trials in methods.items()},
        attacks={name: _attack(name, trials) for name, trials in attacks.items()},
        seeds=_seeds(sorted({planned.seed for planned in plan.trials})),
        marks=marks,
        shared=shared,
    )


def _common(trials: Iterable[PlannedTrial]) -> dict[str, Any]:
    first, *rest = (trial.settings for trial in trials)
    return {key: value for key, value in first.items() if value is not None and all(f.get(key) == value for f in rest)}


def _method(trials: list[PlannedTrial], shared: dict[str, Any]) -> str:
    """Describe a method by the settings that set it apart, and by its rule's summary."""
    common = _common(trials)
    own = {key: value for key, value in common.items() if key not in shared and not is_under(key, "attack", "seed")}
    if own.get("f_declared") == common.get("f"):
        own.pop("f_declared", None)
    named = {key: common[key] for key in ("protocol", "aggregator") if key in common}
    settings = ", ".join(f"{key} = {spelt(value)}" for key, value in (named | own).items())
    sentences = [f"{settings}."] if settings else []
    if "aggregator" in common:
        sentences.append(trials[0].rule_summary)
    return " ".join(sentences)


def _attack(name: str, trials: list[PlannedTrial]) -> str:
    """Explain one column of attacks. Methods may each have an attack of their own in it."""
    texts = {spelt(trial.components["attack"]): trial.attack_summary for trial in trials}
    return " ".join(text if spelling == name else f"{spelling}. {text}" for spelling, text in texts.items())


def _seeds(seeds: list[int]) -> str:
    meaning = "A seed decides the shards, the first model and the batches, and all methods get the same ones."
    if len(seeds) == 1:
        return f"Each number is of one seed, {seeds[0]}, so it has no deviation, and differences may be luck. {meaning}"
    listed = ", ".join(map(str, seeds)) if len(seeds) <= 10 else f"from {seeds[0]} to {seeds[-1]}"
    return f"Each number is the mean ± the sample standard deviation over {len(seeds)} seeds: {listed}. {meaning}"
