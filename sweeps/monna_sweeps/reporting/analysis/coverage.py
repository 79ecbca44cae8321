"""What a sweep covers: which cells it skipped or added, and whether its attacks are enough for a worst case."""

from __future__ import annotations

from collections import defaultdict

from monna.config.suites import GRAPH_SUITES, STANDARD, SUITES
from monna_sweeps.search.standing import Standing
from monna_sweeps.spec import Cell, Plan
from monna_sweeps.spec.axes import Axes, described, tunable
from monna_sweeps.spec.naming import spelt


def skipped(plan: Plan) -> list[tuple[str, str]]:
    """List the cells that have no trial, in groups by method and reason. Each group is named, with its reason."""
    axes = Axes(plan, tunable(plan, None))
    groups: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for cell in plan.cells:
        if cell.skipped:
            groups[axes.place(cell).method, cell.skipped].append(cell)
    found = []
    for (method, reason), cells in groups.items():
        where = "; ".join(dict.fromkeys(described(axes.settings, axes.place(cell).setting) for cell in cells))
        count = f"{len(cells)} cells" if len(cells) > 1 else "1 cell"
        found.append((f"{count} of {method} at {where}" if where else f"{count} of {method}", reason))
    return found


def widenings(standing: Standing) -> list[str]:
    """Return a sentence for each axis to which the search added values."""
    tuned, sentences = tunable(standing.listed, None), []
    axes = Axes(standing.plan, tuned)
    for axis in filter(axes.is_numeric, tuned):
        listed = {(cell.method, cell.values.get(axis)) for cell in standing.listed.cells}
        added = defaultdict(set)
        for cell in standing.plan.cells:
            if (cell.method, cell.values.get(axis)) not in listed:
                added[axes.place(cell).method].add(cell.values[axis])
        methods = defaultdict(list)
        for method, values in added.items():
            methods[", ".join(map(spelt, sorted(values)))].append(method)
        parts = [f"{values} for {' and '.join(names)}" for values, names in methods.items()]
        if parts:
            sentences.append(f"The search widened {axis} past the file's values: it also tried {'; '.join(parts)}.")
    return sentences


def lack_of_suite(plan: Plan) -> list[str]:
    """Warn if a sweep with attackers lacks any attack of the standard suite."""
    trials = [planned for planned in plan.trials if planned.attackers]
    has_graphs = any("topology" in planned.components for planned in plan.trials)
    suite = GRAPH_SUITES[STANDARD] if has_graphs else SUITES[STANDARD]
    # One trial speaks for all that have its attack.
    attacks = {repr(planned.components["attack"]): planned.suite_attacks for planned in trials}
    lacking = set(map(spelt, suite)).difference(*attacks.values())
    if not (trials and lacking):
        return []
    return [
        f"The grid lacks {len(lacking)} of the {len(suite)} attacks of {STANDARD}, so these results may "
        f"be far better than the worst case. Add `{STANDARD}` to `grid.attack`."
    ]
