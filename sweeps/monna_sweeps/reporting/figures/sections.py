"""All the figures of a report, by section."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TypeVar

from monna_sweeps.reporting.analysis.backdoors import SUCCESS
from monna_sweeps.reporting.analysis.comparison import Comparison
from monna_sweeps.reporting.analysis.senders import Examples, poisoned, weighed
from monna_sweeps.reporting.figures import breakdown, charts, curves, heatmaps, networks, senders, sharing
from monna_sweeps.reporting.figures.drawing import Artifacts, Picture, looks, styled
from monna_sweeps.reporting.tables.table import Table
from monna_sweeps.spec.measure import Measure

# Of one kind. No one reads more, and each takes time to draw.
MOST_FIGURES, MOST_PANELS = 16, 48

T = TypeVar("T")
Plan = TypeVar("Plan", curves.Chart, heatmaps.Heatmap, networks.Networks, Examples)


@dataclass
class Gallery:
    sections: dict[str, list[Picture]] = field(default_factory=dict)
    """By the name of the table that they illustrate."""
    warnings: list[str] = field(default_factory=list)
    _names: Counter[str] = field(default_factory=Counter)
    _waiting: list[tuple[str, Callable[[], Picture]]] = field(default_factory=list)

    def add(self, section: str, subject: str, plans: Sequence[Plan], draw: Callable[[Plan], Picture]) -> None:
        self.plan(section, subject, plans, draw)
        self.draw()

    def plan(self, section: str, subject: str, plans: Sequence[Plan], draw: Callable[[Plan], Picture]) -> None:
        drawn = 0
        for index, plan in enumerate(plans):
            if drawn >= MOST_PANELS:
                self.warnings.append(
                    f"Only {index} of the {len(plans)} figures of {subject} are drawn. For the others, narrow the grid "
                    "with --set, as in --set 'grid.n=[16]'."
                )
                return
            drawn += max(len(plan.panels), MOST_PANELS // MOST_FIGURES)
            self._waiting.append((section, partial(_drawn_and_freed, draw, plan)))

    def draw(self) -> None:
        self.draw_during(lambda: None)

    def draw_during(self, work: Callable[[], T]) -> T:
        """Draw all that is planned, and return what `work` gives. Helpers start on the figures while it runs."""
        waiting, self._waiting = self._waiting, []
        work_once = cache(work)
        with styled():
            pictures = sharing.results([job for _, job in waiting], meanwhile=work_once)
        for (section, _), picture in zip(waiting, pictures, strict=True):
            self.sections.setdefault(section, []).append(self._uniquely_named(picture))
        return work_once()

    def _uniquely_named(self, picture: Picture) -> Picture:
        self._names[picture.name] += 1
        count = self._names[picture.name]
        return replace(picture, name=f"{picture.name}_{count}") if count > 1 else picture


def gallery(comparison: Comparison, kinds: list[curves.Curves], recall: Table | None, read: Artifacts) -> Gallery:
    found = Gallery()
    plan_final_scores(found, comparison, recall, read)
    plan_rounds(found, comparison, kinds, recall, read)
    found.draw()
    return found


def plan_final_scores(found: Gallery, comparison: Comparison, recall: Table | None, read: Artifacts) -> None:
    """The figures that need no histories."""
    line_looks, measure = curves.line_looks(comparison), comparison.measure
    found.plan(measure.table, f"worst-case {measure.word}", heatmaps.worst_cases(comparison), heatmaps.draw)
    by_f, plans = breakdown.against_f(comparison)
    of_methods = line_looks if line_looks.keys() >= set(comparison.methods) else looks(comparison.methods)
    found.plan(measure.table, f"{measure.word} against f", plans, partial(charts.draw, by_f, looks=of_methods))
    found.plan("graphs", "graphs", networks.networks(comparison), partial(networks.draw, read=read))
    found.plan("recall", "recall", heatmaps.recalls(recall) if recall else [], heatmaps.draw)


def plan_rounds(
    found: Gallery, comparison: Comparison, kinds: list[curves.Curves], recall: Table | None, read: Artifacts
) -> None:
    """The figures of what happened over the rounds."""
    line_looks, own = curves.line_looks(comparison), comparison.own_metrics()
    for kind in kinds:
        section = "metrics" if kind.y in own else _section(kind, comparison.measure)
        draw = partial(charts.draw, kind, looks=line_looks)
        found.plan(section, f"{kind.y} against {kind.x}", curves.charts(comparison, kind), draw)
    found.plan("trust", "senders' weights", weighed(comparison), partial(senders.draw_weights, read=read))
    if recall:
        found.plan("recall", "updates", poisoned(comparison), partial(senders.draw_updates, read=read))


def _drawn_and_freed(draw: Callable[[Plan], Picture], plan: Plan) -> Picture:
    """A figure's parts refer to each other, so only the collector frees its pixels. It need scan nothing older."""
    gc.freeze()
    try:
        picture = draw(plan)
        gc.collect()
        return picture
    finally:
        gc.unfreeze()


def _section(kind: curves.Curves, measure: Measure) -> str:
    if kind.y == measure.curve:
        return measure.table if kind.x == curves.ROUND else "costs"
    return {"byzantine_weight": "byzantine-weight", curves.DISTANCE: "scores", SUCCESS: "backdoor"}.get(
        kind.y, "recall"
    )
