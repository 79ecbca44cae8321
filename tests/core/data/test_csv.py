import numpy as np
import pytest
import torch

import monna
from monna.components.datasets import tables
from monna.components.datasets.tables import examples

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


def read(*files, **options):
    return trial_of(*files, **options).load_data()


def assert_is_the_clean_table(data):
    root_5, doses = 5**0.5, np.array([-0.5, 0.25, -1.5, 1.75]) / 1.40625**0.5
    ages, colours = [-3 / root_5, -1 / root_5, 1 / root_5, 3 / root_5], [[0, 0, 1], [1, 0, 0], [0, 0, 1], [0, 1, 0]]
    expected = torch.tensor(np.column_stack([ages, colours, doses]), dtype=torch.float32)
    torch.testing.assert_close((data.train_x, data.test_x), (expected, expected))
    assert data.train_y.tolist() == [1, 0, 0, 1]
    assert data.client_train.tolist() == [0, 1, 0, 1]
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
    assert_is_the_clean_table(read(tmp_path, SAVED[form], CLEAN))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(encoding, tmp_path):
    with pytest.raises(monna.SettingError, match="set `encoding`"):
        read(tmp_path, CLEAN.encode(encoding))
    assert_is_the_clean_table(read(tmp_path, CLEAN.encode(encoding), encoding=encoding))


def test_the_test_file_is_matched_by_name_and_scaled_as_the_training_file(tmp_path):
    data = read(tmp_path, CLEAN, "outcome,dose,Colour,AGE\nwell,2,blue,45\n")
    assert data.test_x.tolist() == [[0, 1, 0, 0, 0]]
    assert data.test_y.tolist() == [1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("B,40", "B,", "row 3, column 'age': the value is missing"),
        ("\nB,40", "\n\n\nB,", "row 5, column 'age': the value is missing"),
        ("B,40", ",40", "row 3, column 'ward': the value is missing"),
        (",ill\nA", "\nA", "row 3, column 'outcome': the value is missing"),
        ("50", "NA", "row 4, column 'age': the value is missing, or a mark"),
        ("blue", "#N/A", "row 3, column 'colour': the value is missing"),
        ("50", "fifty", "row 4, column 'age': 'fifty' is not a number"),
        ("50", "inf", "row 4, column 'age': inf is not a finite"),
        ("0,", "0%,", "row 2, column 'age': '30%' is not a plain number"),
        ("2.25", '"1,200"', "row 3, column 'dose': '1,200' is not a plain number"),
        ("50,red", "50,Red", "differs from another value only in case"),
        ("1.5,well", "1,5,well", "row 2, .* more cells than the table has columns"),
        ("0.5,ill", "0,5,ill", "line 4"),
        ("dose", "age", "2 columns named 'age'"),
        ("age", "", r"\(column 2\) .* has no name"),
        ("outcome", "Outcomes", "Did you mean 'Outcomes'"),
        ("2.25,ill", "2.25,ill.", "row 3, column 'outcome': 'ill.' differs from another"),
        ("A,50", "a,50", "row 4, column 'ward': 'a' differs from another"),
        ("A,50", "#N/A,50", "row 4, column 'ward': the value is missing"),
        ("blue", "n.a.", "row 3, column 'colour': the value is missing.*under `categorical`"),
        ("ward", "wards", "no column 'ward'. Did you mean 'wards'"),
        (CLEAN, CLEAN.partition("\n")[0], "no row below its header"),
        (CLEAN, "\n", "is a header"),
        (CLEAN, "ward;x;outcome\nA;1.250;a\nB;7;b", "row 2, column 'x': 1.250 could have decimals or thousands"),
    ],
)
def test_what_is_missing_or_ambiguous_is_named(old, new, message, tmp_path):
    with pytest.raises(monna.SettingError, match=message):
        read(tmp_path, CLEAN.replace(old, new), CLEAN)


def test_features_and_categorical(tmp_path):
    text = CLEAN.replace("2.25", "").replace("50", "NA")
    data = read(tmp_path, text, features="age", categorical="age")
    assert data.train_x.argmax(1).tolist() == [0, 1, 3, 2]


