"""The built-in rules' verdicts, a record a line. `make leaderboard` measures them again."""

from __future__ import annotations

import json
from pathlib import Path

from monna_sweeps.audit.verdict import Verdict


def file_of(suite: str) -> Path:
    return Path(__file__).with_name(f"{suite}.jsonl")


def entries(suite: str) -> list[Verdict]:
    """Return the built-ins' verdicts in that audit, with the best worst case first."""
    verdicts = [Verdict(**json.loads(line)) for line in file_of(suite).read_text(encoding="utf-8").splitlines()]
    return sorted(verdicts, key=lambda verdict: -verdict.worst_case)


def rivals(verdict: Verdict) -> list[Verdict]:
    return [entry for entry in entries(verdict.suite) if entry.rule != verdict.rule]


def place(verdict: Verdict) -> int:
    """Return the verdict's place among the built-ins, counted from 1."""
    return 1 + sum(entry.worst_case > verdict.worst_case for entry in rivals(verdict))
