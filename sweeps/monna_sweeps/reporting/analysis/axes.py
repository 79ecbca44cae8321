"""The part that each axis of a grid plays in a report, and the words for its values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from monna.config.choice import Choice
from monna.errors import nearest
from monna_sweeps.errors import InputError
from monna_sweeps.spec import Cell, Sweep

Values = tuple[str, ...]
"""One label for each of some axes."""

_DEFENCE = ("protocol", "aggregator", "pre_aggregators", "uplink", "downlink", "privacy")
_NOT_THE_DEFENDERS = (
    "seed",
    "attack",
    "f",
    "n",
    "honest",
    "topology",
    "protocol.attackers",
    "protocol.dropout",
    "dataset",
    "partition",
    "deal_among",
    "validation",
    "protocol.selection",
)


@dataclass(frozen=True)
class Place:
    """Where a cell belongs. Cells of one place differ only in the seed."""

    method: str
    setting: Values
    attack: str
    candidate: Values


def tunable(sweep: Sweep, asked: Sequence[str] | None) -> list[str]:
    """Those of the axes asked for, by default `lr`, that offer a choice."""
    for axis in asked or []:
        if axis not in sweep.axes:
            raise InputError(f"--tune {axis}: the grid of {sweep.file} has no such axis.{nearest(axis, sweep.axes)}")
        if _is_under(axis, *_NOT_THE_DEFENDERS):
            raise InputError(f"--tune {axis}: a defender cannot choose that, so the report shows all its values.")
    return [axis for axis, values in sweep.axes.items() if axis in (["lr"] if asked is None else asked) and values[1:]]


class Axes:
    def __init__(self, sweep: Sweep, tuned: list[str]) -> None:
        self._sweep = sweep
        self._labels = {axis: _labels(sweep, axis) for axis in sweep.axes}
        varied = [axis for axis in sweep.axes if len(self.values(axis)) > 1 and axis != "seed"]
        self.tuned = [axis for axis in varied if axis in tuned]
        self._attack = [axis for axis in varied if _is_under(axis, "attack")]
        rest = [axis for axis in varied if axis not in self.tuned + self._attack]
        defences = [axis for axis in rest if _is_under(axis, *_DEFENCE) and not _is_under(axis, *_NOT_THE_DEFENDERS)]
        self._method = [] if sweep.methods else defences
        self.settings = [axis for axis in rest if axis not in self._method]

        trials = [planned.trial for planned in sweep.trials]
        attacks = [trial.attack for trial in trials if trial.f]
        names = {attack.name if self._attack else spelt(attack.plain()) for attack in attacks} or {"no attack"}
        self._only_attack = names.pop() if len(names) == 1 else "own attack"
        parts = ({trial.protocol.name for trial in trials}, {trial.aggregator.name for trial in trials})
        self._only_method = ", ".join(name for names in parts if len(names) == 1 for name in names) or sweep.name

    def values(self, axis: str) -> list[str]:
        """Numbers in ascending order, anything else in the file's."""
        written = self._sweep.axes[axis]
        ordered = sorted(written) if self._is_numeric(axis) else written
        return list(dict.fromkeys(self._labels[axis][repr(value)] for value in ordered))

    def is_edge(self, axis: str, label: str) -> bool:
        """Whether a better value may lie just outside the grid. None lies below zero."""
        values = self.values(axis)
        return self._is_numeric(axis) and label in (values[0], values[-1]) and float(label) != 0

    def order(self, axes: list[str], values: Values) -> list[int]:
        return [self.values(axis).index(value) for axis, value in zip(axes, values, strict=True)]

    def place(self, cell: Cell) -> Place:
        def at(axes: list[str]) -> Values:
            return tuple(self._labels[axis][repr(cell.values[axis])] for axis in axes)

        method = cell.method or _named(self._method, at(self._method)) or self._only_method
        attack = _named(self._attack, at(self._attack))
        if "attack" not in self._attack:
            attack = f"{self._only_attack} {attack}".strip()
        return Place(method, at(self.settings), attack, at(self.tuned))

    def _is_numeric(self, axis: str) -> bool:
        return all(type(value) in (int, float) for value in self._sweep.axes[axis])


def described(axes: Sequence[str], values: Values) -> str:
    return ", ".join(f"{axis} = {value}" for axis, value in zip(axes, values, strict=True))


def _named(axes: list[str], values: Values) -> str:
    """A value goes without its key where it explains itself."""
    return ", ".join(
        value if axis in ("protocol", "aggregator", "attack") else f"{axis.removeprefix('attack.')}={value}"
        for axis, value in zip(axes, values, strict=True)
    )


def _is_under(axis: str, *roots: str) -> bool:
    return any(f"{axis}.".startswith(f"{root}.") for root in roots)


def _labels(sweep: Sweep, axis: str) -> dict[str, str]:
    """By the `repr` of each written value. An option that only repeats its default is left out."""
    labels: dict[str, str] = {}
    for cell in sweep.cells:
        value, chosen = cell.values[axis], getattr(cell.trial, axis, None)
        if isinstance(value, dict) and isinstance(chosen, Choice) and chosen.name == value.get("name"):
            kept = {key: option for key, option in value.items() if key == "name" or key in chosen.changed()}
            labels[repr(value)] = spelt(kept)
    return {repr(value): spelt(value) for value in sweep.axes[axis]} | labels


def spelt(value: Any) -> str:
    if isinstance(value, dict):
        options = ", ".join(f"{key}={spelt(option)}" for key, option in value.items() if key != "name")
        name = value.get("name", "")
        return f"{name}({options})" if name and options else name or options
    if isinstance(value, list):
        return "+".join(map(spelt, value)) or "none"
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "none" if value is None else " ".join(str(value).split())
