"""A table, before it takes the form of any file."""

from __future__ import annotations

from dataclasses import dataclass

from monna_sweeps.reporting.analysis.scores import MARKS, Score


@dataclass(frozen=True)
class Entry:
    text: str
    """Anything, a user's label included: each format escapes it."""
    marks: str = ""
    remark: str = ""
    score: Score | None = None
    is_best: bool = False

    @classmethod
    def of(cls, score: Score, *, is_share: bool = True, is_best: bool = False) -> Entry:
        if score.mean is None:
            return cls(score.absence, score.marks, score=score)
        numbers = [number for number in (score.mean, score.deviation) if number is not None]
        text = " ± ".join(f"{100 * number:.1f}" if is_share else f"{number:.4g}" for number in numbers)
        return cls(text, score.marks, score.shortfall, score, is_best)

    @property
    def aside(self) -> str:
        return f" ({self.remark})" if self.remark else ""

    def __str__(self) -> str:
        return f"{self.text}{self.marks}{self.aside}"


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of its files."""
    title: str
    caption: str
    header: list[str]
    blocks: list[list[list[Entry]]]
    """Rows, in groups that a rule separates."""

    @property
    def rows(self) -> list[list[Entry]]:
        return [row for block in self.blocks for row in block]

    @property
    def numeric(self) -> list[bool]:
        return [entry.score is not None for entry in self.rows[0]]

    @property
    def footnotes(self) -> list[str]:
        return footnotes("".join(entry.marks for row in self.rows for entry in row))


def footnotes(marks: str) -> list[str]:
    return [f"{mark} {meaning}" for mark, meaning in MARKS.items() if mark in marks]
