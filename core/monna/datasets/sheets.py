"""Reading a CSV file as spreadsheets save it. What could be read in two ways is refused."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import pandas as pd

from monna import SettingError, nearest

MOST_COLUMNS, MOST_NUMBERS = 10_000, 10**9
_WORD = re.compile(r"(?!inf)[^\W\d]", re.IGNORECASE)
_EITHER = "could have decimals or thousands. Set `decimal` to the file's decimal mark."
_SEPARATORS = ",;\t|"
# The header is looked for in the first of these, and the way of writing numbers in all.
_TITLE_ROWS, _SAMPLE_ROWS = 20, 1000
_COMMA_NUMBER, _THOUSANDS = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?"), re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Roles:
    """Names of columns."""

    label: str
    client: str | None
    features: tuple[str, ...] | None
    categorical: set[str]

    def uses(self, name: str) -> bool:
        return self.features is None or name in (self.label, self.client, *self.features)

    @property
    def texts(self) -> set[str]:
        return self.categorical | ({self.client} if self.client else set())


@dataclass(frozen=True)
class Sheet:
    """`cells` has no empty row, and its index is the row's number in a spreadsheet."""

    path: Path
    cells: pd.DataFrame
    separator: str
    decimal: str

    def refuse(self, row: int, column: str, problem: str) -> NoReturn:
        refuse(self.path, row, column, problem)

    def column(self, name: str) -> pd.Series:
        if name not in self.cells:
            raise SettingError("dataset", f"{self.path} has no column {name!r}.{nearest(name, list(self.cells))}")
        values = self.cells[name]
        if (is_empty := values.isna()).any():
            self.refuse(is_empty.idxmax(), name, f"the value is missing ({is_empty.sum():,} in this column).")
        return values


def refuse(path: Path, row: int, column: str, problem: str) -> NoReturn:
    raise SettingError("dataset", f"{path}, row {row}, column {column!r}: {problem}")


def tidy(text: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(text)).split())


def unnamed(place: int) -> str:
    return f"(column {place + 1})"


def read(path: Path, roles: Roles, encoding: str, decimal: str | None) -> Sheet:
    """The header is the first row that names the label."""
    label, texts = roles.label, roles.texts
    try:
        separator, skipped, header, sample = _start(path, label, encoding)
        names = _spelt_as(roles, [tidy(name) or unnamed(place) for place, name in enumerate(header)])
        _check_names(path, names)
        # With fewer names than the first row has cells, pandas would silently shift them.
        spare = [unnamed(place) for place in range(len(names), max([len(names), *map(len, sample[:1])]))]
        used = {name: [cells[place] for cells in sample if cells[place:]] for place, name in enumerate(names)}
        used = {name: cells for name, cells in used.items() if roles.uses(name)}
        wordy = {name: len(set(cells)) for name, cells in used.items() if name in texts or _is_wordy(cells)}
        _check_size(path, sample, sum(wordy.get(name, 1) for name in used if name not in (label, roles.client)))
        numbers = [
            (row, name, cell)
            for row, cells in enumerate(sample, skipped + 1)
            for name, cell in zip(names, cells, strict=False)
            if name in used and name not in texts
        ]
        mark = decimal or _decimal_mark(path, separator, numbers)
        with path.open(encoding=encoding) as file:
            cells = pd.read_csv(
                file,
                sep=separator,
                decimal=mark or ".",
                skiprows=skipped,
                names=names + spare,
                dtype=dict.fromkeys(wordy.keys() | texts & set(names), "category"),
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
            )
    except UnicodeError:
        problem = f"{path} is not {encoding} text. Save it as CSV UTF-8, or set `encoding`, to cp1252 or utf-16 say."
        raise SettingError("dataset.encoding", problem) from None
    except (OSError, LookupError, csv.Error, pd.errors.ParserError) as error:
        raise SettingError("dataset", f"cannot read {path}: {str(error).strip()}") from None
    cells.index += skipped + 1
    sheet = _trimmed(Sheet(path, cells, separator, mark or "."), label, spare)
    for name in [] if mark else used:
        if (values := sheet.cells.get(name)) is not None and values.dtype.kind == "f" and (odd := values % 1 > 0).any():
            sheet.refuse(odd.idxmax(), name, f"{values[odd.idxmax()]:.3f} {_EITHER}")
    return sheet


