"""Audits every built-in rule, and rewrites the leaderboard's records and its tables in the docs. It resumes.

    python -m benchmarks.leaderboard [AUDIT ...] [--only RULE ...] [--every-attack]

--only keeps the other rules' records. With --every-attack it also runs the other attacks of
sweeps/attack_survey.yaml, and prints where one beats the suite.
"""

import argparse
import json
import re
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


def measure(name: str, only: list[str] | None, every_attack: bool) -> None:
    # No server can run `balance`.
    rules = [rule for rule in registry.aggregator.entries if rule != "balance"]
    entrants = [Entrant.parse(rule) for rule in only or [*rules, *OTHERS]]
    verdicts = auditing.audit(entrants, name, OUT)
    records = {verdict.rule: asdict(verdict) for verdict in [*(leaderboard.entries(name) if only else []), *verdicts]}
    leaderboard.file_of(name).write_text("".join(json.dumps(records[rule]) + "\n" for rule in sorted(records)))
    old = re.compile(rf"(?<=### `{name}`\n\n)(\|.*\n)*")
    PAGE.write_text(old.sub(lambda _: table(leaderboard.entries(name)), PAGE.read_text()))
    if every_attack:
        attacks = spec.load(ROOT / "sweeps" / "attack_survey.yaml").axes["attack"]
        for suite, every in zip(verdicts, auditing.audit(entrants, name, OUT, further_attacks=attacks), strict=True):
            if every.worst_case < suite.worst_case:
                print(f"{suite.rule}: {every.worst_attack} by {percent(suite.worst_case - every.worst_case)} points")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("audits", nargs="*", default=list(frozen.AUDITS))
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--every-attack", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.audits:
        measure(name, arguments.only, arguments.every_attack)
