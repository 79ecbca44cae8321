"""A verdict, for people and for programs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from statistics import fmean
from typing import Any

from monna_sweeps.audit import frozen
from monna_sweeps.audit.leaderboard import Placing
from monna_sweeps.audit.verdict import FLAGS, Verdict, interval_of
from monna_sweeps.reporting.tables.rows import aligned, as_table
from monna_sweeps.spec.naming import spelt

_FIGURES = ("clean", "worst_case", "interval", "worst_attack", "worst_setting", "below_solo", "accuracies")


def as_json(verdict: Verdict, placing: Placing) -> str:
    figures = {name: getattr(verdict, name) for name in _FIGURES}
    ranking = {"place": placing.first, "last_place": placing.last, "out_of": placing.out_of}
    return (
        json.dumps({"rule": verdict.rule, "suite": verdict.suite} | figures | ranking | asdict(verdict), indent=2)
        + "\n"
    )


def as_text(verdict: Verdict, placing: Placing) -> str:
    findings = aligned([["", name, finding] for name, finding in _findings(verdict, placing)])
    scope = "" if verdict.ranked_on == frozen.named(verdict.suite).ranked else f" ({_only(verdict)})"
    heading = f"{verdict.rule} under {verdict.suite}{scope}, as test accuracy in percent:"
    return f"{_table(verdict)}\n{heading}\n{findings}{_caveat(verdict)}\n"


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def with_interval(shares: list[float]) -> str:
    """Return the mean over seeds in percent, as in `43.1 (35.0 to 51.2)`."""
    mean, interval = percent(fmean(shares)), interval_of(shares)
    return f"{mean} ({percent(interval[0])} to {percent(interval[1])})" if interval else mean


def described(chosen: dict[str, Any]) -> str:
    """Return the tuned values, as in `lr 0.1, radius median`."""
    words = {axis.removeprefix("aggregator."): value for axis, value in chosen.items()}
    return ", ".join(f"{name} {'unset' if value is None else spelt(value)}" for name, value in words.items())


def _only(verdict: Verdict) -> str:
    return f"{' and '.join(verdict.ranked_on)} only"


def _table(verdict: Verdict) -> str:
    """A row for each attack, and a column for each setting."""
    attacks = dict.fromkeys(attack for result in verdict.results.values() for attack in result.scores)
    rows = [
        {"attack": attack} | {name: _mean(result.scores.get(attack)) for name, result in verdict.results.items()}
        for attack in attacks
    ]
    if any(result.solo for result in verdict.results.values()):
        rows.append({"attack": "(solo)"} | {name: _mean(result.solo) for name, result in verdict.results.items()})
    return as_table(rows)


def _mean(shares: list[float] | None) -> str | None:
    return percent(fmean(shares)) if shares else None


def _findings(verdict: Verdict, placing: Placing) -> Iterator[tuple[str, str]]:
    where = f"under {verdict.worst_attack} ({verdict.worst_setting})"
    yield "clean", percent(verdict.clean)
    if frozen.is_tuned(verdict.suite):
        yield (
            "worst case",
            f"{with_interval(verdict.results[verdict.worst_setting].scores[verdict.worst_attack])}, {where}",
        )
    else:
        yield "lowest", f"{percent(verdict.worst_case)}, {where}"
    yield "place", _place(placing)
    for name, result in verdict.results.items():
        if backdoor := result.worst_backdoor:
            success = with_interval(result.backdoor_success[backdoor])
            yield name, f"{backdoor} succeeds on {success} of the stamped examples, at {described(result.chosen)}"
        elif result.chosen:
            yield name, f"{with_interval(result.scores[result.worst_attack])}, at {described(result.chosen)}"
    for name, reason in verdict.cannot_run.items():
        yield name, f"cannot run: {reason}"
    if verdict.below_solo:
        alone = ", ".join(f"{percent(fmean(verdict.results[name].solo))} ({name})" for name in verdict.below_solo)
        yield "solo", f"Under attack it is worse than not collaborating, which gives {alone}."
    for flag in verdict.flags:
        yield "flag", f"{flag}: {FLAGS[flag]}"


def _place(placing: Placing) -> str:
    if placing.out_of == 1:
        return "none, since the leaderboard has no other entry yet"
    neighbours = [f"behind {rival.rule} ({percent(rival.worst_case)})" for rival in placing.above[-1:]]
    neighbours += [f"ahead of {rival.rule} ({percent(rival.worst_case)})" for rival in placing.below[:1]]
    return f"{placing.places} of {placing.out_of}, {' and '.join(neighbours) or 'and it cannot be told from any'}"


def _caveat(verdict: Verdict) -> str:
    attacks = len(verdict.results[verdict.worst_setting].attacked)
    if frozen.is_tuned(verdict.suite):
        return f"The worst case is over {attacks} attacks. It is an upper bound: one made for this rule may do more."
    return f"The lowest is over the {attacks} attacks of suite_1, none of which plans ahead. quick_2 has stronger ones."
