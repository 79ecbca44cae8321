"""What bad input raises."""

import difflib
import re
from collections.abc import Iterable


class SettingError(ValueError):
    """Refuses a setting. Raise it from a component's checks, and a sweep stops with the message before it trains.

    Args:
        key: The setting's dotted name, such as `attack.z`.
        problem: What is wrong with it, and what to do.
    """

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


class BoundError(SettingError):
    """Refuses settings that are valid one by one, such as an (n, f) that the rule or the protocol cannot serve.

    A sweep skips that cell, says why, and runs the others.
    """


def nearest(name: object, choices: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name. It suggests the closest choice, or lists them all."""
    known = {choice.lower(): choice for choice in sorted(choices)}
    if close := _abbreviated(str(name), known) or difflib.get_close_matches(str(name).lower(), known, n=1):
        return f" Did you mean {known[close[0]]!r}?"
    return f" Choose from: {', '.join(known.values())}." if known else " There are none."


def _abbreviated(name: str, known: Iterable[str]) -> list[str]:
    """Those whose words start as the name's do: `GeoMed` is nearer to `meamed` than to what it stands for."""
    parts = re.findall(r"[A-Z]?[a-z0-9]+", name)
    pattern = "_".join(rf"{part.lower()}[a-z0-9]*" for part in parts)
    return [choice for choice in known if len(parts) > 1 and re.fullmatch(pattern, choice)]
