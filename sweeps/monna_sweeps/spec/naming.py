"""The names of trials, and the words for values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import monna


@dataclass(frozen=True)
class PlannedTrial:
    id: str
    trial: monna.Trial
    method: str | None
    """The label of the first cell that has this trial."""
    name: str
    """The method and the settings that the grid varies."""
    group: str
    """The name without the seed."""


class Names:
    """Names each trial by its own settings, so that a name never depends on how a value was spelt.

    What a name shows is decided by the trials that the file lists, so those that a search adds rename none.
    """

    def __init__(
        self, listed: Mapping[str, tuple[monna.Trial, str | None]], varied: Mapping[str | None, list[str]]
    ) -> None:
        self._varied = {method: ["n" if axis == "honest" else axis for axis in axes] for method, axes in varied.items()}
        self._roots = {
            method: list(dict.fromkeys(axis.partition(".")[0] for axis in axes))
            for method, axes in self._varied.items()
        }
        flats = {trial_id: trial.flat() for trial_id, (trial, _) in listed.items()}
        self._seen: dict[tuple[Any, ...], set[Any]] = defaultdict(set)
        for trial_id, (_, method) in listed.items():
            for key, value in flats[trial_id].items():
                if key.partition(".")[0] in self._roots[method]:
                    self._seen[_scope(flats[trial_id], key, method)].add(value)
        self._named = {
            (trial_id, method): self._name(trial_id, trial, method, flats[trial_id])
            for trial_id, (trial, method) in listed.items()
        }

    def of(self, trial_id: str, trial: monna.Trial, method: str | None) -> PlannedTrial:
        if (trial_id, method) not in self._named:
            self._named[trial_id, method] = self._name(trial_id, trial, method, trial.flat())
        return self._named[trial_id, method]

    def _name(self, trial_id: str, trial: monna.Trial, method: str | None, flat: dict[str, Any]) -> PlannedTrial:
        varied, roots = self._varied[method], self._roots[method]
        keys = [key for key in flat if key in varied or len(self._seen.get(_scope(flat, key, method), ())) > 1]
        keys.sort(key=lambda key: roots.index(key.partition(".")[0]))
        words = {"": method} | {key: f"{key}={flat[key]}" for key in keys}
        name = " ".join(word for word in words.values() if word) or flat["protocol"]
        group = " ".join(word for key, word in words.items() if word and key != "seed") or flat["protocol"]
        return PlannedTrial(trial_id, trial, method, name, group)


def _scope(flat: dict[str, Any], key: str, method: str | None) -> tuple[Any, ...]:
    """An option is shown only where it tells apart two uses of one component."""
    return method, key, flat.get(key.rpartition(".")[0])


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
