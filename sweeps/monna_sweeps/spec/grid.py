"""From a method and one value of each axis to a cell."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import monna
from monna.capture import Capture
from monna_sweeps.errors import InputError
from monna_sweeps.spec import document, labels, schema, suites
from monna_sweeps.spec.facts import Facts
from monna_sweeps.spec.keys import is_under
from monna_sweeps.spec.methods import Method, methods_of
from monna_sweeps.spec.plan import Cell
from monna_sweeps.spec.settings import STAGE_LISTS, merge, value_in

_LONGEST_RANGE = 10
_UNSET = object()


class Grid:
    """Makes the cells that a file lists, and any further one that a search moves to."""

    def __init__(self, written: schema.SweepFile, capture: Capture, tight_commas: dict[str, str]) -> None:
        self._trial, self._capture, self._facts = written.trial, capture, Facts()
        self.trials: dict[str, monna.Trial] = {}
        """By id, as the first cell that had each."""
        self.spellings: list[monna.Trial] = []
        """One for every cell. Two may be one trial and yet differ, as when they name copies of a file."""
        self.methods = {method.label: method for method in methods_of(written)}
        distinct: dict[str, dict[str, Any]] = {axis: {} for axis in written.grid}
        for method in self.methods.values():
            for axis, values in method.axes.items():
                distinct.setdefault(axis, {}).update((repr(value), value) for value in values)
        self.axes = {axis: list(values.values()) for axis, values in distinct.items() if values}
        self.own_axes = frozenset(axis for axis in self.axes if len(written.grid.get(axis, [])) < 2)
        self._ambiguous = {key: spelling for key, spelling in tight_commas.items() if key in self.axes}

    @property
    def size(self) -> int:
        return sum(math.prod(map(len, method.axes.values())) for method in self.methods.values())

    def cells(self) -> Iterator[Cell]:
        """Those that the file lists."""
        for method in self.methods.values():
            for point in itertools.product(*method.axes.values()):
                values = dict(zip(method.axes, point, strict=True))
                settings = self._merged(method, values)
                if values.get("attack") not in method.on_graphs or suites.is_on_graph(settings.get("protocol")):
                    yield self._cell(method, values, settings)

    def moved(self, cell: Cell, axis: str, value: Any) -> Cell:
        """To another value of one of its method's axes. One that the trial refuses is an `InputError`."""
        method = self.methods[cell.method]
        values = {key: cell.values[key] for key in method.axes} | {axis: value}
        return self._cell(method, values, self._merged(method, values))

    def _merged(self, method: Method, values: dict[str, Any]) -> dict[str, Any]:
        own = {axis: value for axis, value in values.items() if axis in method.own}
        return merge(self._trial, method.settings | own, {axis: values[axis] for axis in values if axis not in own})

    def _cell(self, method: Method, values: dict[str, Any], settings: dict[str, Any]) -> Cell:
        fixed = {axis: value_in({"f": 0} | settings, axis, _UNSET) for axis in self.axes if axis not in values}
        shown = values | {axis: value for axis, value in fixed.items() if value is not _UNSET}
        attack, label = labels.split(settings.get("attack"))
        try:
            trial = monna.Trial.from_settings(settings | {"attack": attack} if label else settings, self._capture)
        except monna.BoundError as error:
            return Cell(method.label, shown, None, str(error), label)
        except monna.SettingError as error:
            _refuse_commas({key: spelling for key, spelling in self._ambiguous.items() if key == error.key})
            where = f"method `{method.label}`: " if method.label else ""
            hint = _hint(error.key, self._trial | method.settings | values, is_axis=is_under(error.key, *values))
            raise InputError(f"{where}{error}{hint}") from None
        planned = self._facts.of(trial, method.label)
        real = [key for key in self._ambiguous if isinstance(planned.settings.get(key), float)]
        _refuse_commas({key: self._ambiguous[key] for key in real})
        first = self.trials.setdefault(planned.id, trial)
        if first.rounds != trial.rounds:
            raise InputError(
                f"two cells differ only in `rounds` ({first.rounds} and {trial.rounds}), so they are one "
                "trial. Keep the longer: its curves pass through the shorter."
            )
        self.spellings.append(trial)
        return Cell(method.label, shown, planned, None, label)


def _refuse_commas(spellings: dict[str, str]) -> None:
    for key, spelling in spellings.items():
        raise InputError(f"grid.{key}: {document.decimal_comma(spelling)} For two values, put a space after the comma.")


def _hint(key: str, settings: dict[str, Any], is_axis: bool) -> str:
    """Name the slip of the pen that the simulator, which sees only values, cannot."""
    setting, _, option = key.partition(".")
    value = settings.get(key)
    if value is None and isinstance(component := settings.get(setting), dict):
        value = component.get(option)
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d+(,\d+)+([eE][-+]?\d+)?", value):
        return f" {document.decimal_comma(value)}"
    if isinstance(value, str) and (ends := re.fullmatch(r"(\d+) *(?:-|–|\.\.\.?|:|to) *(\d+)", value)):
        listed = list(map(str, range(int(ends[1]), int(ends[2]) + 1)[:_LONGEST_RANGE]))
        more = [] if listed[-1:] == [str(int(ends[2]))] else ["...", ends[2]]
        return f" There are no ranges. List the values under `grid`, as in [{', '.join([*listed, *more])}]."
    if isinstance(value, str) and value.lower() in ("none", "off", "no"):
        return " To leave it unset, write null."
    if is_axis and isinstance(value, list | dict) and setting not in monna.Settings.model_fields:
        return f" {schema.TOGETHER}"
    if isinstance(value, list) and key not in STAGE_LISTS:
        if is_axis and key in settings:
            return f" An axis is one flat list, so drop the inner brackets. {schema.TOGETHER}"
        if is_axis:
            return f" List `{setting}` once for each of these values."
        return f" To try several values, make `{key}` a key of `grid`, and remove it from where it is."
    return ""
