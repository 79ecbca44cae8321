"""Which learning curves there are, and how they fall into panels and charts."""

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
from monna_sweeps.reporting.figures.drawing import REFERENCE_LOOK, Look, looks
from monna_sweeps.spec.axes import described

DISTANCE = "distance_to_optimum"
_MOST_SETTINGS_AS_LINES = 7
_PANELS_A_CHART = 12


@dataclass(frozen=True)
class Kind:
    """What a chart plots: the metric `y` against `x`."""

    x: str
    y: str
    y_label: str
    is_share: bool = True
    """Whether `y` is drawn in percent."""


@dataclass(frozen=True)
class Curves:
    """The bands of one kind, for each row and attack that has one."""

    kind: Kind
    attacks: list[str]
    bands: list[tuple[Row, str, Band]]


@dataclass(frozen=True)
class Panel:
    """One pair of axes in a chart."""

    title: str
    bands: dict[str, Band]
    """Each line's band, by the line's name."""
    absent: list[str]
    """A note for each line that lacks results here."""
    bounds: dict[str, int] = field(default_factory=dict)
    """The largest f that theory covers, by the line's name."""
    limit: int | None = None
    """The f past which no rule is safe."""


@dataclass(frozen=True)
class Chart:
    """The plan of one figure of lines."""

    kind: Kind
    title: str
    panels: list[Panel]


def gather(comparison: Comparison, histories: Histories) -> list[Curves]:
    """Work out the curves of every kind that the trials have logged."""
    gathered = []
    for kind, attacks in _kinds(comparison):
        bands = []
        for row in comparison.rows:
            for attack in attacks:
                found = band(row.attacks[attack], histories, kind.x, kind.y)
                if found and (kind.is_share or found.seeds.any()):
                    bands.append((row, attack, found))
        if bands:
            gathered.append(Curves(kind, attacks, bands))
    return gathered


def _kinds(comparison: Comparison) -> Iterator[tuple[Kind, list[str]]]:
    """Yield each kind of curve that the trials may have, and the attacks under which it is of interest."""
    attacks, measure = comparison.attacks, comparison.measure
    for x in (ROUND, *comparison.costs()):
        yield Kind(x, measure.curve, f"Test {measure.word}", measure.is_share), attacks
    if f"final_{DISTANCE}" in comparison.further_scores():
        yield Kind(ROUND, DISTANCE, "Distance to the optimum", is_share=False), attacks
    yield Kind(ROUND, SUCCESS, "Backdoor success"), backdoored(comparison)
    if comparison.has_weights:
        yield Kind(ROUND, "byzantine_weight", "Attackers' weight"), attacks

    sources = {attack: set(map(source_class, comparison.under(attack).done)) - {None} for attack in attacks}
    for source in sorted({label for labels in sources.values() for label in labels if label is not None}):
        aimed_at_it = [attack for attack in attacks if source in sources[attack]]
        yield Kind(ROUND, f"test_recall_{source}", f"Recall of class {source}"), aimed_at_it
    aimed = [attack for attack in attacks if sources[attack]]
    yield Kind(ROUND, "test_source_as_target", "Source predicted as target"), aimed

    for metric in comparison.own_metrics():
        yield Kind(ROUND, metric, metric, is_share=False), attacks


def points(comparison: Comparison, all_curves: list[Curves]) -> Iterator[list[Any]]:
    """Yield the lines of curves.csv: a header, and then every point of every band."""
    yield [*comparison.axes.settings, "method", "attack", "metric", "against", "x", "mean", "sd", "seeds"]
    for curves in all_curves:
        for row, attack, each in curves.bands:
            columns = (column.tolist() for column in (each.x, each.mean, each.deviation, each.seeds))
            for x, mean, deviation, seeds in zip(*columns, strict=True):
                numbers = [x, mean if seeds else None, None if math.isnan(deviation) else deviation, seeds]
                yield [*row.setting, row.method, attack, curves.kind.y, curves.kind.x, *numbers]


def line_looks(comparison: Comparison) -> dict[str, Look]:
    """Give each line one look, whichever chart it is in. A lone baseline that no one attacks is grey."""
    trials: dict[str, list[Seeds]] = defaultdict(list)
    for row in comparison.rows:
        trials[_line(comparison, row)].append(row.trials)
    pools = {line: Seeds.pooled(parts) for line, parts in trials.items()}
    baselines = [line for line, pool in pools.items() if pool.outcomes and not pool.is_attacked]
    reference = baselines[0] if len(baselines) == 1 and len(pools) > 1 else None
    coloured = looks([line for line in pools if line != reference])
    return {line: coloured.get(line, REFERENCE_LOOK) for line in pools}


def charts(comparison: Comparison, curves: Curves) -> list[Chart]:
    """Plan a chart for each setting, with a panel for each attack. With one attack, each setting is a panel."""
    kind = curves.kind
    settings: dict[str, list[Row]] = defaultdict(list)
    for row in comparison.rows:
        title = "" if _lines_are_settings(comparison) else described(comparison.axes.settings, row.setting)
        settings[title].append(row)
    bands = {(row.setting, row.method, attack): each for row, attack, each in curves.bands}

    def panel(title: str, rows: list[Row], attack: str) -> Panel:
        drawn, absent = {}, []
        for row in rows:
            line = _line(comparison, row)
            if found := bands.get((row.setting, row.method, attack)):
                drawn[line] = found
            elif reason := _why_absent(row.attacks[attack]):
                absent.append(f"{line}: {reason}")
        return Panel(title, drawn, absent)

    if len(comparison.attacks) == 1:
        panels = [panel(title, rows, comparison.attacks[0]) for title, rows in settings.items()]
        panels = [each for each in panels if each.bands]
        return [Chart(kind, "", panels[at : at + _PANELS_A_CHART]) for at in range(0, len(panels), _PANELS_A_CHART)]
    planned = []
    for title, rows in settings.items():
        if any(row.trials.is_attacked for row in rows):
            planned.append(Chart(kind, title, [panel(attack, rows, attack) for attack in curves.attacks]))
        elif kind.y == comparison.measure.curve or not kind.is_share:
            planned.append(Chart(kind, title, [panel("no attack", rows, curves.attacks[0])]))
    return [chart for chart in planned if any(each.bands for each in chart.panels)]


def _why_absent(seeds: Seeds) -> str:
    """Say why these trials have no curve. If one ran to its end, its method just does not log the metric."""
    statuses = {outcome.status for outcome in seeds.done}
    if "finished" in statuses:
        return ""
    return ", ".join(sorted({*statuses, *seeds.lacks}))


def _lines_are_settings(comparison: Comparison) -> bool:
    return len(comparison.methods) == 1 and 1 < len(comparison.rows) <= _MOST_SETTINGS_AS_LINES


def _line(comparison: Comparison, row: Row) -> str:
    """Return the name of the row's line in a legend."""
    return described(comparison.axes.settings, row.setting) if _lines_are_settings(comparison) else row.method