def _is_wordy(cells: list[str]) -> bool:
    """Whether a column has a few words again and again, which are read far faster as categories."""
    return 2 * len(set(cells)) < len(cells) and any(_WORD.match(cell) for cell in cells)


def _check_size(path: Path, sample: list[list[str]], width: int) -> None:
    """Before the file is read. Only what is well past the limit, since the first rows give just an estimate."""
    rows = len(sample) * path.stat().st_size // max(1, sum(len(cell) + 1 for cells in sample for cell in cells))
    if rows * width > 2 * MOST_NUMBERS:
        problem = f"about {rows:,} rows of {width:,} inputs are over the limit of {MOST_NUMBERS:,} numbers."
        raise SettingError("dataset.features", problem)


def _start(path: Path, label: str, encoding: str) -> tuple[str, int, list[str], list[list[str]]]:
    """The separator, the number of rows up to and with the header, the header, and the rows after it."""
    with path.open(encoding=encoding, newline="") as file:
        lines = list(itertools.islice(file, _SAMPLE_ROWS))
    tables = {
        mark: list(csv.reader(lines[:_TITLE_ROWS], delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS
    }
    headers = [
        (place, -len(row), mark)
        for mark, rows in tables.items()
        for place, row in enumerate(rows)
        if label.casefold() in (names := {tidy(name).casefold() for name in row}) and len(names - {""}) > 1
    ]
    if not headers:
        first = max((rows[0] for rows in tables.values() if rows), key=len, default=[])
        problem = f"none of the first {_TITLE_ROWS} rows of {path} is a header with the column {label!r}."
        raise SettingError("dataset.label", f"{problem}{nearest(label, [tidy(name)[:40] for name in first[:40]])}")
    place, _, separator = min(headers)
    header, *sample = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))[place:]
    return separator, place + 1, header, sample


def _spelt_as(roles: Roles, names: list[str]) -> list[str]:
    """A column that was asked for is found in any case."""
    asked = {roles.label, *roles.texts, *(roles.features or ())}
    lacking = {name.casefold(): name for name in asked - set(names)}
    return [name if name in asked else lacking.get(name.casefold(), name) for name in names]


def _check_names(path: Path, names: list[str]) -> None:
    if len(names) > MOST_COLUMNS:
        raise SettingError("dataset", f"{path} has {len(names):,} columns, and the limit is {MOST_COLUMNS:,}.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise SettingError("dataset", f"{path} has {count} columns named {name!r}. Rename them.")


def _decimal_mark(path: Path, separator: str, cells: list[tuple[int, str, str]]) -> str | None:
    """Where commas do not separate, they may mark decimals, and then points mark thousands. None if no cell tells."""
    if separator == ",":
        return "."
    marked = [
        (row, name, cell.strip())
        for row, name, cell in cells
        if _COMMA_NUMBER.fullmatch(cell.strip().replace(".", ","))
    ]
    clear = [cell for _, _, cell in marked if not _THOUSANDS.fullmatch(cell)]
    if marked and not clear:
        row, name, cell = marked[0]
        refuse(path, row, name, f"{cell} {_EITHER}")
    return None if not clear else "," if "," in clear[0] else "."


def _trimmed(sheet: Sheet, label: str, spare: list[str]) -> Sheet:
    """Without the empty rows and the empty, unnamed columns that spreadsheets leave."""
    cells = sheet.cells
    for name in spare:
        if (row := cells[name].first_valid_index()) is not None:
            sheet.refuse(row, name, "the row has more cells than the header. Quote a value that holds the separator.")
    for place, name in enumerate(list(cells)):
        if name == unnamed(place) and cells[name].isna().all():
            del cells[name]
    unlabelled = cells[cells[label].isna()]
    if len(empty := unlabelled.index[unlabelled.isna().all(axis=1)]):
        cells = cells.drop(empty)
    if cells.empty:
        raise SettingError("dataset", f"{sheet.path} has no row below its header.")
    return replace(sheet, cells=cells)
