"""What the command writes, and that a user's labels stay text in all of it."""

import html
import json
import os
import re
import subprocess
import sys
import textwrap

import matplotlib
import pytest
from markdown_it import MarkdownIt

import monna_sweeps
from monna_sweeps.reporting.tables import headline, latex, searches, tabulation
from tests.sweeps.project import ask
from tests.sweeps.report.made_up import DIVERGED, compared, scored
from tests.sweeps.report.stores import output_of, read_csv

LABELS = ["<b>", "50%_a&b", "=1+1", "_$x^$", "[red]a|b", r"*\end{x}#~`--", "αé"]
LOST = "(1 of 2 seeds, else 90.0)"
UNRUN = "trial: {f: 1, attack: foe}\ngrid: {lr: [0.1, 0.2]}"
TABLES = "accuracy", "differences", "selection", "byzantine-weight", "gaps"
FIGURES = "test-accuracy-by-round", "byzantine-weight-by-round"
FILES = {"report.html", "tables/curves.csv"}
FILES |= {f"tables/{name}.{suffix}" for name in TABLES for suffix in ("csv", "md", "tex")}
FILES |= {f"figures/{name}.{suffix}" for name in FIGURES for suffix in ("png", "pdf")}


@pytest.fixture(scope="module")
def labelled(stored, tmp_path_factory):
    methods = {label: {"momentum": index / 10} for index, label in enumerate(LABELS)}
    sweep = {"name": "<i>../x</i>", "trial": {"attack": "foe"}, "methods": methods, "grid": {"f": [0, 1]}}
    made = stored(json.dumps(sweep), lambda run, at: run.diverged(5) if at["f"] else run.finished(0.5))
    out = tmp_path_factory.mktemp("labels")
    ended = ask("report", made.file, "--store", made.store, "--out", out)
    assert ended.code == 0, ended.err
    return out, ended


def test_the_files_are_written_beside_the_users(report):
    written = {file.relative_to(report[0]).as_posix() for file in report[0].rglob("*.*")}
    assert written == FILES | {"notes.txt", ".monna-report.json"}


def test_only_the_reports_own_files_are_logged_to_mlflow(study, report):
    client = study.experiment.connection.client
    (run,) = client.search_runs([study.experiment.id], "attributes.run_name = 'report'")
    logged = [file for folder in (None, "tables", "figures") for file in client.list_artifacts(run.info.run_id, folder)]
    sizes = {file.path: file.file_size for file in logged if not file.is_dir}
    assert sizes == {name: (report[0] / name).stat().st_size for name in FILES}


def test_the_command_warns_and_then_names_the_page(report):
    out, ended = report
    warning, wrote = ended.err.splitlines()
    assert warning.endswith("They rest only on sign_flip and foe. Add `suite_2` to `grid.attack`.")
    assert wrote == f"Wrote {out / 'report.html'}"


def differing(first, again):
    return [name for name in FILES if (first / name).read_bytes() != (again / name).read_bytes()]


def test_the_users_matplotlib_settings_change_no_byte(study, report, tmp_path):
    with matplotlib.rc_context({"font.size": 20, "lines.linewidth": 5, "pdf.fonttype": 3, "savefig.transparent": True}):
        monna_sweeps.report(study.file, tmp_path, store=study.store)
    assert differing(report[0], tmp_path) == []


@pytest.mark.slow
def test_another_process_writes_the_same_bytes(study, report, tmp_path):
    command = [sys.executable, "-m", "monna_sweeps", "report", study.file, "--store", study.store, "--out", tmp_path]
    subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "1"}, check=True)
    assert differing(report[0], tmp_path) == []


def test_the_csv_has_unrounded_fractions_and_notes_in_words(report):
    row = read_csv(report[0] / "tables/accuracy.csv")[1]
    words = {"method": "Median", "lr": "0.1", "lr note": "edge", "lowest under": "sign_flip", "foe note": ""}
    words |= {"sign_flip": "-inf", "sign_flip note": "1 diverged"}
    numbers = {"foe": 0.86, "foe sd": 0.01414213562, "foe seeds": 2}
    assert {column: row[column] for column in words} == words
    assert {column: float(row[column]) for column in numbers} == pytest.approx(numbers)


@pytest.mark.parametrize(
    ("suffix", "line"),
    [
        ("md", f"| Median | 0.1‡ | diverged† {LOST} | **86.0 ± 1.4** |"),
        ("tex", rf"Median & 0.1$^{{\ddagger}}$ & diverged$^{{\dagger}}$ {LOST} & \textbf{{86.0 $\pm$ 1.4}} & "),
    ],
    ids=["md", "tex"],
)
def test_a_papers_formats_have_percents_marks_and_bold(report, suffix, line):
    assert line in (report[0] / f"tables/accuracy.{suffix}").read_text()


def test_the_terminal_shows_the_main_table(report):
    assert f"Median 0.1‡ diverged† {LOST} 86.0 ± 1.4 " in " ".join(report[1].out.split())


def test_a_diverged_trial_is_listed_with_its_round(report):
    assert read_csv(report[0] / "tables/gaps.csv")[0] == {
        "trial": "Median attack=sign_flip lr=0.1 seed=1",
        "status": "diverged",
        "detail": "round 13 of 20",
    }


