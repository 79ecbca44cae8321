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
from monna.usercode.fingerprint import Fingerprint, is_plain
from monna.usercode.values import parts_of

# By a module's file, each name with the digest of a value that monna has seen it get without a script.
_usual: defaultdict[Path, set[tuple[str, str]]] = defaultdict(set)


def accept(module: ModuleType) -> None:
    """Its values are what its text, or a plug-in, has made them."""
    _usual[file_of(module)].update(_digests(module))


def check(module: ModuleType) -> None:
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
    """Or code that a script has put in the place of the module's."""
    if isinstance(value, FunctionType | type):
        return value.__module__ == "__main__"
    return is_plain(value)


def _digest(value: Any) -> str:
    """Without the code of its classes, of which each copy of a module has its own."""
    if isinstance(value, Enum):
        return value.name
    if (parts := parts_of(value)) is None:
        return Fingerprint(value).digest
    digests = list(map(_digest, parts))
    return Fingerprint(sorted(digests) if isinstance(value, set | frozenset) else digests).digest
