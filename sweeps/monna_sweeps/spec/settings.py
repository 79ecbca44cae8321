"""Merging `trial`, a method and one value of each axis into the settings of a cell."""

from __future__ import annotations

from typing import Any

from monna_sweeps.errors import InputError

STAGE_LISTS = ("pre_aggregators", "uplink", "downlink", "augmentation")
_UNSET = object()


def merge(trial: dict[str, Any], method: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """A method overrides `trial`. An axis overrides nothing, since either reading of that could be the wrong one."""
    # A component comes before its options, wherever each is written.
    layers = [(key.count("."), layer, key, value) for layer, part in enumerate((trial, method, values))
              for key, value in part.items()]  # fmt: skip
    settings: dict[str, Any] = {}
    for _, layer, key, value in sorted(layers, key=lambda entry: entry[:2]):
        if layer == 0 and is_set(method, key):
            continue
        others = {"grid": values} if layer < 2 else {"trial": trial, "methods": method, "grid": _without(values, key)}
        for section, part in others.items():
            if is_set(part, key):
                first = ("trial", "methods")[layer] if layer < 2 else section
                raise InputError(f"`{key}` is set in both `{first}` and `grid`. Keep one of them.")
        settings = _assign(settings, key.split("."), value, key)
    return settings


def _without(values: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name != key}


def is_set(part: dict[str, Any], key: str) -> bool:
    return value_in(part, key, _UNSET) is not _UNSET


def value_in(part: dict[str, Any], key: str, otherwise: Any) -> Any:
    """`a.b.c` may be given as such, as `a: {b: {c: ...}}`, or in any form between."""
    if key in part:
        return part[key]
    if "." not in key:
        return otherwise
    nested = (
        value_in(stage, key.removeprefix(f"{name}."), _UNSET)
        for name, value in part.items()
        if key.startswith(f"{name}.")
        for stage in (value if isinstance(value, list) else [value])
        if isinstance(stage, dict)
    )
    return next((value for value in nested if value is not _UNSET), otherwise)


def _assign(target: Any, path: list[str], value: Any, key: str) -> Any:
    """A copy of `target` with `path` set. Nothing changes in place, as YAML's aliases share their values."""
    if not path:
        return value
    head, *rest = path
    if isinstance(target, list):
        index, rest = (int(head), rest) if head.isdecimal() else (0, path)
        if index >= len(target) or (len(target) > 1 and not head.isdecimal()):
            name = key.partition(".")[0]
            raise InputError(
                f"`{key}` does not point at one stage, as `{name}` has {len(target)}. "
                f"With several, count from 0, as in `{name}.0.{path[-1]}`."
            )
        return [*target[:index], _assign(target[index], rest, value, key), *target[index + 1 :]]
    options = target if isinstance(target, dict) else {} if target is None else {"name": target}
    inner = options.get(head)
    if rest and head in STAGE_LISTS and not isinstance(inner, list):
        inner = [] if inner is None else [inner]
    return {**options, head: _assign(inner, rest, value, key)}
