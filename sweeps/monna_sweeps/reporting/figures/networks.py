"""A trial's graph, with each honest node coloured by its final score."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize

import monna
from monna_sweeps.reporting.analysis.comparison import Comparison
from monna_sweeps.reporting.analysis.graphs import graph_of
from monna_sweeps.reporting.analysis.scores import DIVERGED
from monna_sweeps.reporting.figures.drawing import ATTACKER, LOST, Artifacts, Picture, finished, panels, wrapped
from monna_sweeps.reporting.tables.table import footnotes
from monna_sweeps.spec.axes import described
from monna_sweeps.spec.measure import Measure
from monna_sweeps.store.outcomes import Outcome

# More would be one grey area.
_MOST_LINKS = 5000


@dataclass(frozen=True)
class Networks:
    title: str
    measure: Measure
    panels: dict[str, Outcome]
    """For each method, the first seed under its worst attack."""


def networks(comparison: Comparison) -> list[Networks]:
    figures: dict[str, dict[str, Outcome]] = defaultdict(dict)
    for row in comparison.rows:
        attack, _ = comparison.worst_case(row)
        if attack is None:
            continue
        shown = min(row.attacks[attack].done, key=lambda outcome: outcome.planned.trial.seed)
        if graph_of(trial := shown.planned.trial):
            title = f"{row.method}\n{attack if trial.f else 'no attack'}, seed {trial.seed}"
            figures[described(comparison.axes.settings, row.setting)][title] = shown
    return [Networks(title, comparison.measure, shown) for title, shown in figures.items()]


def draw(plan: Networks, read: Artifacts) -> Picture:
    measure, unit = plan.measure, 100 if plan.measure.is_share else 1
    scores = {title: unit * _scores(outcome, measure, read) for title, outcome in plan.panels.items()}
    known = np.concatenate(list(scores.values()))
    known = known[np.isfinite(known)]
    colours = matplotlib.colormaps["viridis_r" if measure.lower_is_better else "viridis"].with_extremes(bad="#e6e6e6")
    shades = ScalarMappable(Normalize(known.min(), known.max()) if len(known) else Normalize(0, unit), colours)

    figure, frames = panels(len(plan.panels), 3.0, 2.7, margin=(1.1, 0.3))
    notes = []
    for frame, (title, outcome) in zip(frames, plan.panels.items(), strict=True):
        graph, own = graph_of(outcome.planned.trial), scores[title]
        assert graph
        title_lines = "\n".join(wrapped(line, 32) for line in title.splitlines())
        if outcome.status == "diverged":
            notes += _draw_one(frame, graph, LOST, outcome.planned.trial.f) + footnotes(DIVERGED)
            frame.set_title(title_lines + DIVERGED, size=10)
            frame.set_xlabel("diverged")
            continue
        notes += _draw_one(frame, graph, shades.to_rgba(own), outcome.planned.trial.f)
        frame.set_title(title_lines, size=10)
        frame.set_xlabel("its scores are not stored" if np.isnan(own).all() else f"{own.min():.3g} to {own.max():.3g}")
    quantity = f"Final test {measure.word}"
    figure.colorbar(shades, ax=frames, label=f"{quantity} (%)" if measure.is_share else quantity, aspect=18, pad=0.02)
    if plan.title:
        figure.suptitle(wrapped(plan.title, 60))
    where = f" ({plan.title})" if plan.title else ""
    caption = f"{quantity} of each honest node{where}, for the first seed under each method's worst attack."
    return finished(figure, f"graph {plan.title}", caption, list(dict.fromkeys(notes)))


def _scores(outcome: Outcome, measure: Measure, read: Artifacts) -> np.ndarray:
    graph = graph_of(outcome.planned.trial)
    assert graph
    if outcome.status == "diverged":
        return np.full(graph.honest, measure.worst)
    stored = read(outcome, "node_scores") or {}
    return np.array([stored.get(name, np.nan) for name in graph.names[: graph.honest]])


def _draw_one(frame: Axes, graph: monna.Graph, colours: np.ndarray | str, f: int) -> list[str]:
    """Returns its notes."""
    count, notes = len(graph.names), []
    links = graph.links[graph.links[:, 1] < count]
    places = _layout(count, links) if graph.positions is None else graph.positions
    if len(links) > _MOST_LINKS:
        notes.append(f"Only {_MOST_LINKS:,} of the {len(links):,} links are drawn.")
        links = np.random.default_rng(0).permutation(links)[:_MOST_LINKS]
    frame.add_collection(
        LineCollection(list(places[links]), colors="#999999", linewidths=min(1, 6 / (1 + len(links)) ** 0.5))
    )
    size = np.clip(2000 / count, 3, 70)
    (x, y), honest = places.T, graph.honest
    frame.scatter(x[:honest], y[:honest], s=size, c=colours, edgecolors="#333333", linewidths=size / 140, zorder=2)
    if count > graph.honest:
        frame.scatter(x[honest:], y[honest:], s=size, marker="X", c=ATTACKER, linewidths=0, zorder=3)
        notes.append("Crosses are attackers.")
    elif f:
        notes.append(f"Each node also has {f} Byzantine neighbour{'s' * (f > 1)}, not drawn.")
    frame.set(xticks=[], yticks=[])
    frame.set_aspect("equal", adjustable="datalim")
    frame.spines[:].set_visible(False)
    return notes


def _layout(count: int, links: np.ndarray) -> np.ndarray:
    import networkx as nx  # slow to import, and most reports have no graph

    network = nx.empty_graph(count)
    network.add_edges_from(links.tolist())
    return np.array(list(nx.spring_layout(network, pos=nx.spectral_layout(network), seed=0).values()))
