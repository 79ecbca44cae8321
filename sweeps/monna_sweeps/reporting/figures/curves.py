"""Learning curves: which there are, and how they fall into panels and figures."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from monna_sweeps.reporting.analysis.backdoors import SUCCESS, backdoored
from monna_sweeps.reporting.analysis.bands import ROUND, Band, band
from monna_sweeps.reporting.analysis.comparison import Comparison, Histories, Row
from monna_sweeps.reporting.analysis.scores import Seeds, source_class
from monna_sweeps.reporting.figures.drawing import REFERENCE, looks
from monna_sweeps.spec.axes import described

DISTANCE = "distance_to_optimum"
_MOST_SETTINGS_AS_LINES = 7
_PANELS_A_FIGURE = 12


@dataclass(frozen=True)
class Curves:
    """One metric against another, for each row and attack that has both."""

    x: str
    y: str
    y_label: str
    attacks: list[str]
    bands: list[tuple[Row, str, Band]]
    is_share: bool = True
    """Whether it is drawn in percent."""


@dataclass(frozen=True)
class Panel:
    title: str
    bands: dict[str, Band]
    absent: list[str]
    """What has no curve because it is missing, failed, skipped or diverged at once."""
    bounds: dict[str | None, int] = field(default_factory=dict)
    """The largest x that theory covers for each line, and under None for any rule."""


@dataclass(frozen=True)
class Chart:
    title: str
    panels: list[Panel]


def curves(comparison: Comparison, histories: Histories) -> list[Curves]:
    def of(x: str, y: str, y_label: str, attacks: list[str], is_share: bool = True) -> Curves:
        found = ((row, each, band(row.attacks[each], histories, x, y)) for row in comparison.rows for each in attacks)
        drawn = [(row, attack, curve) for row, attack, curve in found if curve and (is_share or curve.seeds.any())]
        return Curves(x, y, y_label, attacks, drawn, is_share)

    attacks, measure = comparison.attacks, comparison.measure
    title = f"Test {measure.word}"
    kinds = [of(x, measure.curve, title, attacks, measure.is_share) for x in (ROUND, *comparison.costs())]
    if f"final_{DISTANCE}" in comparison.further_scores():
        kinds.append(of(ROUND, DISTANCE, "Distance to the optimum", attacks, is_share=False))
    kinds.append(of(ROUND, SUCCESS, "Backdoor success", backdoored(comparison)))
    if comparison.has_weights:
        kinds.append(of(ROUND, "byzantine_weight", "Attackers' weight", attacks))
    sources = {attack: set(map(source_class, comparison.under(attack).done)) - {None} for attack in attacks}
    for source in sorted({label for labels in sources.values() for label in labels if label is not None}):
        aimed = [attack for attack in attacks if source in sources[attack]]
        kinds.append(of(ROUND, f"test_recall_{source}", f"Recall of class {source}", aimed))
    kinds.append(of(ROUND, "test_source_as_target", "Source predicted as target", [a for a in attacks if sources[a]]))
    kinds += [of(ROUND, metric, metric, attacks, is_share=False) for metric in comparison.own_metrics()]
    return [kind for kind in kinds if kind.bands]


def points(comparison: Comparison, kinds: list[Curves]) -> Iterator[list[Any]]:
    """Every point of every band, under a header."""
    yield [*comparison.axes.settings, "method", "attack", "metric", "against", "x", "mean", "sd", "seeds"]
    for kind in kinds:
        for row, attack, curve in kind.bands:
            columns = (column.tolist() for column in (curve.x, curve.mean, curve.deviation, curve.seeds))
            for x, mean, deviation, seeds in zip(*columns, strict=True):
                numbers = [x, mean if seeds else None, None if math.isnan(deviation) else deviation, seeds]
                yield [*row.setting, row.method, attack, kind.y, kind.x, *numbers]


def line_looks(comparison: Comparison) -> dict[str, dict[str, Any]]:
    """One look for each line, whichever figure it is in. A lone baseline that no one attacks is grey."""
    trials: dict[str, list[Seeds]] = defaultdict(list)
    for row in comparison.rows:
        trials[_line(comparison, row)].append(row.trials)
    pools = {line: Seeds.pooled(parts) for line, parts in trials.items()}
    spared = [line for line, pool in pools.items() if pool.outcomes and not pool.is_attacked]
    references = spared if len(spared) == 1 < len(pools) else []
    coloured = looks([line for line in pools if line not in references])
    return {line: coloured.get(line, REFERENCE) for line in pools}


def charts(comparison: Comparison, kind: Curves) -> list[Chart]:
    """A figure for each setting with a panel for each attack; with one attack, a panel for each setting."""
    settings: dict[str, list[Row]] = defaultdict(list)
    for row in comparison.rows:
        title = "" if _lines_are_settings(comparison) else described(comparison.axes.settings, row.setting)
        settings[title].append(row)
    bands = {(row.setting, row.method, attack): curve for row, attack, curve in kind.bands}

    def panel(title: str, rows: list[Row], attack: str) -> Panel:
        found = {_line(comparison, row): bands.get((row.setting, row.method, attack)) for row in rows}
        reasons = {_line(comparison, row): _why_absent(row.attacks[attack]) for row in rows}
        absent = [f"{line}: {reason}" for line, reason in reasons.items() if reason and not found[line]]
        return Panel(title, {line: curve for line, curve in found.items() if curve}, absent)

    if len(comparison.attacks) == 1:
        each = [panel(title, rows, comparison.attacks[0]) for title, rows in settings.items()]
        drawn = [one for one in each if one.bands]
        return [Chart("", drawn[at : at + _PANELS_A_FIGURE]) for at in range(0, len(drawn), _PANELS_A_FIGURE)]
    figures = []
    for title, rows in settings.items():
        if any(row.trials.is_attacked for row in rows):
            figures.append(Chart(title, [panel(attack, rows, attack) for attack in kind.attacks]))
        elif kind.y == comparison.measure.curve or not kind.is_share:
            figures.append(Chart(title, [panel("no attack", rows, kind.attacks[0])]))
    return [chart for chart in figures if any(one.bands for one in chart.panels)]


def _why_absent(seeds: Seeds) -> str:
    """Nothing, if a trial ran to its end: its method then does not log the metric."""
    statuses = {outcome.status for outcome in seeds.done}
    return "" if "finished" in statuses else ", ".join(sorted({*statuses, *seeds.lacks}))


def _lines_are_settings(comparison: Comparison) -> bool:
    return len(comparison.methods) == 1 < len(comparison.rows) <= _MOST_SETTINGS_AS_LINES


def _line(comparison: Comparison, row: Row) -> str:
    return described(comparison.axes.settings, row.setting) if _lines_are_settings(comparison) else row.method
