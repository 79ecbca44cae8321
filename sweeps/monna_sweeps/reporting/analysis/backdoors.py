"""How well a backdoor works, and how long it outlasts its attackers."""

from __future__ import annotations

from dataclasses import dataclass

import monna
from monna_sweeps.reporting.analysis.comparison import Comparison
from monna_sweeps.store.outcomes import Outcome
from monna_sweeps.store.record import Point

SUCCESS = "test_backdoor_success"
_WORKING = 0.5


@dataclass(frozen=True)
class Afterlife:
    """Of a backdoor whose attackers stopped before the trial's end."""

    success_at_stop: float | None
    rounds: int
    """From the stop to the last evaluation of an unbroken run in which it worked."""
    still_works: bool


def backdoored(comparison: Comparison) -> list[str]:
    """The attacks that log a success, which a plug-in's may too."""
    return [attack for attack in comparison.attacks if any(map(_has_backdoor, comparison.under(attack).done))]


def _has_backdoor(outcome: Outcome) -> bool:
    """A trial may diverge before it logs any success."""
    attack = outcome.planned.trial.attack
    return SUCCESS in outcome.metrics or (attack.name == "backdoor" and attack.entry.built_in)


def afterlife(outcome: Outcome, points: list[Point]) -> Afterlife | None:
    stop = _stop(outcome.planned.trial)
    successes = {point.round: point.value for point in points if point.metric == SUCCESS}
    if stop is None or outcome.status != "finished" or max(successes, default=0) <= stop:
        return None
    last_working = stop
    for round in (round for round in successes if round >= stop):
        if successes[round] < _WORKING:
            break
        last_working = round
    return Afterlife(successes.get(stop), last_working - stop, last_working == max(successes))


def _stop(trial: monna.Trial) -> int | None:
    """After how many rounds the attackers give up, or are no longer selected."""
    stops = [trial.attack.options.get("stop")]
    if selection := trial.protocol.options.get("selection"):
        # A protocol of the user's may mean something else by that option.
        name, options = getattr(selection, "name", None), getattr(selection, "options", {})
        if name == "attackers_until" or (name == "attacker_share" and not options["after"]):
            stops.append(options["round"])
    return min((stop for stop in stops if isinstance(stop, int)), default=None)
