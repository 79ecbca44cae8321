"""A table as CSV, Markdown and plain text."""

from __future__ import annotations

import html
import re
from typing import Any

from monna_sweeps.reporting.analysis.scores import EDGE, INCOMPLETE, SPARED, TRUSTED
from monna_sweeps.reporting.tables.rows import aligned, as_spreadsheet
from monna_sweeps.reporting.tables.table import Entry, Table

_NOTES = {INCOMPLETE: "provisional", EDGE: "edge", TRUSTED: "trusted data", SPARED: "never attacked"}
# An underscore between letters or digits is never emphasis.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")


def as_csv(table: Table) -> str:
    """Give the scores unrounded, with the deviation, the seeds and the marks in columns of their own."""
    columns: list[list[Any]] = []
    for title, entries in zip(table.header, zip(*table.rows, strict=True), strict=True):
        if scores := [entry.score for entry in entries if entry.score]:
            columns.append([title, *(score.mean for score in scores)])
            columns.append([f"{title} sd", *(score.deviation for score in scores)])
            columns.append([f"{title} seeds", *(score.seeds for score in scores)])
        else:
            columns.append([title, *(entry.text for entry in entries)])
        if scores or any(entry.marks for entry in entries):
            columns.append([f"{title} note", *map(_note, entries)])
    return as_spreadsheet(zip(*columns, strict=True))


def as_markdown(table: Table) -> str:
    def shown(entry: Entry) -> str:
        text = f"**{_escaped(entry.text)}**" if entry.is_best else _escaped(entry.text)
        return text + _escaped(entry.marks + entry.aside)

    rules = ["---:" if is_numeric else "---" for is_numeric in table.numeric]
    lines = [map(_escaped, table.header), rules, *(map(shown, row) for row in table.rows)]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([grid, *map(_escaped, [table.caption, *table.footnotes])]) + "\n"


def as_text(table: Table) -> str:
    lines = [table.header, *([str(entry) for entry in row] for row in table.rows)]
    return aligned(lines) + "".join(f"{footnote}\n" for footnote in table.footnotes)


def _note(entry: Entry) -> str:
    """Say in words what the entry's marks say in the other formats."""
    score = entry.score
    if score is None:
        return ", ".join(word for mark, word in _NOTES.items() if mark in entry.marks)
    notes = []
    if score.is_bound:
        notes.append("bound")
    if score.shortfall:
        notes.append(score.shortfall)
    if score.diverged:
        notes.append(f"{score.diverged} diverged")
    return ", ".join(notes)


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", html.escape(text, quote=False))
