"""The names of trials, and the words for values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from monna_sweeps.spec.plan import Cell, PlannedTrial


class Names:
    """Names each trial by its own settings, so that a name never depends on how a value was spelt.

    What a name shows is decided by the trials that the file lists, so those that a search adds rename none.
    """

    def __init__(self, listed: list[PlannedTrial], varied: Mapping[str | None, list[str]]) -> None:
        self._varied = {method: ["n" if axis == "honest" else axis for axis in axes] for method, axes in varied.items()}
        self._roots = {
            method: list(dict.fromkeys(axis.partition(".")[0] for axis in axes))
            for method, axes in self._varied.items()
        }
        self._seen: dict[tuple[Any, ...], set[Any]] = defaultdict(set)
        for planned in listed:
            for key, value in self._under_axes(planned).items():
                self._seen[_scope(planned, key)].add(value)

    def named(self, cell: Cell) -> Cell:
        """The cell, with a name and a group for its trial."""
        if (planned := cell.trial) is None:
            return cell
        varied, roots = self._varied[planned.method], self._roots[planned.method]
        keys = [key for key in self._under_axes(planned) if key in varied or len(self._seen[_scope(planned, key)]) > 1]
        keys.sort(key=lambda key: roots.index(key.partition(".")[0]))
        name, group = _name(planned, keys), _name(planned, [key for key in keys if key != "seed"])
        return replace(cell, trial=replace(planned, name=name, group=group))

    def _under_axes(self, planned: PlannedTrial) -> dict[str, Any]:
        roots = self._roots[planned.method]
        return {key: value for key, value in planned.settings.items() if key.partition(".")[0] in roots}


def _name(planned: PlannedTrial, keys: list[str]) -> str:
    words = [planned.method, *(f"{key}={planned.settings[key]}" for key in keys)]
    return " ".join(filter(None, words)) or planned.settings["protocol"]


def _scope(planned: PlannedTrial, key: str) -> tuple[Any, ...]:
    """An option is shown only where it tells apart two uses of one component."""
    return planned.method, key, planned.settings.get(key.rpartition(".")[0])


def listed(parts: Iterable[str], conjunction: str = "and") -> str:
    *others, last = list(parts) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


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
