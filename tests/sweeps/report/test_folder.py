"""A folder holds one report, and the user's files stay."""

import pytest

from monna_sweeps import InputError
from monna_sweeps.reporting.folder import replace_report, save

FIRST = {"report.html": b"1", "tables/accuracy.tex": b"1\n", "tables/gaps.tex": b"1", "figures/graph.pdf": b"1"}
SECOND = {"report.html": b"2", "tables/accuracy.tex": b"2\n"}
MINE = {"paper.tex": b"mine", "tables/notation.tex": b"mine", "figures/graph-mine.pdf": b"mine"}


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and not file.name.startswith("."))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def test_the_earlier_report_goes_and_the_users_files_stay(tmp_path):
    save(MINE, tmp_path)
    replace_report(FIRST, tmp_path)
    assert replace_report(SECOND, tmp_path) == []
    assert contents(tmp_path) == SECOND | MINE


def test_a_file_of_the_users_is_not_overwritten(tmp_path):
    save(mine := {"tables/accuracy.tex": b"mine"}, tmp_path)
    with pytest.raises(InputError, match=r"accuracy\.tex is not from an earlier report"):
        replace_report(FIRST, tmp_path)
    assert contents(tmp_path) == mine


def test_edits_are_kept_and_named(tmp_path):
    replace_report(FIRST, tmp_path)
    save({"tables/accuracy.tex": b"edited", "tables/gaps.tex": b"edited too"}, tmp_path)
    warnings = replace_report(SECOND, tmp_path)
    assert contents(tmp_path) == SECOND | {"tables/accuracy.edited-1.tex": b"edited", "tables/gaps.tex": b"edited too"}
    assert sorted(warning.partition(" ")[0].rpartition("/")[2] for warning in warnings) == ["accuracy.tex", "gaps.tex"]


def test_other_line_ends_are_no_edit(tmp_path):
    replace_report(FIRST, tmp_path)
    save({"tables/accuracy.tex": b"1\r\n"}, tmp_path)
    replace_report(SECOND, tmp_path)
    assert contents(tmp_path) == SECOND


def test_a_manifest_cannot_name_a_file_outside_the_report(tmp_path):
    replace_report({"../outside.txt": b"1", "paper.tex": b"1"}, tmp_path / "report")
    replace_report(SECOND, tmp_path / "report")
    assert {"outside.txt", "report/paper.tex"} < contents(tmp_path).keys()


def test_without_a_manifest_the_files_that_the_page_names_go(tmp_path):
    page = b"<title>s: monna report</title> tables/accuracy.csv, .md, .tex <br>figures/recall.png, .pdf"
    old = {"report.html": page, "tables/accuracy.tex": b"1", "tables/curves.csv": b"1", "figures/recall.pdf": b"1"}
    save(old | MINE, tmp_path)
    replace_report(SECOND, tmp_path)
    assert contents(tmp_path) == SECOND | MINE


def test_a_page_of_the_users_is_not_overwritten(tmp_path):
    save(FIRST, tmp_path)
    with pytest.raises(InputError, match=r"report\.html is not from an earlier report"):
        replace_report(SECOND, tmp_path)
    assert contents(tmp_path) == FIRST
