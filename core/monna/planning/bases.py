"""Checking that a component which is a class fits its base."""

import difflib
import inspect
from functools import lru_cache
from typing import cast

from monna.config.choice import Choice
from monna.config.options import Configurable
from monna.errors import SettingError


def check_base(key: str, choice: Choice, base: type[Configurable]) -> None:
    if not choice.entry.is_a(base):
        raise SettingError(key, f"{choice.name} must be a subclass of monna.{base.__name__}.")


def check_methods(key: str, choice: Choice, base: type[Configurable], needed: tuple[str, ...] = ()) -> None:
    """It overrides one of the `needed` methods, and misspells none: the base's would silently run instead."""
    check_base(key, choice, base)
    if problem := _misfit(choice.entry.target, cast(type, base), needed):
        raise SettingError(key, choice.name + problem)


@lru_cache(maxsize=256)
def _misfit(target: type, base: type, needed: tuple[str, ...]) -> str:
    ours, theirs = (dict(inspect.getmembers(each, inspect.isfunction)) for each in (target, base))
    inherited = [name for name in theirs if ours.get(name) is theirs[name] and not name.startswith("_")]
    for name in ours.keys() - theirs.keys():
        for meant in difflib.get_close_matches(name, inherited, n=1, cutoff=0.88):
            return f" defines {name}, which is never called. Did you mean {meant!r}?"
    if needed and set(needed) <= set(inherited):
        return f", as a monna.{base.__name__}, must define {' or '.join(needed)}."
    return ""
