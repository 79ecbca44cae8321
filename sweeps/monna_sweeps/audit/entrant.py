"""The defence under audit, as it is typed: `median`, `nnm+median`, or `{name: centered_clipping, radius: 1}`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from monna_sweeps.errors import InputError
from monna_sweeps.spec import document

# A plus within braces, as in 1e+3, joins nothing.
_JOINT = re.compile(r"\+(?![^{]*\})")
_LONGEST_LABEL = 150


@dataclass(frozen=True)
class Entrant:
    """A rule with its pre-aggregators."""

    label: str
    settings: dict[str, Any]
    """The `aggregator` and `pre_aggregators` of its trials."""

    @classmethod
    def parse(cls, text: str) -> Entrant:
        label, steps = " ".join(text.split()), []
        try:
            parsed = [document.parse(part.encode()).content for part in _JOINT.split(text)]
        except InputError as error:
            raise InputError(f"The rule {label!r} cannot be read: {error}") from None
        for step in parsed:
            steps += step if isinstance(step, list) else [step]
        if not steps or not all(step and isinstance(step, str | dict) for step in steps):
            raise InputError(f"{label!r} names no rule. Write median, nnm+median, or '{{name: krum, neighbours: 4}}'.")
        return cls(label[:_LONGEST_LABEL], {"pre_aggregators": steps[:-1], "aggregator": steps[-1]})
