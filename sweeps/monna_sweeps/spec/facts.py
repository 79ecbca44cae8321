"""Asking a trial and its components for all that a plan says of it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import monna
from monna.capture import Capture
from monna.config import identity, registry
from monna.config.choice import Choice, choose
from monna.config.registry import Default
from monna.config.settings import Settings
from monna.config.suites import GRAPH_SUITES, STANDARD
from monna_sweeps.spec.attack_texts import explained
from monna_sweeps.spec.family import Member
from monna_sweeps.spec.measure import Measure
from monna_sweeps.spec.naming import spelt
from monna_sweeps.spec.plan import PlannedTrial


class Facts:
    """Make one after the plug-ins are loaded."""

    def __init__(self) -> None:
        attacks = Default(registry.attack, "")
        self._suite = {spelt(each): choose(attacks, each, "attack") for each in _not_hidden(GRAPH_SUITES[STANDARD])}
        self._graphs: dict[bytes, monna.Graph] = {}

    def of(self, member: Member, method: str | None) -> PlannedTrial:
        """It has no name yet, since a name shows what sets it apart from the other trials."""
        (settings, planned), (by_text, by_syntax) = member.ask(self._without_dials), member.ask(_identities)
        return planned(
            id=identity.id_with_dials(by_text, member.dials),
            code_id=None if by_syntax is None else identity.id_with_dials(by_syntax, member.dials),
            method=method,
            name="",
            group="",
            settings=settings | {key: value for key, value in member.dials.items() if key in settings},
            seed=member.dials["seed"],
            validation=member.dials["validation"],
        )

    def _without_dials(self, trial: monna.Trial) -> tuple[dict[str, Any], Callable[..., PlannedTrial]]:
        """Its `settings` with None for each dial, and a `PlannedTrial` that lacks the facts in which a dial shows."""
        protocol, task, keys, values = trial.protocol(), trial.task(), Settings.model_fields, trial.without_dials()
        settings = trial.flattened(dict.fromkeys(keys) | values)
        components = {key: value for key, value in values.items() if isinstance(value, Choice)}
        unread = {key: getattr(trial, key) for key in keys if key not in settings and key not in components}
        graph, has_own_code = protocol.graph(trial), bool(trial.sources())
        return _plain(settings), partial(
            PlannedTrial,
            ignored=_plain({key: value for key, value in unread.items() if value is not None}),
            components=_plain({key: choice.plain() for key, choice in components.items()}),
            n=trial.n,
            f=trial.f,
            f_declared=trial.f_declared,
            attackers=trial.attackers,
            rounds=trial.rounds,
            fitted_to_length=_fitted_to_length(trial),
            eval_every=trial.eval_every,
            measure=Measure(task.score, bool(task.lower_is_better)),
            has_classes=bool(task.has_classes),
            logs_classes=bool(protocol.logs_classes or trial.attack.spec.poisons),
            has_server=bool(protocol.has_server),
            caveats=trial.caveats(),
            graph=self._shared(graph) if graph else None,
            defends=trial.defends,
            rule_summary=trial.aggregator.entry.summary.replace("`", ""),
            rho=None if trial.pre_aggregators else trial.aggregator.spec.rho,
            attack_summary=explained(trial.attack),
            poisons=trial.attack.spec.poisons,
            suite_attacks=[name for name, attack in self._suite.items() if _amounts_to(trial, attack)],
            own_code={key: _digests(choice) for key, choice in components.items() if not choice.entry.built_in},
            has_own_code=has_own_code,
            is_scripted=has_own_code and trial.is_scripted,
        )

    def _shared(self, graph: monna.Graph) -> monna.Graph:
        """Equal graphs are one object, which is stored once and finds its spectrum once."""
        digest = hashlib.sha256()
        for part in (graph.links, graph.weights, graph.positions):
            digest.update(b"" if part is None else part.tobytes())
        digest.update(repr((graph.honest, graph.names, graph.is_metropolis, graph.b)).encode())
        return self._graphs.setdefault(digest.digest(), graph)


def rhos(capture: Capture) -> dict[str, float]:
    """A script's rule counts only if the sweep uses it, since the plan must hold without that script."""
    own = {name: entry for name, entry in registry.aggregator.own.items() if entry.source or entry in capture.code}
    return {name: entry.spec.rho for name, entry in (registry.aggregator.built_ins | own).items() if entry.spec.rho}


def _identities(trial: monna.Trial) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """What its id and its code id are made from, besides the dials."""
    by_syntax = identity.without_dials(trial, identity.of_syntax) if trial.plugin_files() else None
    return identity.without_dials(trial), by_syntax


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """As they would come back from the store. An option of another type, such as a date, becomes its text."""
    return dict(json.loads(json.dumps(values, default=str)))


def _digests(choice: Choice) -> list[str]:
    return [source.digest for source in choice.sources()]


def _not_hidden(attacks: tuple[str | dict[str, Any], ...]) -> list[str | dict[str, Any]]:
    """Without those whose names the user's components have taken."""
    return [each for each in attacks if not registry.attack.is_hidden(each if isinstance(each, str) else each["name"])]


def _amounts_to(trial: monna.Trial, attack: Choice) -> bool:
    """Also where the trial spells it another way that gives the same result."""
    return attack.entry is trial.attack.entry and attack.as_in(trial).options == trial.attack.as_in(trial).options


def _fitted_to_length(trial: monna.Trial) -> str | None:
    if not trial.depends_on_length:
        return None
    return trial.attack.name if trial.attack.spec.knows_length else "privacy.epsilon"
