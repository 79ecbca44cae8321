"""Refusals of what pandas reads without complaint, though a model would learn the wrong thing from it."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from monna import SettingError
from monna.components.datasets.tables.layout import tidy

AS_CATEGORIES = "If these are categories, list the column under `categorical`."
# Digits with no word, as in 12%, $1,200 and 2024-01-31, or a number with a short unit.
_NUMBER_LIKE = re.compile(
    r"[\W\d]*\d[\W\d]*|[-+]?[\d.,]+(e[-+]?\d+| \w{1,3})|[A-Z]{3} [-\d.,]+|[-+]?inf", re.IGNORECASE
)
# Such as 72kg, R$12, 3-Jan-24 and Jan 3. A few of them may well be categories, as 1st and 2nd are.
_MEASURED = re.compile(
    r"(\w{0,3}[^\w\s#-]|[-+]|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[- ])? ?\d", re.IGNORECASE
)
_MOST_MEASURED = 10
_TOTAL = re.compile(r"\b(total|sum)s?\b", re.IGNORECASE)
_FEWEST_SUMMED, _MOST_SMALL_COUNTS = 5, 10


def refuse_first(values: pd.Series, is_odd: Any, problem: str, shown: str = "{!r}") -> None:
    """Refuses the first odd value, if there is one, with its file, row and column. `shown` formats the value."""
    if is_odd.any():
        place = int(np.argmax(is_odd))
        path, row = values.index[place]
        problem = f"{shown.format(values.iloc[place])} {problem}".strip()
        raise SettingError("dataset", f"{path}, row {row}, column {values.name!r}: {problem}")


def is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def check_quotes(cells: pd.DataFrame, separator: str) -> None:
    """Refuses a value that holds whole rows. A quote that is never closed swallows them, and leaves no other trace."""
    between = cells.shape[1] - 1
    for _, values in cells.select_dtypes(exclude="number").items():
        long = [text for text in values.unique() if isinstance(text, str) and "\n" in text]
        rows = [text for text in long if text.count(separator) >= between * text.count("\n")]
        refuse_first(values, values.isin(rows), "the value holds whole rows. Close or remove its quote.", shown="")


def check_one_header(cells: pd.DataFrame, label: str) -> None:
    """Refuses a header that comes again among the rows."""
    if _has_numbers(cells):
        return
    for name in (label, *cells.columns[:2]):
        spellings = [text for text in cells[name].unique() if tidy(text).casefold() == name.casefold()]
        cells = cells[cells[name].isin(spellings)]
    problem = "the header comes again, as when files are joined. Remove it."
    refuse_first(cells[label], cells[label].notna(), problem, shown="")


def check_no_header(cells: pd.DataFrame) -> None:
    """Refuses a header under `header: false`: a first row whose words never come again, though others do."""
    if not _has_numbers(cells) and cells.iloc[1:].apply(pd.Series.duplicated).any(axis=None):
        is_header = (cells == cells.iloc[0]).sum().eq(1).all()
        refuse_first(cells.iloc[:, 0], is_header, "starts a row of names. Remove `header: false`, or that row.")


def _has_numbers(cells: pd.DataFrame) -> bool:
    """A row of names among the examples would have made every column text."""
    return not cells.select_dtypes("number").empty


def check_totals(cells: pd.DataFrame) -> None:
    """Refuses a last row that holds the sum of a column, unless small counts merely add up to it by chance."""
    summed = [name for name in cells if _ends_in_its_sum(cells[name])]
    if not summed:
        return
    is_chance = (
        all((cells[name].dropna() % 1 == 0).all() and cells[name].nunique() <= _MOST_SMALL_COUNTS for name in summed)
        and not any(_TOTAL.search(str(cell)) for cell in cells.iloc[-1])
        and any(_ends_as_an_example(cells[name]) for name in cells)
    )
    if not is_chance:
        last = cells[summed[0]].tail(1)
        problem = "it is the sum of the rows above. Remove a row of totals, or move the row up if it is an example."
        refuse_first(last, last.notna(), problem, shown="")


def _ends_in_its_sum(values: pd.Series) -> bool:
    if not is_numeric(values):
        return False
    above, last = values.iloc[:-1], values.iloc[-1]
    return np.isclose(last, above.sum(), rtol=1e-4) and last > above.max() and (above > 0).sum() >= _FEWEST_SUMMED


def _ends_as_an_example(values: pd.Series) -> bool:
    """Whether the last value is neither the column's sum nor its mean, nor a text that is new to it."""
    above, last = values.iloc[:-1], values.iloc[-1]
    if is_numeric(values) and pd.notna(last):
        return not np.isclose(last, [above.sum(), above.mean()], rtol=0.01).any()
    return (above == last).any()


def check_words(values: pd.Series) -> None:
    """Refuses a text column that holds numbers, measurements or dates, each of which would become a category."""
    words = values.dropna().unique()
    measured = set(filter(_MEASURED.match, words))
    number_like = set(filter(_NUMBER_LIKE.fullmatch, words))
    if len(measured) > _MOST_MEASURED:
        number_like |= measured
    if not number_like:
        return
    is_number_like = values.isin(number_like)
    if 2 * is_number_like.sum() >= values.count():
        refuse_first(values, values.notna() & ~is_number_like, f"is not a number, as the others are. {AS_CATEGORIES}")
    # The oddest value first: one that no decimal mark makes a number.
    advice = "Save numbers with no unit or thousands separator, and set `decimal` if theirs is a comma."
    for spelt in (values.str.replace(",", "."), values):
        is_odd = is_number_like & pd.to_numeric(spelt, errors="coerce").isna()
        refuse_first(values, is_odd, f"is not a plain number. {advice} {AS_CATEGORIES}")
    refuse_first(values, is_number_like, f"is a number among text, or has another decimal mark. {AS_CATEGORIES}")


def check_spellings(values: pd.Series) -> None:
    """Refuses two categories that are one word, spelt in two ways."""
    first: dict[str, str] = {}
    for word in values.value_counts().index:
        if (commoner := first.setdefault(gist(word), word)) != word:
            problem = f"differs from another value only in case or punctuation. Write it as {commoner!r}."
            remedy = "If they are two categories, list the column under `categorical`."
            refuse_first(values, values == word, f"{problem} {remedy}")


def gist(word: str) -> str:
    """The word without its case and final stop, so that `<=50K`, `<=50k` and `<=50K.` are alike."""
    return unicodedata.normalize("NFKC", word).casefold().strip(".,;:! ")
