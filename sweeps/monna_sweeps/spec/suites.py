"""`attack: suite_1`, which stands for that suite's attacks, one trial each."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from monna.config import registry
from monna.config.options import canonical
from monna.config.suites import GRAPH_SUITES, SUITES, suite_named
from monna_sweeps.errors import InputError
from monna_sweeps.spec.schema import SweepFile

_PROTOCOL = ("protocol", "protocol.name")


def expanded(written: SweepFile) -> tuple[SweepFile, list[Any]]:
    """And those of its attacks that only the cells on a graph get."""
    trial, grid = dict(written.trial), dict(written.grid)
    for label, method in written.methods.items():
        if suite := suite_named(method.get("attack")):
            raise InputError(f"method `{label}`: {suite} is several attacks, so put it under `grid.attack`.")
    if (suite := suite_named(trial.get("attack"))) and "attack" not in grid:
        if own := [label for label, method in written.methods.items() if "attack" in method]:
            raise InputError(f"method `{own[0]}` sets `attack`, but {suite} makes that an axis for all methods.")
        grid = {"attack": [trial.pop("attack")], **grid}
    if not (suites := [value for value in grid.get("attack", []) if suite_named(value)]):
        return written, []
    options = [key for part in (trial, grid, *written.methods.values()) for key in part if key.startswith("attack.")]
    options += [f"attack.{key}" for value in suites if isinstance(value, dict) for key in value if key != "name"]
    if options:
        raise InputError(
            f"`{options[0]}` cannot go with a suite, which has nothing to tune. List that attack beside it."
        )
    anywhere = _members(grid["attack"], SUITES)
    protocols = [part.get(key) for part in (trial, *written.methods.values()) for key in _PROTOCOL]
    protocols += [value for key in _PROTOCOL for value in grid.get(key, [])]
    members = GRAPH_SUITES if any(map(is_on_graph, protocols)) else SUITES
    _check_built_in(_members(suites, members))
    grid["attack"] = _members(grid["attack"], members)
    on_graphs = [attack for attack in grid["attack"] if attack not in anywhere]
    return written.model_copy(update={"trial": trial, "grid": grid}), on_graphs


def is_on_graph(protocol: Any) -> bool:
    """Of a protocol as a file writes it."""
    entry = registry.protocol.entries.get(
        canonical(str(protocol.get("name") if isinstance(protocol, dict) else protocol))
    )
    return entry is not None and "topology" in getattr(entry.target, "defaults", {})


def _members(values: list[Any], suites: Mapping[str, Sequence[Any]]) -> list[Any]:
    listed = (suites[suite] if (suite := suite_named(value)) else [value] for value in values)
    return [copy.deepcopy(attack) for attacks in listed for attack in attacks]


def _check_built_in(suite: Sequence[Any]) -> None:
    for attack in suite:
        if (name := attack["name"] if isinstance(attack, dict) else attack) in registry.attack.displaced:
            raise InputError(
                f"a suite needs the built-in attack `{name}`, whose name a plug-in has taken. Rename yours."
            )
