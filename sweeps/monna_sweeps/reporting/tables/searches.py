"""The tables of what was chosen on validation data: the tuned values, and the largest f."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from monna_sweeps.reporting.analysis.comparison import Comparison, Row
from monna_sweeps.reporting.analysis.scores import INCOMPLETE, Score, worst
from monna_sweeps.reporting.tables.layout import OVER_SEEDS, choice, table_of, with_unit
from monna_sweeps.reporting.tables.table import Entry, Table
from monna_sweeps.search.bisection import ASSUMPTION, Breakdown
from monna_sweeps.spec.axes import Values, described


def selection(comparison: Comparison) -> Table | None:
    if not (tuned := comparison.axes.tuned):
        return None
    axes, measure = comparison.axes, comparison.measure
    # Where the rows' candidates differ, a column for each would leave most cells empty.
    split = len(tuned) if len({tuple(row.selection.scores) for row in comparison.rows}) == 1 else 1
    columns = sorted(
        {candidate[:split] for row in comparison.rows for candidate in row.selection.scores},
        key=lambda values: axes.order(tuned[:split], values),
    )

    def entry(row: Row, candidate: Values) -> Entry:
        score = row.selection.scores.get(candidate, Score())
        found = Entry.of(score, is_share=measure.is_share, is_best=candidate == row.selection.chosen)
        return replace(found, text=f"{measure.at_best} {found.text}") if score.is_bound else found

    def entries(row: Row) -> list[list[Entry]]:
        others = {candidate[split:] for candidate in row.selection.scores}
        return [
            [*choice(comparison, row), *map(Entry, rest), *(entry(row, (*column, *rest)) for column in columns)]
            for rest in sorted(others, key=lambda values: axes.order(tuned[split:], values))
        ]

    has_bounds = any(score.is_bound for row in comparison.rows for score in row.selection.scores.values())
    caption = (
        f"Final validation {with_unit(measure)} under each candidate's worst attack, {OVER_SEEDS}. The "
        f"{measure.best_end} is chosen, once for all attacks, among the candidates with the most finished trials. Rows "
        "that differ in f but not in f_declared share one choice, made on the worst of them. No test result takes part."
    ) + f" {measure.at_best}: already beaten under some attacks, so the search did not run the others." * has_bounds
    tried = [f"{axis} tried" for axis in tuned[split:]]
    header = [*tuned, *tried, *(described(tuned[:split], column) or "–" for column in columns)]
    return table_of(comparison, "selection", f"The choice of {' and '.join(tuned)}", caption, header, entries)


def breakdown(comparison: Comparison, breakdowns: Sequence[Breakdown]) -> Table | None:
    if not breakdowns:
        return None
    axes, measure = comparison.axes, comparison.measure
    place_of_f = axes.settings.index("f") if "f" in axes.settings else None
    rows = {
        (row.method, axes.apart_from_f(row.setting), "0" if place_of_f is None else row.setting[place_of_f]): row
        for row in comparison.rows
    }

    def line(found: Breakdown) -> list[Entry]:
        place = axes.place(found.cell)
        others = axes.apart_from_f(place.setting)

        def score(f: int | None, metric: str) -> Entry:
            row = rows.get((place.method, others, str(f)))
            return Entry.of(
                worst(row.attacks.values(), metric, measure)[1] if row else Score(), is_share=measure.is_share
            )

        return [
            *map(Entry, (*others, place.method)),
            Entry(str(found.holds), INCOMPLETE * (not found.is_settled)),
            Entry("–" if found.fails is None else str(found.fails)),
            Entry(str(found.most)),
            *(score(f, measure.validation) for f in (0, found.holds, found.fails)),
            score(found.holds, measure.final),
        ]

    margins = " or ".join(dict.fromkeys(measure.margin(found.within) for found in breakdowns))
    caption = (
        f"The largest f whose worst-case validation {measure.word} is within {margins} of the method's own at f = 0, "
        f"with the tuned values chosen anew at each f. {ASSUMPTION} The limit is the largest f that could be tried: by "
        f"the file's list, the rule's bound, or an honest majority. Scores are {with_unit(measure)}, {OVER_SEEDS}."
    )
    header = [*(axis for axis in axes.settings if axis != "f"), "method", "largest f", "fails at", "limit"]
    header += ["validation at 0", "at largest f", "where it fails", "test at largest f"]
    return Table("breakdown", "The largest f", caption, header, [list(map(line, breakdowns))])
