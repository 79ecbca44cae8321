"""Rows as text for people, spreadsheets and programs. A user's label stays text in each."""

from __future__ import annotations

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO

from rich.cells import cell_len

Rows = Sequence[dict[str, Any]]

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def as_table(rows: Rows) -> str:
    """Return the rows in aligned columns, under their keys."""
    return "".join(table_lines(lambda: rows))


def table_lines(rows: Callable[[], Iterable[dict[str, Any]]]) -> Iterator[str]:
    """Yield the lines of `as_table`. `rows` is called twice, so that they need not all be in memory."""

    def cells() -> Iterator[list[str]]:
        for place, row in enumerate(rows()):
            if place == 0:
                yield list(row)
            yield [_shown(value) for value in row.values()]

    return _padded(cells(), _widths(cells()))


def aligned(lines: Sequence[Sequence[str]]) -> str:
    """Pad the cells into columns, by the width that they take on a terminal."""
    return "".join(_padded(lines, _widths(lines)))


def _widths(lines: Iterable[Sequence[str]]) -> list[int]:
    shapes = {tuple(map(cell_len, line)) for line in lines}
    return [max(column) for column in zip(*shapes, strict=True)]


def _padded(lines: Iterable[Sequence[str]], widths: list[int]) -> Iterator[str]:
    for line in lines:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        yield "  ".join(cells).rstrip() + "\n"


def as_spreadsheet(lines: Iterable[Sequence[Any]]) -> str:
    """Return lines of cells as CSV."""
    text = io.StringIO()
    _write_lines(text, lines)
    return text.getvalue()


def as_csv(rows: Rows, columns: Sequence[str]) -> str:
    text = io.StringIO()
    write_csv(text, rows, columns)
    return text.getvalue()


def write_csv(stream: TextIO, rows: Iterable[dict[str, Any]], columns: Sequence[str]) -> None:
    _write_lines(stream, [columns])
    _write_lines(stream, ([row[column] for column in columns] for row in rows))


def _write_lines(stream: TextIO, lines: Iterable[Sequence[Any]]) -> None:
    csv.writer(stream, lineterminator="\n").writerows(map(inert, line) for line in lines)


def as_json(rows: Rows) -> str:
    return "".join(json_pieces(rows))


def json_pieces(rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Yield a JSON array a row at a time. JSON has no NaN or infinity, so they become null."""
    yield "["
    for place, row in enumerate(rows):
        finite = {key: None if _is_not_finite(value) else value for key, value in row.items()}
        if place > 0:
            yield ",\n "
        yield json.dumps(finite)
    yield "]\n"


def inert(value: Any) -> Any:
    """Quote text that a spreadsheet would run as a formula, such as `=1+1` or `-1+A1`. `-1` is only a number."""
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def _is_not_finite(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if 1e-3 <= abs(value) < 1e5 else f"{value:.4g}"
    return "-" if value is None else str(value)
