"""Noticing what a script has set in a plug-in, or in a module that a plug-in imports.

A plug-in's id is the same for every program, so it covers only the modules' texts, and the plug-in gets only those.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from monna.errors import SettingError
from monna.usercode.fingerprint import Fingerprint
from monna.usercode.values import is_plain, parts_of

# For each module's file, the (name, digest) of every value that its text or a plug-in has given it.
_usual: defaultdict[Path, set[tuple[str, str]]] = defaultdict(set)


def accept(module: ModuleType) -> None:
    """Note the module's values as usual. Call this only when no script can have changed them."""
    _usual[file_of(module)].update(_digests(module))


def check(module: ModuleType) -> None:
    """Refuse a value that was never accepted. A list or mapping that starts empty is taken for a cache."""
    usual, empty = _usual[file_of(module)], _digest([])
    caches = {name for name, digest in usual if digest == empty}
    for name, digest in _digests(module):
        if (name, digest) not in usual and name not in caches:
            raise SettingError(
                "plugins",
                f"{module.__name__}.{name} is not what the text of {file_of(module)} makes it, and a plug-in gets "
                "only that text. Write the value in that file, or make it an option of the component. If the file "
                "was edited after this program imported it, start Python anew. If the value changes by itself and "
                "affects no result, start its name with `_`.",
            )


def file_of(module: ModuleType) -> Path:
    return Path(vars(module).get("__file__") or "").resolve()


def _digests(module: ModuleType) -> Iterator[tuple[str, str]]:
    for name, value in _public(module):
        if _is_a_setting(value):
            yield name, _digest(value)
        elif isinstance(value, type) and value.__module__ == module.__name__:
            yield from ((f"{name}.{key}", _digest(member)) for key, member in _public(value) if _is_a_setting(member))


def _public(owner: ModuleType | type) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in vars(owner).items() if not name.startswith("_")]


def _is_a_setting(value: Any) -> bool:
    """Whether it is plain data, or code that a script has put in the place of the module's."""
    if isinstance(value, FunctionType | type):
        return value.__module__ == "__main__"
    return is_plain(value)


def _digest(value: Any) -> str:
    """A hash that leaves out the value's classes, since each copy of a module has its own."""
    if isinstance(value, Enum):
        return value.name
    if (parts := parts_of(value)) is None:
        return Fingerprint(value).digest
    digests = list(map(_digest, parts))
    return Fingerprint(sorted(digests) if isinstance(value, set | frozenset) else digests).digest
