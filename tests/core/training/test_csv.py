import numpy as np
import pytest
import torch

import monna
from monna.datasets import tables

CLEAN = """ward,age,colour,dose,outcome
A,30,red,1.5,well
B,40,blue,2.25,ill
A,50,red,0.5,ill
B,60,grün,3.75,well
"""


def trial_of(folder, text, test=None, settings=(), **options):
    for name, content in (("a.csv", text), ("b.csv", test or text)):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    dataset = {"name": "csv", "path": "a.csv", "test_path": "b.csv", "label": "outcome", "client": "ward"} | options
    return monna.Trial.from_settings({"dataset": dataset, "n": 2, **dict(settings)}, folder)


def assert_is_the_clean_table(data):
    root_5, doses = 5**0.5, np.array([-0.5, 0.25, -1.5, 1.75]) / 1.40625**0.5
    ages, colours = [-3 / root_5, -1 / root_5, 1 / root_5, 3 / root_5], [[0, 0, 1], [1, 0, 0], [0, 0, 1], [0, 1, 0]]
    expected = torch.tensor(np.column_stack([ages, colours, doses]), dtype=torch.float32)
    torch.testing.assert_close((data.train_x, data.test_x), (expected, expected))
    assert (data.train_y.tolist(), data.client_train.tolist()) == ([1, 0, 0, 1], [0, 1, 0, 1])
    assert data.notes[0] == "Of the 2 classes of 'outcome', 0 is 'ill', 1 is 'well'."
    assert data.notes[1].lower() == "the 3 features of a.csv are age, colour (3 categories), dose."


SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "outcome,,,,\n\nMarch,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("ill\n", "ill\n\n,,,,\n") + ",,,,\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "trailing commas": CLEAN.replace("ll\n", "ll,\n"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "capitals": CLEAN.replace("ward", "Ward").replace("outcome", "OUTCOME"),
    "columns reversed": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
    "no-break spaces": CLEAN.replace("0,", "0\xa0,").replace("5,", "5\xa0,"),
    "CR and an empty first column": "".join(f",{line}\r" for line in CLEAN.splitlines()),
    "decomposed": CLEAN.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_spreadsheets_save_it(form, tmp_path):
    assert_is_the_clean_table(trial_of(tmp_path, SAVED[form], CLEAN).load_data())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(encoding, tmp_path):
    with pytest.raises(monna.SettingError, match="set `encoding`"):
        trial_of(tmp_path, CLEAN.encode(encoding)).check()
    assert_is_the_clean_table(trial_of(tmp_path, CLEAN.encode(encoding), encoding=encoding).load_data())


def test_the_test_file_is_matched_by_name_and_scaled_as_the_training_file(tmp_path):
    data = trial_of(tmp_path, CLEAN, "outcome,dose,Colour,AGE\nwell,2,blue,45\n").load_data()
    assert (data.test_x.tolist(), data.test_y.tolist()) == ([[0, 1, 0, 0, 0]], [1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("B,40", "B,", "row 3, column 'age': the value is missing"),
        ("\nB,40", "\n\n\nB,", "row 5, column 'age': the value is missing"),
        ("B,40", ",40", "row 3, column 'ward': the value is missing"),
        (",ill\nA", "\nA", "row 3, column 'outcome': the value is missing"),
        ("50", "NA", "row 4, column 'age': 'NA' looks like a missing value"),
        ("blue", "#N/A", "row 3, column 'colour': '#N/A' looks like a missing"),
        ("50", "fifty", "row 4, column 'age': 'fifty' is not a number"),
        ("50", "inf", "row 4, column 'age': inf is not a finite"),
        ("0,", "0%,", "row 2, column 'age': '30%' is not a plain number"),
        ("2.25", '"1,200"', "row 3, column 'dose': '1,200' is not a plain number"),
        ("50,red", "50,Red", "differs from another value only in case"),
        ("1.5,well", "1,5,well", "row 2, .* more cells than the header"),
        ("0.5,ill", "0,5,ill", "line 4"),
        ("dose", "age", "2 columns named 'age'"),
        ("age", "", r"\(column 2\) .* has no name"),
        ("outcome", "Outcomes", "Did you mean 'Outcomes'"),
        ("2.25,ill", "2.25,ill.", "row 3, column 'outcome': 'ill.' differs from another"),
        ("A,50", "a,50", "row 4, column 'ward': 'a' differs from another"),
        ("A,50", "#N/A,50", "row 4, column 'ward': '#N/A' looks like a missing"),
        ("blue", "n.a.", "'n.a.' looks like a missing"),
        ("ward", "wards", "no column 'ward'. Did you mean 'wards'"),
        (CLEAN, CLEAN.partition("\n")[0], "no row below its header"),
        (CLEAN, "\n", "is a header"),
        (CLEAN, "ward;x;outcome\nA;1.250;a\nB;7;b", "row 2, column 'x': 1.250 could have decimals or thousands"),
    ],
)
def test_what_is_missing_or_ambiguous_is_named(old, new, message, tmp_path):
    with pytest.raises(monna.SettingError, match=message):
        trial_of(tmp_path, CLEAN.replace(old, new), CLEAN).check()


def test_features_and_categorical(tmp_path):
    text = CLEAN.replace("2.25", "").replace("50", "NA")
    data = trial_of(tmp_path, text, features="age", categorical="age").load_data()
    assert data.train_x.argmax(1).tolist() == [0, 1, 3, 2]


def test_labels_1_and_2_are_classes_0_and_1_or_targets(tmp_path):
    text = CLEAN.replace("well", "2").replace("ill", "1")
    assert trial_of(tmp_path, text).load_data().train_y.tolist() == [1, 0, 0, 1]
    regression = {"task": "regression"}
    assert trial_of(tmp_path, text, settings=regression).load_data().train_y.tolist() == [[2], [1], [1], [2]]
    with pytest.raises(monna.SettingError, match="regression needs numbers"):
        trial_of(tmp_path, CLEAN, settings=regression).check()
    with pytest.raises(monna.SettingError, match="the same value in every row"):
        trial_of(tmp_path, CLEAN.replace("ill", "well")).check()
    with pytest.raises(monna.SettingError, match="task: regression"):
        trial_of(tmp_path, CLEAN, label="dose").check()


def test_without_a_test_file_a_fifth_is_held_out_and_no_client_is_lost(tmp_path):
    text = "ward,time,outcome\n" + "".join(f"w{min(row, 30)},{1_700_000_000 + row},{row % 2}\n" for row in range(50))
    data = trial_of(tmp_path, text, test_path=None).load_data()
    assert (len(data.train_y), len(data.test_y), len(set(data.client_train))) == (40, 10, 31)
    assert len(torch.cat([data.train_x, data.test_x]).unique()) == 50


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(tables.MOST_BYTES + 1)
    with pytest.raises(monna.SettingError, match="the limit is 2,000,000,000"):
        trial_of(tmp_path, CLEAN, path="huge.csv")


def table(cell, header="ward,x,outcome", rows=60):
    separator = header[4]
    return "".join(
        f"{line}\n" for line in [header, *(separator.join(["AB"[row % 2], *cell(row)]) for row in range(rows))]
    )


@pytest.mark.parametrize("form", ["{}kg", "{} years", "{}°C", "R${}", "{}-Jan-24", "Jan {}, 2024", "2024-01-{}T00:00"])
def test_measurements_and_dates_are_no_categories(form, tmp_path):
    with pytest.raises(monna.SettingError, match=r"row 2, column 'x': .* is not a plain number"):
        trial_of(tmp_path, table(lambda row: [f'"{form.format(10 + row % 15)}"', str(row % 2)])).check()


@pytest.mark.parametrize(("form", "count"), [("site {}", 15), ("B-{}", 15), ("{}th", 4)])
def test_numbered_names_are_categories(form, count, tmp_path):
    text = table(lambda row: [form.format(4 + row % count), str(row % 2)])
    assert trial_of(tmp_path, text).load_data().train_x.shape == (60, count)


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [("01", "12", "row 3, column 'outcome': '2' is not in a.csv"), (["no", "yes"], "NY", "row 2, column 'outcome'")],
)
def test_a_test_file_that_is_coded_otherwise(train, test, message, tmp_path):
    texts = [table(lambda row, words=words: [str(row), words[row % 2]]) for words in (train, test)]
    with pytest.raises(monna.SettingError, match=message):
        trial_of(tmp_path, *texts).check()
    with pytest.raises(monna.SettingError, match=r"column 'colour': 'rot' is not in a\.csv"):
        trial_of(tmp_path, CLEAN, CLEAN.replace("red", "rot")).check()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(lambda row: [str(row), str(row % 2)]) + "Total,1770,30\n", "row 62, column 'x': it is the sum"),
        (2 * table(lambda row: ["uv"[row % 2], "ab"[row % 2]]), "row 62, .* the header comes again"),
        (
            table(
                lambda row: [str(row), '"as above' if row in (5, 25) else "-", str(row % 2)], "ward\tx\tnote\toutcome"
            ),
            "row 7, column 'note': the value holds whole rows",
        ),
        (
            table(lambda row: [["980", "1.250"][row % 2], "10.30", str(row % 2)], "ward;x;time;outcome"),
            "row 3, column 'x': 1.250 could have decimals or thousands",
        ),
        (
            table(lambda row: ["1.200" if row > 1050 else "7", str(row % 2)], "ward;x;outcome", 1100),
            "row 1053, column 'x': 1.200 could have decimals or thousands",
        ),
    ],
    ids=["totals", "joined", "quote", "unused decimals", "late thousands"],
)
def test_what_would_be_misread_in_silence(text, message, tmp_path):
    with pytest.raises(monna.SettingError, match=message):
        trial_of(tmp_path, text, features="x").check()


def test_a_value_that_swamps_its_column_is_named(tmp_path):
    text = table(lambda row: ["-9999" if row == 7 else str(row % 9), str(row % 2)])
    assert trial_of(tmp_path, text).notes()[0].startswith("a.csv, row 9, column 'x': -9999 lies so far out")


def test_too_many_numbers_are_refused_from_the_first_rows(tmp_path):
    trial = trial_of(tmp_path, table(lambda row: [f"kind {row % 400}", str(row % 2)], rows=1000), test_path=None)
    with (tmp_path / "a.csv").open("ab") as file:
        file.truncate(10**8)
    with pytest.raises(monna.SettingError, match=r"about 7,...,... rows of 400 inputs"):
        trial.check()
