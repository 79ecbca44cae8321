"""The final score against f, with the f that theory covers on a graph."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from monna.graph.theory import NO_RULE_DOES_BETTER
from monna_sweeps.reporting.analysis import graphs
from monna_sweeps.reporting.analysis.backdoors import backdoored
from monna_sweeps.reporting.analysis.bands import Band
from monna_sweeps.reporting.analysis.comparison import Comparison, Row
from monna_sweeps.reporting.analysis.scores import Seeds
from monna_sweeps.reporting.figures.curves import Chart, Curves, Panel
from monna_sweeps.spec.axes import described

# Beyond this, only the worst case is drawn.
_MOST_ATTACKS = 7


def against_f(comparison: Comparison) -> tuple[Curves, list[Chart]]:
    """A figure for each value of the other settings, with a line for each method."""
    measure, settings, attacks = comparison.measure, comparison.axes.settings, comparison.attacks
    label = f"Net test {measure.word}" if backdoored(comparison) else f"Final test {measure.word}"
    kind = Curves("f", measure.curve, label, attacks, [], measure.is_share)
    if "f" not in settings:
        return kind, []
    place = settings.index("f")
    figures: dict[str, dict[str, dict[int, Row]]] = defaultdict(lambda: defaultdict(dict))
    for row in comparison.rows:
        title = described(settings[:place] + settings[place + 1 :], row.setting[:place] + row.setting[place + 1 :])
        figures[title][row.method][int(float(row.setting[place]))] = row

    titles = {f"Worst of {len(attacks)} attacks": attacks} if attacks[1:] else {}
    titles |= {attack: [attack] for attack in attacks} if len(attacks) <= _MOST_ATTACKS else {}
    charts = []
    for title, methods in figures.items():
        bounds, panels = _bounds(methods), []
        for name, under in titles.items():
            bands = {method: _band(comparison, rows, under) for method, rows in methods.items()}
            drawn = {method: band for method, band in bands.items() if band.seeds.any()}
            rows = [row for each in methods.values() for row in each.values() if under[1:]]
            panels.append(Panel(name, drawn, [note for row in rows for note in comparison.fewer_attacks(row)], bounds))
        charts.append(Chart(title, panels))
    return kind, [chart for chart in charts if chart.panels[0].bands]


def _band(comparison: Comparison, rows: dict[int, Row], attacks: list[str]) -> Band:
    scores = [comparison.worst_case(row, attacks)[1] for row in rows.values()]
    means, deviations = np.array([(score.mean, score.deviation) for score in scores], dtype=float).T
    return Band(
        x=np.array(list(rows)),
        mean=means,
        deviation=deviations,
        seeds=np.array([score.seeds for score in scores]),
        marks="".join(score.marks for score in scores),
        ever_after=None,
    )


def _bounds(methods: dict[str, dict[int, Row]]) -> dict[str | None, int]:
    trials = {
        method: [each.planned.trial for each in Seeds.pooled(row.trials for row in rows.values()).outcomes.values()]
        for method, rows in methods.items()
    }
    bounds: dict[str | None, int | None] = {method: graphs.bound(each) for method, each in trials.items()}
    limits = {graphs.bound(each, NO_RULE_DOES_BETTER) for each in trials.values()} - {None}
    # Methods on different graphs share no limit.
    bounds[None] = limits.pop() if len(limits) == 1 else None
    return {line: f for line, f in bounds.items() if f is not None}