def test_labels_1_and_2_are_classes_0_and_1(tmp_path):
    text = CLEAN.replace("well", "2").replace("ill", "1")
    assert read(tmp_path, text).train_y.tolist() == [1, 0, 0, 1]


def test_in_regression_labels_stay_the_numbers_that_they_are(tmp_path):
    text = CLEAN.replace("well", "2").replace("ill", "1")
    assert read(tmp_path, text, settings={"task": "regression"}).train_y.tolist() == [[2], [1], [1], [2]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"settings": {"task": "regression"}}, "regression needs numbers"),
        (CLEAN.replace("ill", "well"), {}, "the same value in every row"),
        (CLEAN, {"label": "dose"}, "task: regression"),
    ],
    ids=["words as targets", "one class", "fractions as classes"],
)
def test_a_label_that_does_not_suit_the_task(text, options, message, tmp_path):
    with pytest.raises(monna.SettingError, match=message):
        read(tmp_path, text, **options)


def test_without_a_test_file_a_fifth_is_held_out_and_no_client_is_lost(tmp_path):
    text = "ward,time,outcome\n" + "".join(f"w{min(row, 30)},{1_700_000_000 + row},{row % 2}\n" for row in range(50))
    data = read(tmp_path, text, test_path=None)
    assert len(data.train_y) == 40
    assert len(data.test_y) == 10
    assert len(set(data.client_train)) == 31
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
        read(tmp_path, table(lambda row: [f'"{form.format(10 + row % 15)}"', str(row % 2)]))


@pytest.mark.parametrize(("form", "count"), [("site {}", 15), ("B-{}", 15), ("{}th", 4)])
def test_numbered_names_are_categories(form, count, tmp_path):
    text = table(lambda row: [form.format(4 + row % count), str(row % 2)])
    assert read(tmp_path, text).train_x.shape == (60, count)


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [("01", "12", "row 3, column 'outcome': '2' is not in a.csv"), (["no", "yes"], "NY", "row 2, column 'outcome'")],
)
def test_a_test_file_that_is_coded_otherwise(train, test, message, tmp_path):
    texts = [table(lambda row, words=words: [str(row), words[row % 2]]) for words in (train, test)]
    with pytest.raises(monna.SettingError, match=message):
        read(tmp_path, *texts)


def test_a_test_file_whose_categories_are_in_another_language(tmp_path):
    with pytest.raises(monna.SettingError, match=r"column 'colour': 'rot' is not in a\.csv"):
        read(tmp_path, CLEAN, CLEAN.replace("red", "rot"))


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
        read(tmp_path, text, features="x")


def test_a_value_that_swamps_its_column_is_named(tmp_path):
    text = table(lambda row: ["-9999" if row == 7 else str(row % 9), str(row % 2)])
    assert trial_of(tmp_path, text).notes()[0].startswith("a.csv, row 9, column 'x': -9999 lies so far out")


def test_too_many_numbers_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "MOST_NUMBERS", 39)
    with pytest.raises(monna.SettingError, match="8 rows of 5 inputs are over the limit"):
        read(tmp_path, CLEAN.replace("30", "31"))


def assert_same(data, expected):
    np.testing.assert_equal(data.arrays(), expected.arrays())


BARE = CLEAN.partition("\n")[2]
WITHOUT_HEADER = {"header": False, "label": 5, "client": 1}
HABERMAN = "30,64,3,1\n30,62,1,1\n31,65,0,2\n33,58,10,1\n34,59,0,2\n38,69,21,2\n"


@pytest.mark.parametrize(
    "text",
    [
        BARE,
        "|1x3 Cross validator\n" + BARE.replace(",", ", ") + "\n",
        "Wards,,,,\n\n" + BARE,
        BARE.replace(",", ";").replace(".", ","),
        BARE.replace(",", "\t"),
        BARE.replace(",", "|"),
        BARE.replace("\n", ",\r\n"),
    ],
    ids=["clean", "as UCI's adult.test", "title", "decimal commas", "tabs", "bars", "trailing commas"],
)
def test_a_file_with_no_header_is_the_same_table(text, tmp_path):
    expected = read(tmp_path, CLEAN)
    assert_same(read(tmp_path, text, BARE, **WITHOUT_HEADER), expected)


