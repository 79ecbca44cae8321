"""Fixed lists of attacks that fail in different ways. A released suite never changes: a better one gets a new name."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from monna.config.options import canonical

Members = tuple[str | dict[str, Any], ...]

_SUITE_1: Members = (
    "sign_flip",
    "nan",
    {"name": "fang", "against": "krum"},
    {"name": "foe", "aim": "distance"},
    {"name": "alie", "z": "search_positive", "aim": "distance"},
    "ascent",
    {"name": "ascent", "smoothing": 0.9, "apart": True},
    {"name": "ascent", "direction": "signs", "smoothing": 0.9},
    {"name": "ascent", "shadow": 0.1},
    "rop",
)
_SUITE_2: Members = (
    "nan",
    "foe",
    "ascent",
    {"name": "ascent", "direction": "best", "smoothing": 0.9, "apart": True},
    {"name": "ascent", "shadow": 0.1},
    {"name": "ascent", "shadow": 0.3, "apart": True},
    "steady",
    "swell",
    "planned",
    {"name": "sybil", "scale": 3},
    "aligned",
)

SUITES: Mapping[str, Members] = MappingProxyType({"suite_1": _SUITE_1, "suite_2": _SUITE_2})
"""The attacks that each suite stands for, as a sweep file would write them, under the suite's name."""
GRAPH_SUITES: Mapping[str, Members] = MappingProxyType(
    {name: (*attacks, "dissensus", "spectral") for name, attacks in SUITES.items()}
)
"""The attacks that each suite stands for on a graph, where it has further ones."""
STANDARD = "suite_2"


def suite_named(attack: object) -> str | None:
    """The suite that an attack, as a file would write it, stands for."""
    name = attack.get("name") if isinstance(attack, Mapping) else attack
    return canonical(name) if isinstance(name, str) and canonical(name) in SUITES else None