def test_the_curves_points_are_written(report):
    last = [row for row in read_csv(report[0] / "tables/curves.csv") if row["method"] == "Clean"][-1]
    point = {column: float(last[column]) for column in ("x", "mean", "seeds")}
    assert point == pytest.approx({"x": 20, "mean": 0.94, "seeds": 2})


@pytest.fixture(scope="module")
def unrun(stored):
    return stored(UNRUN, lambda run, at: None)


def test_python_returns_the_page_in_a_folder_that_it_makes(unrun, tmp_path):
    page = monna_sweeps.report(unrun.file, out=tmp_path / "new" / "folder", store=unrun.store)
    assert page == tmp_path / "new" / "folder" / "report.html"
    assert page.exists()


def test_a_sweep_with_nothing_finished_is_reported_as_missing(unrun, tmp_path):
    page = monna_sweeps.report(unrun.file, out=tmp_path, store=unrun.store)
    assert "2 of the 2 trials are not finished" in page.read_text()
    assert [row["foe note"] for row in read_csv(tmp_path / "tables/accuracy.csv")] == ["2 missing"]


def test_reporting_again_makes_no_further_run(unrun, tmp_path):
    for _ in range(2):
        monna_sweeps.report(unrun.file, out=tmp_path, store=unrun.store)
    assert len(unrun.experiment.connection.client.search_runs([unrun.experiment.id])) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--tune", "lrr"], "Did you mean 'lr'?"), (["--set", "trial={f: 9, attack: foe}"], "every cell is skipped")],
)
def test_a_bad_option_is_refused_and_writes_nothing(unrun, options, message, tmp_path):
    ended = ask("report", unrun.file, "--store", unrun.store, "--out", tmp_path / "out", *options)
    assert ended.code == 2
    assert message in ended.err
    assert ended.out == ""
    assert list(tmp_path.iterdir()) == []


def test_a_missing_store_is_refused_and_not_made(unrun, tmp_path):
    with pytest.raises(monna_sweeps.InputError, match="has no runs of"):
        monna_sweeps.report(unrun.file, out=tmp_path / "out", store=tmp_path / "none")
    assert list(tmp_path.iterdir()) == []


def test_a_file_in_the_folders_place_is_left_alone(unrun):
    with pytest.raises(monna_sweeps.InputError, match="Cannot write the report"):
        monna_sweeps.report(unrun.file, out=unrun.file, store=unrun.store)
    assert unrun.file.read_text() == UNRUN


def assert_labels_are_text(markup):
    assert "<b>" not in markup
    assert "<i>" not in markup
    cells = [re.sub(r"<[^>]*>", "", cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", markup, re.DOTALL)]
    assert set(LABELS) <= {html.unescape(cell).strip() for cell in cells}


def test_labels_stay_text_on_the_page(labelled):
    page = (labelled[0] / "report.html").read_text()
    assert_labels_are_text(re.sub(r'<wbr>|<span class="title">.*?</span>', "", page))


def test_labels_stay_text_in_markdown(labelled):
    assert_labels_are_text(MarkdownIt().enable("table").render((labelled[0] / "tables/accuracy.md").read_text()))


@pytest.mark.parametrize("name", ["accuracy", "curves"])
def test_labels_stay_text_in_spreadsheets(labelled, name):
    methods = [row["method"] for row in read_csv(labelled[0] / f"tables/{name}.csv")]
    assert methods[: len(LABELS)] == [label.replace("=1+1", "'=1+1") for label in LABELS]


def test_labels_stay_text_on_the_terminal(labelled):
    assert [label for label in LABELS if f"  {label}  " not in labelled[1].out] == []


@pytest.mark.parametrize("name", ["test-accuracy-by-round", "worst-case"])
def test_labels_stay_text_in_figures(labelled, name, program):
    text = output_of(program("pdftotext"), labelled[0] / f"figures/{name}.pdf", "-")
    assert [label for label in LABELS if label not in text] == []


def further_tables(folder):
    """With a backdoor, uneven classes, diverged trials, a search that widened, and letters that pdfLaTeX lacks."""
    text = """
    trial: {n: 10, f: 2}
    methods: {中文: {aggregator: median}, Wild: {aggregator: mean}}
    grid: {attack: [backdoor, foe], lr: [0.1, 0.3], seed: [0, 1]}
    search: {widen: 1}
    """

    def result(at):
        if (at.method, at.seed) == ("Wild", 1):
            return DIVERGED
        return scored(0.5 + at.lr / 3, success=0.2 if at.attack == "backdoor" else None, balanced=0.5, majority=0.6)

    found = compared(folder, textwrap.dedent(text), result)
    return [latex.as_latex(make(found)) for make in (headline.table, tabulation.differences, searches.selection)]


def test_the_latex_compiles(labelled, report, program, tmp_path):
    written = [file.read_text() for out in (labelled[0], report[0]) for file in out.glob("tables/*.tex")]
    tables = "\n\n".join(written + further_tables(tmp_path))
    preamble = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=70cm\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\\end{{document}}\n")
    output_of(program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper.tex", cwd=tmp_path)
    text = output_of(program("pdftotext"), "-layout", tmp_path / "paper.pdf", "-")
    # LaTeX draws an underscore as a rule, which is not text.
    words = "<b>", "50%", "a&b", "=1+1", "[red]a|b", r"*\end{x}#", "α", "(U+4E2D)", "diverged", "majority class"
    assert [word for word in words if word not in text] == []
