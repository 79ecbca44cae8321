"""The sweeps that an audit runs. A released one never changes, or verdicts could not be compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from monna.config.options import canonical
from monna.errors import nearest
from monna_sweeps.audit.entrant import Entrant
from monna_sweeps.errors import InputError


@dataclass(frozen=True)
class Audit:
    """A frozen sweep, which lacks only the rule."""

    name: str
    suite: str
    """The suite of attacks that it runs."""
    trial: dict[str, Any]
    """What all its trials share."""
    settings: dict[str, dict[str, Any]]
    """The protocol, n and f of each setting, by name."""
    seeds: list[int]

    def sweep(self, entrants: Sequence[Entrant], further_attacks: Sequence[Any] = ()) -> dict[str, Any]:
        """Return the content of its sweep file. In a clean run, the rule still assumes f bad vectors."""
        methods = {}
        for entrant in entrants:
            for name, setting in self.settings.items():
                clean = setting | {"f": 0, "f_declared": setting["f"]}
                methods[method_label(entrant, name, is_attacked=False)] = clean | entrant.settings
                methods[method_label(entrant, name, is_attacked=True)] = setting | entrant.settings
        grid = {"attack": [self.suite, *further_attacks], "seed": self.seeds}
        return {"name": f"audit {self.name}", "trial": self.trial, "methods": methods, "grid": grid}


# f is the most that the bound of every built-in rule allows.
_SETTINGS = {
    "peers": {"protocol": {"name": "monna", "reach": "all"}, "n": 13, "f": 2},
    "server": {"protocol": "dsgd", "n": 15, "f": 3},
}
_DIGITS = {
    "dataset": "digits",
    "model": {"name": "mlp", "hidden": 32},
    "partition": {"name": "dirichlet", "alpha": 1},
    "trusted": 100,
    "lr": 0.3,
    "momentum": 0.9,
    "rounds": 100,
    "eval_every": 20,
}
_FASHION = _DIGITS | {"dataset": "fashion_mnist", "lr": 0.1, "rounds": 200, "eval_every": 50}
AUDITS = {
    "quick_1": Audit("quick_1", "suite_1", _DIGITS, _SETTINGS, seeds=[1, 2]),
    "standard_1": Audit("standard_1", "suite_1", _FASHION, _SETTINGS, seeds=[1]),
}


def named(name: str) -> Audit:
    if canonical(name) not in AUDITS:
        raise InputError(f"--suite: there is no audit {name!r}.{nearest(name, AUDITS)}")
    return AUDITS[canonical(name)]


def method_label(entrant: Entrant, setting: str, is_attacked: bool) -> str:
    return f"{entrant.label}, {setting}" if is_attacked else f"{entrant.label}, {setting}, clean"
