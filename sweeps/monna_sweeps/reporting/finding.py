"""What a report found, in a sentence or two."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from monna_sweeps.reporting.analysis.comparison import Comparison, Row
from monna_sweeps.reporting.analysis.differences import CONFIDENCE, paired
from monna_sweeps.reporting.analysis.scores import Score, worst
from monna_sweeps.reporting.tables.layout import blocks_of
from monna_sweeps.reporting.tables.ranking import best_of, rivals
from monna_sweeps.search.bisection import Breakdown
from monna_sweeps.spec.axes import described


def finding(comparison: Comparison, breakdowns: Sequence[Breakdown] = ()) -> str:
    """It claims no more than the bold marks of the main table do."""
    rows = [row for row in comparison.rows if _worst(comparison, row).mean is not None]
    if not rows:
        return "No trial has finished yet, so there is no finding."
    if any(row.selection.is_provisional or row.trials.lacks.keys() - {"skipped"} for row in comparison.rows):
        return f"Some trials are unfinished, so there is no finding yet. {_span(comparison, rows, 'So far, the')}"
    if breakdowns:
        return _largest_fs(comparison, breakdowns)
    attacked = [row for row in rows if row.trials.is_attacked]
    rankings = [ranking for block in blocks_of(comparison) if (ranking := _ranked(comparison, block))]
    rankings = [ranking for ranking in rankings if ranking[0].trials.is_attacked or not attacked]
    if not rankings:
        return _span(comparison, attacked or rows, "The")
    return _one_setting(comparison, *rankings[0][:2]) if len(rankings) == 1 else _many_settings(comparison, rankings)


def _largest_fs(comparison: Comparison, breakdowns: Sequence[Breakdown]) -> str:
    largest = defaultdict(list)
    for found in sorted(breakdowns, key=lambda found: -found.holds):
        largest[comparison.axes.place(found.cell).method].append(found.holds)
    listed = ", ".join(f"{f'{fs[-1]} to ' * (fs[-1] < fs[0])}{fs[0]} for {method}" for method, fs in largest.items())
    margin = " or ".join(dict.fromkeys(comparison.measure.margin(found.within) for found in breakdowns))
    return (
        f"The largest f at which the worst-case {comparison.measure.word} stays within {margin} of that at f = 0 is "
        f"{listed}. This assumes that harm grows with f."
    )


def _worst(comparison: Comparison, row: Row) -> Score:
    return worst(row.attacks.values(), comparison.measure.final, comparison.measure)[1]


def _ranked(comparison: Comparison, rows: list[Row]) -> list[Row]:
    scores = {index: _worst(comparison, rows[index]) for index in rivals(rows)}
    if best_of(scores, comparison.measure) is None:
        return []
    merits = {index: comparison.measure.merit(score.mean) for index, score in scores.items() if score.mean is not None}
    return [rows[index] for index in sorted(merits, key=merits.__getitem__, reverse=True)]


def _quantity(comparison: Comparison, row: Row) -> str:
    met = [attack for attack, seeds in row.attacks.items() if seeds.outcomes]
    threat = f"under the worst of {len(met)} attacks" if met[1:] else f"under {met[0]}"
    return f"final test {comparison.measure.word} {threat if row.trials.is_attacked else 'with no attack'}"


def _figure(comparison: Comparison, row: Row) -> str:
    mean = _worst(comparison, row).mean or 0
    return f"{100 * mean:.1f}%" if comparison.measure.is_share else f"{mean:.4g}"


def _named(comparison: Comparison, row: Row) -> str:
    return ", ".join(filter(None, [row.method, described(comparison.axes.settings, row.setting)]))


def _span(comparison: Comparison, rows: list[Row], opening: str) -> str:
    ranked = sorted(rows, key=lambda row: _worst(comparison, row).mean or 0)
    ends = [f"{_figure(comparison, row)} ({_named(comparison, row)})" for row in (ranked[0], ranked[-1])]
    quantity = _quantity(comparison, next((row for row in rows if row.trials.is_attacked), rows[0]))
    return f"{opening} {quantity} " + (f"ranges from {ends[0]} to {ends[1]}." if rows[1:] else f"is {ends[0]}.")


def _is_clear(comparison: Comparison, best: Row, other: Row) -> bool:
    gap = paired(_worst(comparison, best), _worst(comparison, other))
    return bool(gap and gap.low is not None and not gap.may_be_zero)


def _one_setting(comparison: Comparison, best: Row, second: Row) -> str:
    where = described(comparison.axes.settings, best.setting)
    lead = (
        f"{f'At {where}, ' * bool(where)}{best.method} has the best {_quantity(comparison, best)}: "
        f"{_figure(comparison, best)}, against {_figure(comparison, second)} for {second.method}."
    )
    gap = paired(_worst(comparison, best), _worst(comparison, second))
    if gap is None or gap.low is None or gap.high is None:
        return f"{lead} The seeds give no interval for that lead, so it may be luck."
    if gap.may_be_zero:
        return f"{lead} The {gap.seeds} seeds cannot tell the two apart."
    low, high = sorted(map(abs, (gap.low, gap.high)))
    reach = f"{100 * low:.1f} to {100 * high:.1f} points" if comparison.measure.is_share else f"{low:.3g} to {high:.3g}"
    return f"{lead} Over {gap.seeds} paired seeds, the {CONFIDENCE:.0%} interval of that lead is {reach}."


def _many_settings(comparison: Comparison, rankings: list[list[Row]]) -> str:
    wins = Counter(ranking[0].method for ranking in rankings).most_common()
    (first, count), others = wins[0], "".join(f", {method} in {count}" for method, count in wins[1:])
    clear = sum(_is_clear(comparison, *ranking[:2]) for ranking in rankings)
    quantity = f"{'worst-case ' * (len(comparison.attacks) > 1)}final test {comparison.measure.word}"
    return (
        f"{first} has the best {quantity} in {count} of the {len(rankings)} settings{others}. "
        f"The seeds tell the best method from the next in {clear or 'none'} of them."
    )
