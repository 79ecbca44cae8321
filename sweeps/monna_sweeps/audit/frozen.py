"""The sweeps that an audit runs. A released one never changes, or verdicts could not be compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from monna.config.options import canonical
from monna.errors import nearest
from monna_sweeps.audit.entrant import Entrant
from monna_sweeps.errors import InputError


@dataclass(frozen=True)
class Setting:
    """One situation in which an audit tries a rule."""

    trial: dict[str, Any]
    """Its protocol, n and f, and whatever else it does not share with the others."""
    is_ranked: bool = True
    """Whether it counts in the worst case and the place. One that does not is shown beside them."""
    backdoors: Sequence[Any] = ()
    """The attacks that it has in place of the suite."""
    solo_rounds: int | None = None
    """The rounds of training alone that it is compared with: as many steps as a node can take in it."""


@dataclass(frozen=True)
class Audit:
    """A frozen sweep, which lacks only the rule. It tunes nothing."""

    name: str
    suite: str
    """The suite of attacks that it runs."""
    trial: dict[str, Any]
    """What all its trials share."""
    settings: dict[str, Setting]
    seeds: list[int]

    @property
    def ranked(self) -> list[str]:
        return [name for name, setting in self.settings.items() if setting.is_ranked]

    def narrowed(self, setting: str) -> Audit:
        """Return the audit with that setting alone, which it then ranks on. Its trials are some of the whole one's."""
        name = canonical(setting)
        if name not in self.settings:
            raise InputError(f"--setting: {self.name} has no {setting!r}. Choose from {', '.join(self.settings)}.")
        return replace(self, settings={name: replace(self.settings[name], is_ranked=True)})

    def sweep(self, entrants: Sequence[Entrant]) -> dict[str, Any]:
        """Return the content of its sweep file. In a clean run, the rule still assumes f bad vectors."""
        methods = {}
        for entrant in entrants:
            for name, setting in self.settings.items():
                attacked, clean = method_labels(entrant.label, name)
                methods[clean] = setting.trial | {"f": 0, "f_declared": setting.trial["f"]} | entrant.settings
                methods[attacked] = setting.trial | entrant.settings
        grid = {"attack": [self.suite], "seed": self.seeds}
        return {"name": f"audit {self.name}", "trial": self.trial, "methods": methods, "grid": grid}


@dataclass(frozen=True)
class TunedAudit(Audit):
    """An audit that searches each setting for the rule's best candidate, and compares it with training alone."""

    rates: list[float]
    """The candidates of a rule that has no option to tune."""
    fewer_rates: list[float]
    """Half as many, which are crossed with the two values of a rule's main option."""

    def sweep(self, entrants: Sequence[Entrant]) -> dict[str, Any]:
        methods, tuned = {}, {"lr"}
        for name, setting in self.settings.items():
            for entrant in entrants:
                label, _ = method_labels(entrant.label, name)
                methods[label] = self._searched(entrant, setting)
                tuned |= entrant.tuned.keys()
            if setting.solo_rounds:
                alone = {"protocol": "solo", "n": setting.trial["n"], "momentum": 0.9, "rounds": setting.solo_rounds}
                methods[solo_label(name)] = alone | {"grid": {"lr": list(self.rates)}}
        return {
            "name": f"audit {self.name}",
            "trial": self.trial,
            "methods": methods,
            "grid": {"seed": self.seeds},
            "search": {"tune": sorted(tuned)},
            "checkpoint": {"keep": "none"},
        }

    def _searched(self, entrant: Entrant, setting: Setting) -> dict[str, Any]:
        """The rule cannot tell the clean run from the others, so the search makes one choice for all of them."""
        world = dict(setting.trial)
        f = world.pop("f")
        rates = self.fewer_rates if entrant.tuned else self.rates
        grid = {"f": [0, f], "attack": list(setting.backdoors or [self.suite]), "lr": list(rates), **entrant.tuned}
        return world | {"f_declared": f} | entrant.settings | {"grid": grid}


def method_labels(rule: str, setting: str) -> tuple[str, str]:
    """Return the label of the rule's method, and that of its clean runs where they are a method of their own."""
    return f"{rule}, {setting}", f"{rule}, {setting}, clean"


def solo_label(setting: str) -> str:
    return f"Training alone, {setting}"


_DIGITS = {
    "dataset": "digits",
    "model": {"name": "mlp", "hidden": 32},
    "partition": {"name": "dirichlet", "alpha": 1},
    "trusted": 100,
}
_FASHION = _DIGITS | {"dataset": "fashion_mnist"}
# f is the most that the bound of every built-in rule allows.
_PEERS = {"protocol": {"name": "monna", "reach": "auto"}, "n": 13, "f": 2, "momentum": 0.9}
_SERVER = {"protocol": "dsgd", "n": 15, "f": 3, "momentum": 0.9}
# The rule is told of all three attackers, and not of their share of a round, which they would often exceed.
_FEDAVG = {"name": "fedavg", "clients_per_round": 15, "assumed_bad": 3, "local_steps": 5, "weighting": "uniform"}
_FEDERATED = {"protocol": _FEDAVG, "n": 30, "f": 3, "rounds": 20}
_BACKDOORS = ({"name": "backdoor", "boost": "search"}, "learnt_trigger")

_QUICK_2 = TunedAudit(
    "quick_2",
    "suite_2",
    _DIGITS | {"rounds": 100, "eval_every": 20},
    {
        "peers": Setting(_PEERS, solo_rounds=100),
        "server": Setting(_SERVER, solo_rounds=100),
        "backdoor": Setting(_FEDERATED, is_ranked=False, backdoors=_BACKDOORS),
    },
    seeds=[1, 2, 3],
    rates=[0.05, 0.1, 0.3, 1],
    fewer_rates=[0.1, 0.3],
)
_STANDARD_2 = TunedAudit(
    "standard_2",
    "suite_2",
    _FASHION | {"rounds": 100, "eval_every": 50},
    {
        "peers": Setting(_PEERS, solo_rounds=100),
        "server": Setting(_SERVER, solo_rounds=100),
        "federated": Setting(_FEDERATED, solo_rounds=100),
        "one_third": Setting(_SERVER | {"f": 5}, is_ranked=False, solo_rounds=100),
        "backdoor": Setting(_FEDERATED, is_ranked=False, backdoors=_BACKDOORS),
    },
    seeds=[1, 2, 3],
    rates=[0.02, 0.05, 0.1, 0.3],
    fewer_rates=[0.05, 0.3],
)

_SETTINGS_1 = {
    "peers": Setting({"protocol": {"name": "monna", "reach": "all"}, "n": 13, "f": 2}),
    "server": Setting({"protocol": "dsgd", "n": 15, "f": 3}),
}
_QUICK_1 = Audit(
    "quick_1", "suite_1", _DIGITS | {"lr": 0.3, "momentum": 0.9, "rounds": 100, "eval_every": 20}, _SETTINGS_1, [1, 2]
)
_STANDARD_1 = Audit(
    "standard_1", "suite_1", _FASHION | {"lr": 0.1, "momentum": 0.9, "rounds": 200, "eval_every": 50}, _SETTINGS_1, [1]
)

AUDITS = {audit.name: audit for audit in (_QUICK_2, _STANDARD_2, _QUICK_1, _STANDARD_1)}


def named(name: str) -> Audit:
    if canonical(name) not in AUDITS:
        raise InputError(f"--suite: there is no audit {name!r}.{nearest(name, AUDITS)}")
    return AUDITS[canonical(name)]


def is_tuned(name: str) -> bool:
    return isinstance(named(name), TunedAudit)
