"""Looking into the values of options, which may be lists, sets, mappings, dataclasses and pydantic models."""

import argparse
import copy
import dataclasses
import datetime
import re
import sys
from collections import deque
from collections.abc import Callable
from enum import Enum
from numbers import Number
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import numpy as np
from pydantic import AnyUrl, BaseModel

from monna.usercode import own_modules

_COLLECTIONS = (list, tuple, set, frozenset, deque)
_JSON_SCALARS = (str, int, float, type(None))
_SCALARS = (
    *_JSON_SCALARS,
    *(bytes, Number, Enum, Path, range, re.Pattern, UUID, AnyUrl),
    *(datetime.date, datetime.time, datetime.timedelta, np.generic),
)


def is_torch_s(value: Any, *types: str) -> bool:
    """Whether it is of one of these types of torch's. If torch has not been imported, no value is."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, tuple(getattr(torch, name) for name in types))


def is_scalar(value: Any) -> bool:
    return isinstance(value, _SCALARS) or is_torch_s(value, "dtype", "device")


def parts_of(value: Any) -> list[Any] | None:
    """The values that it holds, or None if it is not of a kind that holds any."""
    if isinstance(value, _JSON_SCALARS):
        return None
    if isinstance(value, _COLLECTIONS):
        return list(value)
    if isinstance(value, dict):
        return [*value, *value.values()]
    if fields := _fields(value):
        return list(fields.values())
    return None


def is_plain(value: Any) -> bool:
    """Whether it is mere data: scalars and arrays, in any containers."""
    parts = vars(value).values() if isinstance(value, SimpleNamespace | argparse.Namespace) else parts_of(value)
    if parts is None:
        return is_scalar(value) or isinstance(value, np.ndarray) or is_torch_s(value, "Tensor")
    return all(map(is_plain, parts))


def is_told_by_repr(value: Any) -> bool:
    """Whether its `repr` says all there is to it, and says the same in every process."""
    if is_scalar(value):
        return True
    if isinstance(value, type):
        return own_modules.is_importable(value.__module__) and not own_modules.own_file(value.__module__)
    if (parts := parts_of(value)) is None:
        return False
    # The order of a set follows the hashes of its members, and only numbers hash alike in every process.
    if isinstance(value, set | frozenset) and len(parts) > 1:
        return all(isinstance(part, Number) for part in parts)
    return all(map(is_told_by_repr, parts))


def paths_in(value: Any) -> list[Path]:
    if isinstance(value, _JSON_SCALARS):  # nearly all are, and a large grid has a million
        return []
    if isinstance(value, Path):
        return [value]
    return [path for part in parts_of(value) or () for path in paths_in(part)]


def with_paths(value: Any, replacement: Callable[[Path], Any]) -> Any:
    """A value of the same shape, with a replacement for each path in it."""
    if isinstance(value, Path):
        return replacement(value)
    if not paths_in(value):
        return value
    if isinstance(value, dict):
        return {with_paths(key, replacement): with_paths(item, replacement) for key, item in value.items()}
    if isinstance(value, _COLLECTIONS):
        build = getattr(value, "_make", type(value))  # a named tuple's constructor takes no list
        return build([with_paths(item, replacement) for item in value])
    changed = copy.copy(value)
    for name, field in _fields(value).items():
        object.__setattr__(changed, name, with_paths(field, replacement))  # it may be frozen
    return changed


def in_order(value: Any) -> Any:
    """With its mappings sorted. The order in which one was written changes no id, so it must change no result."""
    if type(value) is dict:
        return {key: in_order(value[key]) for key in sorted(value, key=str)}
    if type(value) in (list, tuple):
        return type(value)(map(in_order, value))
    return value


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return dict(value)
    # monna's own dataclasses are components and their defaults, which answer for their own options.
    if dataclasses.is_dataclass(type(value)) and not type(value).__module__.startswith("monna."):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}
