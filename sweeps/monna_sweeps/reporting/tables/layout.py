"""How a comparison's rows become the lines of a table."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from monna_sweeps.reporting.analysis.comparison import Comparison, Row
from monna_sweeps.reporting.analysis.scores import EDGE, INCOMPLETE, Seeds
from monna_sweeps.reporting.tables.table import Entry, Table
from monna_sweeps.spec.axes import ABSENT
from monna_sweeps.spec.measure import Measure

OVER_SEEDS = "mean ± sample standard deviation over seeds"

Column = Callable[[Seeds], Entry]


def with_unit(measure: Measure) -> str:
    return measure.word + " in percent" * measure.is_share


def lasts(metrics: dict[str, str], *, is_share: bool) -> dict[str, Column]:
    def column(metric: str) -> Column:
        return lambda seeds: Entry.of(seeds.score(metric), is_share=is_share)

    return {title: column(metric) for title, metric in metrics.items()}


def by_attack(
    comparison: Comparison,
    name: str,
    title: str,
    caption: str,
    attacks: list[str],
    columns: dict[str, Column],
) -> Table:
    """A line for each attack."""
    names_attack = len(comparison.attacks) > 1

    def line(attack: str, seeds: Seeds) -> list[Entry]:
        return [Entry(attack)] * names_attack + [column(seeds) for column in columns.values()]

    def entries(row: Row) -> list[list[Entry]]:
        if row.trials.outcomes and not row.trials.is_attacked:
            return [line("no attack", row.trials)]
        return [line(attack, row.attacks[attack]) for attack in attacks]

    return table_of(comparison, name, title, caption, ["attack"] * names_attack + list(columns), entries)


def table_of(
    comparison: Comparison,
    name: str,
    title: str,
    caption: str,
    header: list[str],
    entries: Callable[[Row], list[list[Entry]]],
) -> Table:
    """Each line begins with its setting and method."""
    blocks = [
        [
            [*map(Entry, row.setting), Entry(row.method, row.trials.method_marks), *line]
            for row in rows
            for line in entries(row)
        ]
        for rows in blocks_of(comparison)
    ]
    return Table(name, title, caption, [*comparison.axes.settings, "method", *header], blocks)


def blocks_of(comparison: Comparison) -> list[list[Row]]:
    if len(comparison.methods) == 1:
        return [comparison.rows]
    return [list(rows) for _, rows in itertools.groupby(comparison.rows, lambda row: row.setting)]


def choice(comparison: Comparison, row: Row) -> list[Entry]:
    axes, chosen = comparison.axes, row.selection.chosen
    if chosen is None:
        return [Entry(ABSENT)] * len(axes.tuned)
    tried = zip(*row.selection.scores, strict=True)
    return [
        Entry(
            value,
            INCOMPLETE * (row.selection.is_provisional and value != ABSENT) + EDGE * axes.is_edge(axis, value, among),
        )
        for axis, value, among in zip(axes.tuned, chosen, tried, strict=True)
    ]
