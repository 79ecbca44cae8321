"""`attack: suite_1`, which stands for that suite's attacks, one trial each."""

from __future__ import annotations

import copy
from typing import Any

from monna.config.suites import SUITES, suite_named
from monna_sweeps.errors import InputError
from monna_sweeps.spec.schema import SweepFile


def expanded(written: SweepFile) -> SweepFile:
    trial, grid = dict(written.trial), dict(written.grid)
    for label, method in written.methods.items():
        if suite := suite_named(method.get("attack")):
            raise InputError(f"method `{label}`: {suite} is several attacks, so put it under `grid.attack`.")
    if (suite := suite_named(trial.get("attack"))) and "attack" not in grid:
        if own := [label for label, method in written.methods.items() if "attack" in method]:
            raise InputError(f"method `{own[0]}` sets `attack`, but {suite} makes that an axis for all methods.")
        grid = {"attack": [trial.pop("attack")], **grid}
    if not (suites := [value for value in grid.get("attack", []) if suite_named(value)]):
        return written
    options = [key for part in (trial, grid, *written.methods.values()) for key in part if key.startswith("attack.")]
    options += [f"attack.{key}" for value in suites if isinstance(value, dict) for key in value if key != "name"]
    if options:
        raise InputError(
            f"`{options[0]}` cannot go with a suite, which has nothing to tune. List that attack beside it."
        )
    grid["attack"] = [attack for value in grid["attack"] for attack in _members(value)]
    return written.model_copy(update={"trial": trial, "grid": grid})


def _members(value: Any) -> list[Any]:
    return copy.deepcopy(list(SUITES[suite])) if (suite := suite_named(value)) else [value]
