"""A verdict, for people and for programs."""

from __future__ import annotations

import json
from dataclasses import asdict

from monna_sweeps.audit import leaderboard
from monna_sweeps.audit.verdict import FLAGS, Verdict
from monna_sweeps.reporting.tables.rows import as_table


def as_json(verdict: Verdict) -> str:
    ranking = {"place": leaderboard.place(verdict), "out_of": len(leaderboard.rivals(verdict)) + 1}
    return json.dumps(asdict(verdict) | ranking, indent=2) + "\n"


def as_text(verdict: Verdict) -> str:
    attacks = list(next(iter(verdict.accuracies.values())))
    rows = [
        {"attack": attack} | {setting: percent(row[attack]) for setting, row in verdict.accuracies.items()}
        for attack in attacks
    ]
    rivals, place = leaderboard.rivals(verdict), leaderboard.place(verdict)
    neighbours = []
    if place > 1:
        better = rivals[place - 2]
        neighbours.append(f"behind {better.rule} ({percent(better.worst_case)})")
    if place <= len(rivals):
        worse = rivals[place - 1]
        neighbours.append(f"ahead of {worse.rule} ({percent(worse.worst_case)})")
    lines = [
        as_table(rows),
        f"{verdict.rule} under {verdict.suite}, as test accuracy in percent:",
        f"  clean       {percent(verdict.clean)}",
        f"  worst case  {percent(verdict.worst_case)}, under {verdict.worst_attack} ({verdict.worst_setting})",
        f"  place       {place} of {len(rivals) + 1}, {' and '.join(neighbours)}",
        *(f"  flag        {flag}: {FLAGS[flag]}" for flag in verdict.flags),
        f"The worst case is over {len(attacks) - 1} attacks. It is an upper bound: one made for this rule may do more.",
    ]
    return "\n".join(lines) + "\n"


def percent(share: float) -> str:
    return f"{100 * share:.1f}"
