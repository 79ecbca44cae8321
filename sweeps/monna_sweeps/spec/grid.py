"""From a method and one value of each axis to a cell."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import monna
from monna.capture import Capture
from monna.planning import consistency
from monna_sweeps.errors import InputError
from monna_sweeps.spec import hints, pairs, sampled, schema, suites
from monna_sweeps.spec.facts import Facts
from monna_sweeps.spec.family import Family, Member, dials_in
from monna_sweeps.spec.keys import is_under
from monna_sweeps.spec.methods import Method, methods_of
from monna_sweeps.spec.plan import Cell, PlannedTrial, trials_of
from monna_sweeps.spec.ranges import Range, Written
from monna_sweeps.spec.settings import merge, value_in

_UNSET = object()


class Grid:
    """Makes the cells that a file lists, and any further one that a search moves to."""

    def __init__(self, written: schema.SweepFile, capture: Capture, tight_commas: dict[str, str]) -> None:
        self._trial, self._capture, self._facts = written.trial, capture, Facts()
        self._families: dict[str, Family] = {}
        self.trials: dict[str, Member] = {}
        """By id, as the first cell that had each."""
        self.spellings: list[Member] = []
        """One for every cell. Two may be one trial and yet differ, as when they name copies of a file."""
        self.extremes: list[PlannedTrial] = []
        """The trials at the ends of the sampled ranges. They are checked and sized up, but need not be trained."""
        self.methods = {method.label: method for method in methods_of(written)}
        shared = pairs.columns(written.grid)
        distinct: dict[str, dict[str, Any]] = {axis: {} for axis in shared}
        for method in self.methods.values():
            ends = {key: Range.of(each).values for key, each in method.ranges.items()}
            for axis, values in (ends | method.axes).items():
                distinct.setdefault(axis, {}).update((repr(value), value) for value in values)
        self.axes = {axis: list(values.values()) for axis, values in distinct.items() if values}
        self.own_axes = frozenset(axis for axis in self.axes if len(shared.get(axis, [])) < 2)
        self._ambiguous = {key: spelling for key, spelling in tight_commas.items() if key in self.axes}
        self._ambiguous.pop("byzantine", None)  # [0,3] names two nodes

    @property
    def size(self) -> int:
        return sum(method.size for method in self.methods.values())

    def cells(self) -> Iterator[Cell]:
        """Those that the file lists. Of a method that samples, those of its first candidate."""
        for method in self.methods.values():
            yield from self._first_candidate(method) if method.ranges else self._listed(method)

    def moved(self, cell: Cell, values: dict[str, Any]) -> Cell:
        """To other values of some of its axes. One that the trial refuses is an `InputError`."""
        method = self.methods[cell.method]
        return self._cell(method, {key: cell.values[key] for key in [*method.axes, *cell.ranges]} | values, cell.ranges)

    def _listed(self, method: Method) -> Iterator[Cell]:
        for values in method.points():
            needs_graph = values.get("attack") in method.on_graphs
            if needs_graph and not suites.is_on_graph(self._merged(method, values).get("protocol")):
                continue
            ranges = self._ranges(method, values) if method.ranges else {}
            yield self._cell(method, values | {key: Range.of(each).middle for key, each in ranges.items()}, ranges)

    def _ranges(self, method: Method, values: dict[str, Any]) -> dict[str, Written]:
        return sampled.ranges_for(self._merged(method, values), method.ranges, self._capture.folder)

    def _first_candidate(self, method: Method) -> list[Cell]:
        """The middle of its ranges, unless a bound skips fewer cells at one of their ends."""
        middle = list(self._listed(method))
        ends = [
            [self.moved(cell, {key: value}) if key in cell.ranges else cell for cell in middle]
            for key, written in method.ranges.items()
            for value in Range.of(written).extremes
        ]
        self.extremes += trials_of([cell for cells in ends for cell in cells])
        return min([middle, *ends], key=lambda cells: sum(cell.trial is None for cell in cells))

    def _merged(self, method: Method, values: dict[str, Any]) -> dict[str, Any]:
        own = {axis: value for axis, value in values.items() if axis in method.own}
        return merge(self._trial, method.settings | own, {axis: values[axis] for axis in values if axis not in own})

    def _family(self, method: Method, values: dict[str, Any], dials: list[str]) -> Family:
        key = repr((method.label, values | dict.fromkeys(dials, ...)))
        if key not in self._families:
            self._families[key] = Family(self._merged(method, values), dials, self._capture)
        return self._families[key]

    def _cell(self, method: Method, values: dict[str, Any], ranges: dict[str, Written]) -> Cell:
        dials = dials_in(values)
        try:
            member = self._family(method, values, list(dials)).member(dials)
            skipped = member.ask(_why_skipped)
        except monna.SettingError as error:
            hints.refuse_commas({key: spelling for key, spelling in self._ambiguous.items() if key == error.key})
            where = f"method `{method.label}`: " if method.label else ""
            if error.key in ranges:
                raise InputError(f"{where}{error}{hints.for_range(Range.of(ranges[error.key]))}") from None
            hint = hints.for_value(error.key, self._trial | method.settings | values, is_under(error.key, *values))
            raise InputError(f"{where}{error}{hint}") from None
        planned, family = None if skipped else self._planned(member, method), member.family
        return Cell(method.label, self._shown(values, family), planned, skipped, family.attack_label, ranges=ranges)

    def _planned(self, member: Member, method: Method) -> PlannedTrial:
        planned = self._facts.of(member, method.label)
        real = [key for key in self._ambiguous if isinstance(planned.settings.get(key), float)]
        hints.refuse_commas({key: self._ambiguous[key] for key in real})
        first = self.trials.setdefault(planned.id, member).family.first
        if first.rounds != planned.rounds:
            raise InputError(
                f"two cells differ only in `rounds` ({first.rounds} and {planned.rounds}), so they are one "
                "trial. Keep the longer: its curves pass through the shorter."
            )
        self.spellings.append(member)
        return planned

    def _shown(self, values: dict[str, Any], family: Family) -> dict[str, Any]:
        """A share is shown as the f that it comes to, so that it shares a row with that number and lies on its axis."""
        fixed = {axis: value_in(family.written, axis, _UNSET) for axis in self.axes if axis not in values}
        shown = values | {axis: value for axis, value in fixed.items() if value is not _UNSET}
        return shown | {"f": family.first.f} if "f" in self.axes else shown


def _why_skipped(trial: monna.Trial) -> str | None:
    try:
        consistency.check(trial)
    except monna.BoundError as error:
        return str(error)
    return None
