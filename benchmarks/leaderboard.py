"""Audits every built-in rule, and rewrites the leaderboard's records and its tables in the docs. It resumes.

    python -m benchmarks.leaderboard [AUDIT ...] [--every-attack]

With --every-attack it also runs the other attacks of sweeps/attack_survey.yaml, and prints where one beats the suite.
"""

import json
import re
import sys
from dataclasses import asdict
from pathlib import Path

from monna.config import registry
from monna_sweeps import spec
from monna_sweeps.audit import auditing, frozen, leaderboard
from monna_sweeps.audit.entrant import Entrant
from monna_sweeps.audit.summary import percent
from monna_sweeps.audit.verdict import Verdict

ROOT = Path(__file__).parents[1]
OUT, PAGE = ROOT / "monna-audit", ROOT / "docs" / "audit.md"
# At its default radius, centered clipping clips nothing.
OTHERS = ["nnm+trimmed_mean", "nnm+geometric_median", "bucketing+median", "{name: centered_clipping, radius: 0.1}"]


def table(verdicts: list[Verdict]) -> str:
    settings = list(verdicts[0].accuracies)
    lines = [["Rule", "Clean", "Worst case", *map(str.capitalize, settings), "Worst attack", "Flags"]]
    lines.append(["---", *["---:"] * (2 + len(settings)), "---", "---"])
    for verdict in verdicts:
        worst = [min(row[attack] for attack in row if attack != "none") for row in verdict.accuracies.values()]
        numbers = map(percent, [verdict.clean, verdict.worst_case, *worst])
        lines.append([f"`{verdict.rule}`", *numbers, verdict.worst_attack, ", ".join(verdict.flags)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def measure(name: str, every_attack: bool) -> None:
    entrants = [Entrant.parse(rule) for rule in [*registry.aggregator.entries, *OTHERS]]
    verdicts = auditing.audit(entrants, name, OUT)
    leaderboard.file_of(name).write_text("".join(json.dumps(asdict(verdict)) + "\n" for verdict in verdicts))
    old = re.compile(rf"(?<=### `{name}`\n\n)(\|.*\n)*")
    PAGE.write_text(old.sub(lambda _: table(leaderboard.entries(name)), PAGE.read_text()))
    if every_attack:
        attacks = spec.load(ROOT / "sweeps" / "attack_survey.yaml").axes["attack"]
        for suite, every in zip(verdicts, auditing.audit(entrants, name, OUT, further_attacks=attacks), strict=True):
            if every.worst_case < suite.worst_case:
                print(f"{suite.rule}: {every.worst_attack} by {percent(suite.worst_case - every.worst_case)} points")


if __name__ == "__main__":
    for name in [word for word in sys.argv[1:] if word != "--every-attack"] or frozen.AUDITS:
        measure(name, "--every-attack" in sys.argv)
