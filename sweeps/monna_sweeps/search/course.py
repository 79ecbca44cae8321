"""The course of a whole sweep: all its contests and bisections, and the scores that move them."""

from __future__ import annotations

from collections import defaultdict

from monna_sweeps.search.bisection import Bisection, Breakdown
from monna_sweeps.search.contest import Contest, Terms
from monna_sweeps.search.validation import Validation
from monna_sweeps.spec import Cell, PlannedTrial, Sweep
from monna_sweeps.spec.axes import Axes, tunable
from monna_sweeps.spec.measure import Measure
from monna_sweeps.store.outcomes import Outcome


class Course:
    """A sweep with no `search` needs all its trials from the start."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._scores: dict[str, Validation | None] = {}
        self._parts: list[Contest | Bisection] = _parts(sweep)

    def note(self, outcome: Outcome) -> None:
        """Of a trial that is done or has failed. A search never reads a test score."""
        if self._parts:
            validation = Validation.of(outcome, Measure.of(outcome.planned.trial))
            self._scores[outcome.planned.id] = validation if outcome.is_done else None

    def needed(self) -> list[PlannedTrial]:
        """The trials that it waits for. Some of them may have ended."""
        if not self._parts:
            return self._sweep.trials
        return self._sweep.planned([cell for contest in self._contests() for cell in contest.awaited()])

    def likely(self) -> list[PlannedTrial]:
        """For workers that would stand idle. Their scores count only once they are needed."""
        return self._sweep.planned([cell for contest in self._contests() for cell in contest.likely()])

    def sweep(self) -> Sweep:
        """With the cells that the search has added, and without the trials that it has ruled out."""
        if not self._parts:
            return self._sweep
        self._advance()
        return self._sweep.with_cells([cell for part in self._parts for cell in part.cells()])

    def size(self) -> tuple[int, int]:
        """The least and the most trials in all, if none fails."""
        if not self._parts:
            return len(self._sweep.trials), len(self._sweep.trials)
        contests = self._contests()
        asked = len({trial_id for contest in contests for trial_id in contest.asked})
        further = [each.further() for each in contests] + [each.further() for each in self._bisections()]
        return asked + sum(least for least, _ in further), asked + sum(most for _, most in further)

    def breakdowns(self) -> list[Breakdown]:
        self._advance()
        return [bisection.result() for bisection in self._bisections()]

    def _advance(self) -> None:
        for part in self._parts:
            part.advance(self._scores)

    def _bisections(self) -> list[Bisection]:
        return [part for part in self._parts if isinstance(part, Bisection)]

    def _contests(self) -> list[Contest]:
        self._advance()
        return [each for part in self._parts for each in (part.contests if isinstance(part, Bisection) else [part])]


def _parts(sweep: Sweep) -> list[Contest | Bisection]:
    if not (sweep.search and sweep.grid and sweep.trials):
        return []
    axes, breakdown = Axes(sweep, tunable(sweep, None)), sweep.search.breakdown
    terms = Terms(sweep.grid, axes, Measure.shared_by(sweep), sweep.search.widen)
    groups: dict[tuple[object, ...], list[Cell]] = defaultdict(list)
    for cell in sweep.cells:
        place = axes.place(cell)
        if breakdown and "f" in sweep.grid.methods[cell.method].axes:
            groups[breakdown.within, place.method, axes.apart_from_f(place.setting)].append(cell)
        else:
            groups[None, axes.known_to_defender(place.line)].append(cell)
    return [
        Bisection(cells, terms, within) if isinstance(within, float) else Contest(cells, terms)
        for (within, *_), cells in groups.items()
    ]
