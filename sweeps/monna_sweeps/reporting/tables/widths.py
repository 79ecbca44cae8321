"""Where a table's text may break on the page, and how narrow the table can then be."""

from __future__ import annotations

import math
import re

from rich.cells import cell_len

from monna_sweeps.reporting.tables.table import Entry, Table

# In ems of the table's font, for as wide a font as browsers use by default.
_LETTER, _SMALL_LETTER, _PADDING = 0.66, 0.52, 0.9
_PROSE = 16
"""The fewest letters to a line in which a sentence can be read."""


def pieces(text: str) -> list[str]:
    """Split the text where a line may break, since a name such as `ascent(shadow=0.1)` has no spaces."""
    return re.split(r"(?<=[(=_])(?=\w)|(?<=[a-z]\.)(?=[a-z])", text)


def least_ems(table: Table, *, stacks_deviations: bool) -> int:
    """Return the width that the table needs, with each deviation beside its mean or stacked under it."""
    total = 0.0
    for title, entries in zip(table.header, zip(*table.rows, strict=True), strict=True):
        widths = [_SMALL_LETTER * _longest_word(title)]
        for entry in entries:
            widths += [_LETTER * _letters(entry, stacks_deviations), _SMALL_LETTER * _longest_word(entry.remark)]
        total += max(widths) + _PADDING
    return math.ceil(total)


def _letters(entry: Entry, stacks_deviations: bool) -> int:
    """Return how many letters of the entry must fit on one line."""
    text = entry.text + entry.marks
    if entry.score is None:
        return max(_longest_word(text), _PROSE if len(text) > 3 * _PROSE else 0)
    if stacks_deviations:
        return max(map(len, text.replace(" ±", "\n±").splitlines()))
    return len(text)


def _longest_word(text: str) -> int:
    return max((cell_len(word) for piece in pieces(text) for word in piece.split()), default=0)
