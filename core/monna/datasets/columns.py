"""A table's columns as numbers or as categories. A column that is a bit of both is refused."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from monna import SettingError
from monna.datasets.sheets import Sheet, tidy

MOST_CATEGORIES = 1000
_MISSING = re.compile(r"|[-–—?.#]+|#.*[!?]|#?n[/.]?a\.?|nan|null|<na>", re.IGNORECASE)
# Digits with no word, as in 12%, $1,200 and 2024-01-31, or a number with a short unit.
_NUMBER_LIKE = re.compile(
    r"[\W\d]*\d[\W\d]*|[-+]?[\d.,]+(e[-+]?\d+| \w{1,3})|[A-Z]{3} [-\d.,]+|[-+]?inf", re.IGNORECASE
)
# Such as 72kg, R$12, 3-Jan-24 and Jan 3. A few of them may well be categories, as 1st and 2nd are.
_MEASURED = re.compile(
    r"(\w{0,3}[^\w\s#-]|[-+]|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[- ])? ?\d", re.I
)
_MOST_MEASURED = 10
# More of the test file's rows than this share, with a value that training never met, mean that the files differ.
_MOST_UNSEEN = 0.1
_AS_CATEGORIES = "If these are categories, list the column under `categorical`."


@dataclass(frozen=True)
class Column:
    """Of all sheets, one after another: numbers, or indices into `categories`."""

    values: np.ndarray
    categories: Sequence[str] = ()

    @property
    def width(self) -> int:
        return len(self.categories) or 1


def parsed(sheets: Sequence[Sheet], name: str, is_categorical: bool) -> Column:
    parts = [sheet.column(name) for sheet in sheets]
    if all(map(_is_numeric, parts)):
        for sheet, part in zip(sheets, parts, strict=True):
            if not (is_finite := np.isfinite(part)).all():
                sheet.refuse(is_finite.idxmin(), name, f"{part[is_finite.idxmin()]} is not a finite number.")
        return Column(np.concatenate([part.to_numpy(float) for part in parts]))
    column = categories(parts, is_sorted=True, folds_truth=not is_categorical)
    if not is_categorical:
        # pandas takes a number with a no-break space beside it for text.
        plain = re.compile(rf"[-+]?\d+({re.escape(sheets[0].decimal)}\d+)?")
        if all(map(plain.fullmatch, column.categories)):
            return Column(np.array([float(word.replace(",", ".")) for word in column.categories])[column.values])
        _check_words(sheets, name, column)
        check_coded_alike(sheets, name, column)
    count, rows = len(column.categories), len(column.values)
    if count > MOST_CATEGORIES or (not is_categorical and count > max(20, rows // 2)):
        problem = f"column {name!r} has {count:,} different texts in {rows:,} rows, as names or ids do."
        remedy = f"Leave it out of `features`. Listed under `categorical`, it may have {MOST_CATEGORIES:,}."
        raise SettingError("dataset", f"{sheets[0].path}: {problem} {remedy}")
    return column


def categories(parts: Sequence[pd.Series], is_sorted: bool, folds_truth: bool = False) -> Column:
    """Unless sorted, they are in the order in which they first occur."""
    codes, written = pd.factorize(pd.concat(parts))
    words = [tidy(word) for word in written]
    if folds_truth:  # a spreadsheet turns true into TRUE, and pandas into True
        words = [word.lower() if word.lower() in ("true", "false") else word for word in words]
    merged, names = pd.factorize(np.array(words, dtype=object), sort=is_sorted)
    return Column(merged.astype(np.min_scalar_type(len(names)))[codes], list(names))


def _is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def check_missing(sheets: Sequence[Sheet], name: str, column: Column) -> None:
    is_missing = pd.Series(column.categories, dtype=object).str.fullmatch(_MISSING).to_numpy(bool)
    _refuse_first(sheets, name, column, is_missing, f"looks like a missing value. {_AS_CATEGORIES}")


def check_spellings(sheets: Sequence[Sheet], name: str, column: Column) -> None:
    words = pd.Series(column.categories, dtype=object).str.normalize("NFKC").str.casefold().str.strip(".,;:! ")
    problem = f"differs from another value only in case or punctuation. {_AS_CATEGORIES}"
    _refuse_first(sheets, name, column, words.duplicated().to_numpy(), problem)


def _refuse_first(sheets: Sequence[Sheet], name: str, column: Column, is_odd: np.ndarray, problem: str) -> None:
    """The first row that has an odd category, if any has."""
    if not is_odd.any():
        return
    place, first_rows = int(is_odd[column.values].argmax()), len(sheets[0].cells)
    sheet, index = (sheets[0], place) if place < first_rows else (sheets[1], place - first_rows)
    sheet.refuse(sheet.cells.index[index], name, f"{column.categories[column.values[place]]!r} {problem}")


def _check_words(sheets: Sequence[Sheet], name: str, column: Column) -> None:
    refuse = partial(_refuse_first, sheets, name, column)
    words = pd.Series(column.categories, dtype=object)
    check_missing(sheets, name, column)
    advice = (
        f"Save numbers with no unit or thousands separator, and set `decimal` if theirs is a comma. {_AS_CATEGORIES}"
    )
    is_measured = words.str.match(_MEASURED).to_numpy(bool)
    is_number_like = words.str.fullmatch(_NUMBER_LIKE).to_numpy(bool) | is_measured & (
        is_measured.sum() > _MOST_MEASURED
    )
    if is_number_like.any():
        if is_number_like[column.values].mean() >= 0.5:
            refuse(~is_number_like, f"is not a number, as the others are. {_AS_CATEGORIES}")
        # The oddest value first: one that no decimal mark makes a number.
        for spelt in (words.str.replace(",", "."), words):
            is_plain = pd.to_numeric(spelt, errors="coerce").notna().to_numpy()
            refuse(is_number_like & ~is_plain, f"is not a plain number. {advice}")
        refuse(is_number_like, f"is a number among text, or has another decimal mark. {_AS_CATEGORIES}")
    check_spellings(sheets, name, column)


def check_coded_alike(sheets: Sequence[Sheet], name: str, column: Column) -> None:
    if sheets[1:]:
        train, test = np.split(column.values, [len(sheets[0].cells)])
        is_unseen = np.bincount(train, minlength=column.width) == 0
        if is_unseen[test].mean() > _MOST_UNSEEN:
            problem = f"is not in {sheets[0].path.name}. Write the values alike in both files. {_AS_CATEGORIES}"
            _refuse_first(sheets, name, column, is_unseen, problem)
