"""From a sweep file to a sweep: load its plug-ins, cross its axes, and check each trial."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import monna.plugins
from monna.capture import Capture
from monna.errors import nearest
from monna_sweeps.console import say
from monna_sweeps.errors import InputError
from monna_sweeps.spec import facts, labels, schema, suites
from monna_sweeps.spec.axes import is_met_by_all
from monna_sweeps.spec.file import Given, blamed, head, path_of, plugin_files, read
from monna_sweeps.spec.grid import Grid
from monna_sweeps.spec.keys import is_defenders
from monna_sweeps.spec.naming import Names
from monna_sweeps.spec.plan import Cell, trials_of
from monna_sweeps.spec.sweep import Sweep

MAX_CELLS = 100_000
_CELLS_A_LINE = 10_000


def load(given: Given, overrides: Sequence[str]) -> Sweep:
    if monna.plugins.are_being_loaded():
        raise InputError(
            "a file that defines components calls monna_sweeps as it is imported, and would do so on every worker. "
            'Put that call under `if __name__ == "__main__":`.'
        )
    file = path_of(given)
    with blamed(file):
        document = read(given, overrides)
        written, place = schema.validate(document.content), file.resolve()
        use_plugins(plugin_files(place, written))
        capture = Capture(place.parent)
        grid = Grid(suites.as_axis(written), capture, document.tight_commas)
        cells = list(_cells(grid))
        labels.check_distinct({repr(each): each for cell in cells if (each := cell.values.get("attack"))}.values())
        trials = trials_of(cells)
        search = _checked(written.search, grid, cells) if written.search else None
        names = Names(trials + grid.extremes, {label: method.varied for label, method in grid.methods.items()})
        for cell in cells:
            if cell.trial:
                names.give(cell.trial)
        return Sweep(
            file=file,
            name=written.name,
            axes=_axes(grid, cells),
            paired=_paired(grid),
            own_axes=grid.own_axes,
            methods=list(written.methods),
            crossed={label or "": list(method.axes) for label, method in grid.methods.items()},
            any_f=[label or "" for label, method in grid.methods.items() if method.takes_any_f],
            cells=cells,
            search=search,
            report=written.report,
            rhos=facts.rhos(capture),
            moves={},
            corrections={},
            resources=written.resources,
            checkpoint=written.checkpoint,
            place=place,
            overrides=list(overrides),
            document=document,
            capture=capture,
            sources=monna.plugins.loaded(),
            grid=grid,
            names=names,
        )


def use_plugins(files: list[Path]) -> None:
    for file in files:
        head(file, 0)
    if len({file.name for file in files}) < len(files):
        raise InputError("plugins: two files have the same name. Rename one.")
    monna.plugins.use_for_sweep(files)


def _cells(grid: Grid) -> Iterator[Cell]:
    if (size := grid.size) > MAX_CELLS:
        raise InputError(f"the grid has {size:,} cells, and the limit is {MAX_CELLS:,} trials. Split the sweep.")
    for count, cell in enumerate(grid.cells(), 1):
        yield cell
        if not count % _CELLS_A_LINE:
            say(f"Checked {count:,} of {size:,} cells.")


def _axes(grid: Grid, cells: list[Cell]) -> dict[str, list[Any]]:
    """With the whole numbers that shares come to, in their place."""
    if all(type(f) is int for f in grid.axes.get("f", [])):
        return grid.axes
    return grid.axes | {"f": sorted({cell.values["f"] for cell in cells})}


def _paired(grid: Grid) -> list[list[str]]:
    """A share makes f vary with n, as if the two were paired."""
    paired = [group for method in grid.methods.values() for group in method.paired]
    if any("%" in str(f) for f in grid.axes.get("f", [])):
        paired += [[size, "f"] for size in ("n", "honest") if size in grid.axes]
    return paired


def _checked(search: schema.Search, grid: Grid, cells: list[Cell]) -> schema.Search:
    """The search with all that it chooses spelt out in `tune`, if it fits the grid."""
    tune, trials = [axis for axis in search.tuned if search.tune or axis in grid.axes], trials_of(cells)
    paired = _paired(grid)
    for axis in search.tune or []:
        if not is_defenders(axis):
            raise InputError(f"search.tune: a defender cannot choose `{axis}`, so all its values must run.")
        if axis not in grid.axes:
            raise InputError(f"search.tune: `{axis}` is an axis of no grid.{nearest(axis, grid.axes)}")
        if any(axis in group and any(map(is_met_by_all, group)) for group in paired):
            raise InputError(f"search.tune: each value of `{axis}` must meet all attacks and seeds, so unpair it.")
    _check_sampling(search, cells)
    unpaired = [grid.axes[axis] for axis in tune if not any(axis in group for group in paired)]
    if search.widen and not any(
        values[1:] and all(type(each) in (int, float) for each in values) for values in unpaired
    ):
        raise InputError(
            "search.widen needs a tuned, unpaired axis of two or more numbers, whose spacing it continues."
        )
    if not all(planned.validation for planned in trials):
        raise InputError("a search looks at validation data only, and `validation` is 0. Raise it, or drop `search`.")
    within = search.breakdown.within if search.breakdown else 0
    if within >= 1 and any(planned.measure.is_share for planned in trials):
        raise InputError(f"search.breakdown.within: accuracy is a fraction, so write {within / 100:g} for {within:g}%.")
    return search.model_copy(update={"tune": list(dict.fromkeys([*tune, *search.sample]))})


def _check_sampling(search: schema.Search, cells: list[Cell]) -> None:
    if not search.sample:
        if "budget" in search.model_fields_set:
            raise InputError("search.budget counts the candidates of `search.sample`, and there is none.")
        return
    if search.widen:
        raise InputError("search.widen cannot go with `search.sample`. Give that a wider range instead.")
    for key in search.sample:
        if not any(key in cell.ranges for cell in cells):
            known = {name for planned in trials_of(cells) for name in planned.settings if is_defenders(name)}
            if key in known:
                raise InputError(f"search.sample: every method that has `{key}` sets it, so none would sample it.")
            raise InputError(f"search.sample: no method has `{key}`.{nearest(key, known)}")
    if (size := sum(search.budget if cell.ranges else 1 for cell in cells)) > MAX_CELLS:
        raise InputError(f"search.budget: it makes {size:,} cells, and the limit is {MAX_CELLS:,} trials.")
