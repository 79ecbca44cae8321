"""Each method with the axes that it is crossed with: its own, and those of the grid that it does not pin."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from monna_sweeps.errors import InputError
from monna_sweeps.spec import suites
from monna_sweeps.spec.keys import is_under
from monna_sweeps.spec.schema import SweepFile
from monna_sweeps.spec.settings import is_set, value_in


@dataclass(frozen=True)
class Method:
    label: str | None
    settings: dict[str, Any]
    axes: dict[str, list[Any]]
    own: frozenset[str]
    """The axes that override `trial`, as its settings do."""
    on_graphs: list[Any]
    """The attacks that only its cells on a graph get."""
    takes_any_f: bool = False
    """Whether a breakdown may try any f, rather than those listed."""

    @property
    def varied(self) -> list[str]:
        """In the order of a trial's name, where an axis of its own does not come after the seed."""
        varied = [axis for axis, values in self.axes.items() if len(values) > 1]
        return sorted(varied, key=lambda axis: bool(self.own) and axis == "seed")


def methods_of(written: SweepFile) -> list[Method]:
    labelled: list[tuple[str | None, dict[str, Any]]] = list(written.methods.items()) or [(None, {})]
    for axis in written.grid:
        if all(is_set(settings, axis) for _, settings in labelled):
            raise InputError(f"`{axis}` is set in both `methods` and `grid`, so no method takes that axis. Keep one.")
    methods = [_method(label, settings, written) for label, settings in labelled]
    return _with_f(methods, written) if written.search and written.search.breakdown else methods


def _method(label: str | None, content: dict[str, Any], written: SweepFile) -> Method:
    settings, own = {key: value for key, value in content.items() if key != "grid"}, content.get("grid", {})
    for axis in own:
        if is_set(settings, axis):
            raise InputError(f"method `{label}`: `{axis}` is set in both the method and its `grid`. Keep one of them.")
    # Whoever sets a component that the grid varies leaves the grid's options for it too.
    taken = [axis for axis in written.grid if is_set(settings, axis) or axis in own]
    shared = {axis: values for axis, values in written.grid.items() if axis in own or not is_under(axis, *taken)}
    axes, on_graphs = suites.expanded([written.trial, settings], shared | own)
    return Method(label, settings, axes, frozenset(own), on_graphs)


def _with_f(methods: list[Method], written: SweepFile) -> list[Method]:
    """A breakdown needs f = 0. Where no axis lists its values, it starts from the f of `trial`."""
    if all("f" in method.settings for method in methods):
        raise InputError("search.breakdown: every method sets `f`, so none is left to search. Move `f` to `trial`.")

    def with_f(method: Method) -> Method:
        if "f" not in method.axes:
            first = value_in(written.trial, "f", 0) or 1
            return replace(method, axes={"f": [0, first], **method.axes}, own=method.own | {"f"}, takes_any_f=True)
        if not all(type(f) in (int, float) for f in method.axes["f"]):
            raise InputError("search.breakdown: the values of the axis `f` must be numbers.")
        return replace(method, axes=method.axes | {"f": sorted({0, *method.axes["f"]})})

    return [method if "f" in method.settings else with_f(method) for method in methods]
