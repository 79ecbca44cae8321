import csv
import io

import pytest

from monna_sweeps.reporting.tables import rows


def as_written(text):
    """As a column's name and as a value, in the results and in a report's table."""
    files = rows.as_csv([{text: text}], [text]), rows.as_spreadsheet([[text], [text]])
    return {cell for file in files for row in csv.reader(io.StringIO(file)) for cell in row}


@pytest.mark.parametrize("text", ["-1", "+1", "-0.5", "-.5", "-1e-05", "a-b", "x=1"])
def test_a_number_stays_a_number_and_text_stays_text(text):
    assert as_written(text) == {text}


@pytest.mark.parametrize("text", ["=1+1", "-1+A1", "-1-1", "+SUM(A1)", "@A1", "-E1", "-inf", " =1", "\t1", "-1\n+A1"])
def test_no_formula_gets_through(text):
    assert as_written(text) == {f"'{text}"}
