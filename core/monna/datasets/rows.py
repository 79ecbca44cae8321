"""Rows of a table that are no examples, or that hide some."""

import numpy as np
import pandas as pd

from monna.datasets.sheets import Sheet, tidy

_FEWEST_SUMMED = 5


def check(sheet: Sheet, label: str) -> None:
    numbers = sheet.cells.select_dtypes("number")
    _check_totals(sheet, numbers)
    for name in sheet.cells.columns.difference(numbers.columns):
        _check_quotes(sheet, name)
    if numbers.empty:  # a header among numbers is refused as text
        _check_headers(sheet, label)


def _check_totals(sheet: Sheet, numbers: pd.DataFrame) -> None:
    for name, column in numbers.items():
        values = column.to_numpy()
        above, last = values[:-1], values[-1]
        if (
            np.isclose(last, above.sum(), rtol=1e-4)
            and last > above.max(initial=0)
            and (above > 0).sum() >= _FEWEST_SUMMED
        ):
            sheet.refuse(column.index[-1], str(name), "it is the sum of the rows above. Remove a row of totals.")


def _check_quotes(sheet: Sheet, name: str) -> None:
    """A quote that is never closed takes in all rows up to the next one, and leaves no other trace."""
    values, between = sheet.cells[name], sheet.cells.shape[1] - 1
    for text in values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values.to_numpy():
        if isinstance(text, str) and "\n" in text and text.count(sheet.separator) >= between * text.count("\n"):
            sheet.refuse((values == text).idxmax(), name, "the value holds whole rows. Close or remove its quote.")


def _check_headers(sheet: Sheet, label: str) -> None:
    rows = sheet.cells
    for name in (label, *rows.columns[:2]):
        rows = rows[rows[name].isin([text for text in rows[name].unique() if tidy(text).casefold() == name.casefold()])]
    if len(rows):
        sheet.refuse(rows.index[0], label, "the header comes again, as when files are joined. Remove it.")