def test_numbered_columns_keep_the_order_of_the_file(tmp_path):
    text = "".join(",".join("01"[row == column] for column in range(12)) + "\n" for row in range(12))
    data = read(tmp_path, text, header=False, label=12, client=None)
    assert data.train_x.argmax(0).tolist() == list(range(11))


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (HABERMAN, 3),
        (HABERMAN, 4),
        (HABERMAN, 2),
        (HABERMAN, "survival"),
        ("39,State-gov,13,no\n50,Private,4,no\n38,Private,9,yes\n53,Federal,7,no\n", 4),
        ("5.1,3.5,setosa\n4.9,3.5,setosa\n5.1,3.2,virginica\n", "setosa"),
    ],
)
def test_an_example_is_not_taken_for_the_header(text, label, tmp_path):
    with pytest.raises(monna.SettingError, match="If the file has no header, set `header: false`"):
        read(tmp_path, text, label=label, client=None)


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("0,1,2,3", {"label": 3}),
        ("1,2,3,4", {"label": 4}),
        ("2021,2019,2020,2024", {"label": 2024}),
        ("age,2,3,4", {"label": 4}),
        ("7,5,0,3", {"label": 3, "header": True}),
    ],
)
def test_a_header_may_hold_numbers(header, options, tmp_path):
    data = read(tmp_path, f"{header}\n{HABERMAN}", client=None, **options)
    assert data.train_y.tolist() == [0, 0, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("train", "test", "options", "message"),
    [
        (CLEAN, BARE, {}, "row 1, column '1': 'ward' starts a row of names. Remove `header: false`"),
        (BARE, BARE, {"label": 0}, "no column '0'. Choose from: 1, 2, 3, 4, 5"),
        (BARE, BARE, {"label": "outcome"}, "no column 'outcome'. Choose from: 1, 2, 3, 4, 5"),
        (BARE, BARE.replace("A,", "").replace("B,", ""), {}, "b.csv has 4 columns and .*a.csv has 5"),
        (BARE.replace(",", " "), BARE, {}, "is no table with commas"),
    ],
)
def test_what_header_false_cannot_mean(train, test, options, message, tmp_path):
    with pytest.raises(monna.SettingError, match=message):
        read(tmp_path, train, test, **WITHOUT_HEADER | options)


INCOMES = "age,sector,outcome\n30,State,<=50K\n40,Private,>50K\n50,State,<=50K\n"


@pytest.mark.parametrize("test", [INCOMES.replace("K", "K."), INCOMES.replace("K", "k").replace("State", "STATE")])
def test_the_test_file_is_read_as_the_training_file_spells_its_words(test, tmp_path):
    expected = read(tmp_path, INCOMES, client=None)
    assert_same(read(tmp_path, INCOMES, test, client=None), expected)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (INCOMES.replace("K", "K."), "row 2, .* take the label out of `categorical`"),
        (INCOMES.replace("<=50K", "low").replace(">50K", "high"), "'low' is not in a.csv. Write the values alike"),
    ],
)
def test_categorical_lets_no_test_labels_through_that_cannot_be_predicted(test, message, tmp_path):
    with pytest.raises(monna.SettingError, match=message):
        read(tmp_path, INCOMES, test, client=None, categorical="outcome")


def test_categories_that_are_numbers_match_across_files_with_gaps(tmp_path):
    train, test = "x,outcome\n3,a\n?,b\n7,b\n3,a\n", "x,outcome\n7,a\n,b\n3,b\n"
    data = read(tmp_path, train, test, client=None, categorical="x", missing="zero")
    assert data.test_x.tolist() == [[0, 1], [0, 0], [1, 0]]


def test_the_refusal_of_a_missing_value_names_the_ways_out(tmp_path):
    with pytest.raises(monna.SettingError, match=r"`missing: drop` .* `missing: mean` or `missing: zero`"):
        read(tmp_path, CLEAN.replace("40", "?"))


