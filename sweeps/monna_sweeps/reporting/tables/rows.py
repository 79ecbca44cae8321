"""Rows as text for people, spreadsheets and programs. A user's label stays text in each."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

Rows = Sequence[dict[str, Any]]


def as_table(rows: Rows) -> str:
    if not rows:
        return ""
    return aligned([list(rows[0]), *([_shown(value) for value in row.values()] for row in rows)])


def aligned(lines: Sequence[Sequence[str]]) -> str:
    """Cells in columns, by the width that they take on a terminal."""
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    padded = (
        [cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)] for line in lines
    )
    return "".join("  ".join(cells).rstrip() + "\n" for cells in padded)


def as_csv(rows: Rows, columns: Sequence[str]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([inert(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def as_json(rows: Rows) -> str:
    """JSON has no NaN or infinity, so they become null."""
    finite = ({key: None if _is_not_finite(value) else value for key, value in row.items()} for row in rows)
    return "[" + ",\n ".join(map(json.dumps, finite)) + "]\n"


def inert(value: Any) -> Any:
    """A spreadsheet would run text such as `=1+1` as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _is_not_finite(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if 1e-3 <= abs(value) < 1e5 else f"{value:.4g}"
    return "-" if value is None else str(value)
