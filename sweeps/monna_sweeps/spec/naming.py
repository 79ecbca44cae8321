"""The names of trials, and the words for values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from monna_sweeps.spec.plan import PlannedTrial


class Names:
    """Names each trial by its own settings, so that a name never depends on how a value was spelt.

    What a name shows is decided by the trials that the file lists, so those that a search adds rename none.
    """

    def __init__(self, listed: list[PlannedTrial], varied: Mapping[str | None, list[str]]) -> None:
        self._varied = {method: ["n" if axis == "honest" else axis for axis in axes] for method, axes in varied.items()}
        self._roots = {
            method: tuple(dict.fromkeys(axis.partition(".")[0] for axis in axes))
            for method, axes in self._varied.items()
        }
        self._seen: dict[tuple[Any, ...], set[Any]] = defaultdict(set)
        for planned in listed:
            for key in self._under_axes(planned):
                self._seen[_scope(planned, key)].add(planned.settings[key])

    def give(self, planned: PlannedTrial) -> None:
        """Fill in its name and its group."""
        varied = self._varied[planned.method]
        keys = [key for key in self._under_axes(planned) if key in varied or len(self._seen[_scope(planned, key)]) > 1]
        words = {key: f"{key}={planned.settings[key]}" for key in keys}
        planned.name, planned.group = _name(planned, words.values()), _name(planned, (words | {"seed": ""}).values())

    def _under_axes(self, planned: PlannedTrial) -> list[str]:
        return _under(self._roots[planned.method], tuple(planned.settings))


@lru_cache(maxsize=256)
def _under(roots: tuple[str, ...], keys: tuple[str, ...]) -> list[str]:
    """The keys that are one of the roots or an option of one, in the order of the roots."""
    return [key for root in roots for key in keys if key.partition(".")[0] == root]


def _name(planned: PlannedTrial, words: Iterable[str]) -> str:
    return " ".join(filter(None, [planned.method, *words])) or planned.settings["protocol"]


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
