"""The defence under audit, as it is typed: `median`, `nnm+median`, or `{name: centered_clipping, radius: 1}`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import monna
from monna.config.choice import Choice, as_written
from monna.config.options import canonical
from monna_sweeps.errors import InputError
from monna_sweeps.spec import document
from monna_sweeps.spec.naming import spelt

# A plus within braces, as in 1e+3, joins nothing.
_JOINT = re.compile(r"\+(?![^{]*\})")
_LONGEST_LABEL = 150


@dataclass(frozen=True)
class Entrant:
    """A rule with its pre-aggregators, and with or without gradient clipping."""

    label: str
    settings: dict[str, Any]
    """The `aggregator` and `pre_aggregators` of its trials, and their `clip_norm` if they have one."""
    tuned: dict[str, list[Any]] = field(default_factory=dict)
    """The two values of the rule's main option under its axis, if an audit may choose that."""

    @classmethod
    def parse(cls, text: str, clip_norm: float | None = None) -> Entrant:
        label, steps = " ".join(text.split()), []
        try:
            parsed = [document.parse(part.encode()).content for part in _JOINT.split(text)]
        except InputError as error:
            raise InputError(f"The rule {label!r} cannot be read: {error}") from None
        for step in parsed:
            steps += step if isinstance(step, list) else [step]
        if not steps or not all(step and isinstance(step, str | dict) for step in steps):
            raise InputError(f"{label!r} names no rule. Write median, nnm+median, or '{{name: krum, neighbours: 4}}'.")
        label, settings = label[:_LONGEST_LABEL], {"pre_aggregators": steps[:-1], "aggregator": steps[-1]}
        if clip_norm is None:
            return cls(label, settings)
        return cls(f"{label} --clip-norm {spelt(clip_norm)}", settings | {"clip_norm": clip_norm})

    def resolved(self, trial: monna.Settings) -> Entrant:
        """Return the entrant as one of its trials has it, with its main option and with absolute paths.

        A path that was typed starts at the working directory, but one in a sweep file would start beside that file.
        """
        defence = {
            "aggregator": trial.aggregator.plain(),
            "pre_aggregators": [step.plain() for step in trial.pre_aggregators],
        }
        others = {key: value for key, value in self.settings.items() if key not in defence}
        return Entrant(self.label, defence | others, self._main_option(trial.aggregator))

    def _main_option(self, rule: Choice[Any]) -> dict[str, list[Any]]:
        if not rule.spec.tune:
            return {}
        if not _is_one_option_with_two_values(rule.spec.tune):
            example = 'tune={"radius": [0.1, 1]}'
            raise InputError(f"The `tune` of {rule.name} must give one option and two values, as in {example}.")
        ((option, values),) = rule.spec.tune.items()
        typed = self.settings["aggregator"]
        given = {canonical(str(key)) for key in typed} if isinstance(typed, dict) else set()
        fixing = {option, *rule.spec.either} if option in rule.spec.either else {option}
        return {} if given & fixing else {f"aggregator.{option}": as_written(values)}


def _is_one_option_with_two_values(tune: object) -> bool:
    """More values would give one rule more candidates than the others."""
    if not isinstance(tune, Mapping) or len(tune) != 1:
        return False
    (values,) = tune.values()
    return isinstance(values, list | tuple) and len(values) == 2
