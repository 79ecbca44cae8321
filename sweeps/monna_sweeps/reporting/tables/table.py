"""A table, before it takes the form of any file."""

from __future__ import annotations

from dataclasses import dataclass, replace

from monna_sweeps.reporting.analysis.scores import MARKS, Score
from monna_sweeps.spec.axes import described


@dataclass(frozen=True)
class Entry:
    """One cell of a table."""

    text: str
    """It may be a user's label, so each format escapes it."""
    marks: str = ""
    remark: str = ""
    score: Score | None = None
    """The numbers behind the text, in a column of scores."""
    is_best: bool = False

    @classmethod
    def of(cls, score: Score, *, is_share: bool = True, is_best: bool = False) -> Entry:
        """Print a score as its mean ± its deviation, or say why it has no mean. A share is printed in percent."""

        def printed(number: float) -> str:
            return f"{100 * number:.1f}" if is_share else f"{number:.4g}"

        if score.mean is None:
            return cls(score.absence, score.marks, score=score)
        if not score.is_lost:
            text = " ± ".join(printed(number) for number in (score.mean, score.deviation) if number is not None)
            return cls(text, score.marks, score.shortfall, score, is_best)
        entry = cls("diverged", score.marks, score.shortfall, score, is_best)
        if (rest := score.mean_of_the_rest) is None:
            return entry
        return entry.remarking(f"{score.diverged} of {score.seeds} seeds, else {printed(rest)}")

    def remarking(self, remark: str) -> Entry:
        """Return the entry with a further remark."""
        return replace(self, remark=f"{self.remark}; {remark}" if self.remark else remark)

    @property
    def aside(self) -> str:
        """The remark, as it follows the text on one line."""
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
    """The rows, in groups that a horizontal line separates."""

    @property
    def rows(self) -> list[list[Entry]]:
        return [row for block in self.blocks for row in block]

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds scores."""
        return [entry.score is not None for entry in self.rows[0]]

    @property
    def keys(self) -> int:
        """How many of the first columns say which row it is: the settings and the method, or else just one."""
        return self.header.index("method") + 1 if "method" in self.header else 1

    def name_of(self, row: list[Entry]) -> str:
        """Name the row by its method and settings, for a narrow page that shows it as a card."""
        *settings, name = row[: self.keys]
        where = described(self.header[: len(settings)], tuple(entry.text for entry in settings))
        return f"{name}, {where}" if where else str(name)

    @property
    def footnotes(self) -> list[str]:
        return footnotes("".join(entry.marks for row in self.rows for entry in row))


def footnotes(marks: str) -> list[str]:
    """Explain each of these marks once."""
    return [f"{mark} {meaning}" for mark, meaning in MARKS.items() if mark in marks]
