"""Whether a file's `search` fits its grid."""

from __future__ import annotations

from monna.errors import nearest
from monna_sweeps.errors import InputError
from monna_sweeps.spec.grid import Cell, Grid
from monna_sweeps.spec.keys import is_defenders
from monna_sweeps.spec.schema import Search


def checked(search: Search, grid: Grid, cells: list[Cell]) -> Search:
    """With `tune` spelt out."""
    tune = ["lr"] * ("lr" in grid.axes) if search.tune is None else search.tune
    for axis in tune:
        if not is_defenders(axis):
            raise InputError(f"search.tune: a defender cannot choose `{axis}`, so all its values must run.")
        if axis not in grid.axes:
            raise InputError(f"search.tune: `{axis}` is an axis of no grid.{nearest(axis, grid.axes)}")
    widened = [grid.axes[axis] for axis in tune if all(type(value) in (int, float) for value in grid.axes[axis])]
    if search.widen and not any(values[1:] for values in widened):
        raise InputError("search.widen needs a tuned axis of two or more numbers, whose spacing it continues.")
    trials = [cell.trial for cell in cells if cell.trial]
    if not all(trial.validation for trial in trials):
        raise InputError("a search looks at validation data only, and `validation` is 0. Raise it, or drop `search`.")
    within = search.breakdown.within if search.breakdown else 0
    if within >= 1 and any(trial.task().score == "accuracy" for trial in trials):
        raise InputError(f"search.breakdown.within: accuracy is a fraction, so write {within / 100:g} for {within:g}%.")
    return search.model_copy(update={"tune": tune})