@pytest.mark.parametrize("mark", ["", "?", " ? ", "NA", "#DIV/0!"])
@pytest.mark.parametrize(("missing", "filled"), [("mean", "50"), ("zero", "0")])
def test_a_missing_number_is_filled_in_from_the_training_file(mark, missing, filled, tmp_path):
    train, test = CLEAN.replace("30", "{}"), CLEAN.replace("50", "{}").replace("60", "900")
    expected = read(tmp_path, train.format(filled), test.format(filled))
    assert_same(read(tmp_path, train.format(mark), test.format(mark), missing=missing), expected)


def test_held_out_rows_have_no_part_in_the_mean(tmp_path):
    text = table(lambda row: ["?" if row % 3 == 0 else str(row**2), str(row % 3)])
    data = read(tmp_path, text, test_path=None, missing="mean")
    filled = torch.cat([data.train_x[data.train_y == 0], data.test_x[data.test_y == 0]])
    torch.testing.assert_close(filled, torch.zeros(20, 1))


@pytest.mark.parametrize(("missing", "inputs"), [("mean", [0.25, 0.25, 0.5]), ("zero", [0, 0, 0])])
def test_a_missing_category_gets_the_shares_of_the_training_rows_or_none(missing, inputs, tmp_path):
    data = read(tmp_path, CLEAN, CLEAN.replace("blue", "?"), features="colour", missing=missing)
    assert data.test_x[1].tolist() == inputs


def test_labels_may_be_a_plus_and_a_minus(tmp_path):
    data = read(tmp_path, CLEAN.replace("well", "+").replace("ill", "-"), missing="drop")
    assert data.train_y.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("row", ["A,?,red,1,ill", "A,35,,1,ill", "C,35,pink,1,?", "?,35,red,,dead"])
def test_drop_gives_the_file_without_those_rows(row, tmp_path):
    expected = read(tmp_path, CLEAN)
    data = read(tmp_path, CLEAN.replace("B,40", f"{row}\nB,40"), missing="drop")
    assert_same(data, expected)
    assert data.notes[0].startswith("`missing: drop` leaves out 1 of the 5 rows of a.csv.")


@pytest.mark.parametrize(
    ("text", "missing", "message"),
    [
        (CLEAN.replace("0.5,ill", "0.5,?"), "mean", "row 4, column 'outcome': .* cannot be filled in"),
        ("outcome,ward,x,y\na,A,1,2\nb,B,3\n", "zero", "row 3, column 'y': the row ends early"),
        ("outcome,ward,x,y\na,A,1,\nb,B,3,?\n", "mean", "column 'y' .* has no value in a training row"),
        ("outcome,ward,x,y\na,A,1,\nb,B,?,3\n", "drop", "every row of .* lacks a value: 1 in 'x', 1 in 'y'"),
        (table(lambda row: [str(row or "?"), str(row % 2)]) + "All,1770,30\n", "drop", "row 62, .* it is the sum"),
    ],
)
def test_what_missing_does_not_mend(text, missing, message, tmp_path):
    with pytest.raises(monna.SettingError, match=message):
        read(tmp_path, text, missing=missing)


@pytest.mark.parametrize("counts", [[1] * 5, [0, 1, 0] * 5, [1] * 40, [1, 2, 3, 4, 5]])
@pytest.mark.parametrize("classes", ["01", ["no", "yes"]])
def test_counts_that_add_up_to_the_last_by_chance_are_no_totals(counts, classes, tmp_path):
    counts = [*counts, sum(counts)]
    text = "x,outcome\n" + "".join(f"{count},{classes[row % 2]}\n" for row, count in enumerate(counts))
    assert len(read(tmp_path, text, client=None).train_y) == len(counts)


@pytest.mark.parametrize("last", ["Total,5,1", "Gesamt,5,2", "Gesamt,5,0.4"])
def test_a_row_of_totals_under_small_counts_is_refused(last, tmp_path):
    with pytest.raises(monna.SettingError, match="row 7, column 'x': it is the sum"):
        read(tmp_path, table(lambda row: ["1", str(row % 2)], rows=5) + last)
