"""Whether a sweep's attacks are enough to speak of a worst case."""

from __future__ import annotations

from typing import Any

from monna.config import registry
from monna.config.choice import Choice, choose
from monna.config.registry import Default
from monna.config.suites import GRAPH_SUITES, STANDARD, SUITES
from monna_sweeps.spec import Sweep

_ATTACK = Default(registry.attack, "")


def lack_of_suite(sweep: Sweep) -> list[str]:
    attacks = {planned.trial.attack for planned in sweep.trials if planned.trial.attackers}
    suite = (GRAPH_SUITES if any(planned.trial.topology for planned in sweep.trials) else SUITES)[STANDARD]
    lacking = [attack for attack in suite if _built_in(attack) not in attacks]
    if not (attacks and lacking):
        return []
    return [
        f"The grid lacks {len(lacking)} of the {len(suite)} attacks of {STANDARD}, so these results may "
        f"be far better than the worst case. Add `{STANDARD}` to `grid.attack`."
    ]


def _built_in(attack: str | dict[str, Any]) -> Choice | None:
    is_displaced = (attack if isinstance(attack, str) else attack["name"]) in registry.attack.displaced
    return None if is_displaced else choose(_ATTACK, attack, "attack")
