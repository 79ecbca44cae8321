"""On a worker, a trial is refused whatever its id does not cover, since its result would be stored under that id.

The id is worked out by reading the code, and so misses a name that the code puts together as it runs.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from monna.errors import SettingError


@dataclass(frozen=True)
class Confinement:
    barred: Collection[tuple[str, str]] = ()
    """The kinds and names of the user's components that the id leaves out."""
    copies: Path | None = None
    """The folder with the files that the launcher sent."""


current: Confinement | None = None
"""None anywhere but on a worker."""


def check_component(kind: str, name: str) -> None:
    if current and (kind, name) in current.barred:
        remedy = "Write its whole name in the code that uses it, or give the name as an option."
        raise SettingError(kind, f"the trial uses {name}, whose code does not count in its id. {remedy}")


def refuse_module(name: str) -> NoReturn:
    remedy = "Import it with an `import` statement, and make any change to `sys.path` outside functions."
    raise SettingError("plugins", f"the trial imports {name}, whose code does not count in its id. {remedy}")


def check_paths(component: str, paths: Iterable[Path]) -> None:
    for path in paths:
        if current and not (current.copies and path.is_relative_to(current.copies)):
            remedy = f"Give the component that calls {component} a `Path` option for it, and pass that on."
            raise SettingError("path", f"{component} reads {path}, which does not count in the trial's id. {remedy}")
