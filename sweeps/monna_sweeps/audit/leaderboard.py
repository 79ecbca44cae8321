"""The built-in rules' verdicts, a record a line, and a verdict's place among them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from monna_sweeps.audit import frozen
from monna_sweeps.audit.verdict import Result, Verdict


@dataclass(frozen=True)
class Placing:
    """A verdict among its rivals. It could have any place from `first` to `last`, counted from 1."""

    above: list[Verdict]
    below: list[Verdict]
    """The rivals that it can be told apart from, each list with the best first."""
    out_of: int

    @property
    def first(self) -> int:
        return 1 + len(self.above)

    @property
    def last(self) -> int:
        return self.out_of - len(self.below)

    @property
    def places(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"


def file_of(suite: str) -> Path:
    return Path(__file__).with_name(f"{suite}.jsonl")


def entries(suite: str) -> list[Verdict]:
    """Return the verdicts that have been measured in that audit, with the best worst case first."""
    file = file_of(suite)
    lines = file.read_text(encoding="utf-8").splitlines() if file.exists() else []
    return _best_first(_read(json.loads(line)) for line in lines if line.strip())


def write(suite: str, verdicts: Iterable[Verdict]) -> None:
    """Replace the audit's records, all at once."""
    lines = [json.dumps(asdict(verdict)) + "\n" for verdict in sorted(verdicts, key=lambda verdict: verdict.rule)]
    draft = file_of(suite).with_suffix(".draft")
    draft.write_text("".join(lines), encoding="utf-8")
    draft.replace(file_of(suite))


def placing(verdict: Verdict, among: list[Verdict]) -> Placing:
    """Compare the verdict, on the settings that it ranks on, with each other rule that has run in all of those."""
    settings = verdict.ranked_on
    rivals = _best_first(
        entry.on(settings) for entry in among if entry.rule != verdict.rule and entry.results.keys() >= set(settings)
    )
    if frozen.is_tuned(verdict.suite):
        above = [rival for rival in rivals if rival.is_surely_above(verdict)]
        below = [rival for rival in rivals if verdict.is_surely_above(rival)]
    else:
        # The first audits' records have no seeds to go by.
        above = [rival for rival in rivals if rival.worst_case > verdict.worst_case]
        below = rivals[len(above) :]
    return Placing(above, below, len(rivals) + 1)


def _best_first(verdicts: Iterable[Verdict]) -> list[Verdict]:
    return sorted(verdicts, key=lambda verdict: -verdict.worst_case)


def _read(record: dict[str, Any]) -> Verdict:
    if "results" in record:
        results = {name: Result(**each) for name, each in record.pop("results").items()}
        return Verdict(**record, results=results)
    # The first audits recorded only the means.
    results = {
        name: Result({attack: [mean] for attack, mean in row.items()}) for name, row in record["accuracies"].items()
    }
    return Verdict(record["rule"], record["suite"], record["flags"], results, list(results))
