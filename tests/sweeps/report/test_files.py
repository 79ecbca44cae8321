"""What the command writes, and that a user's labels stay text in all of it."""

import html
import json
import re
import textwrap

import pytest
from markdown_it import MarkdownIt

import monna_sweeps
from monna_sweeps.reporting.tables import latex, searches, tabulation
from tests.sweeps.project import ask
from tests.sweeps.report.made_up import DIVERGED, compared, scored
from tests.sweeps.report.stores import output_of, read_csv

LABELS = ["<b>", "50%_a&b", "=1+1", "_$x^$", "[red]a|b", r"*\end{x}#~`--", "αé"]


@pytest.fixture(scope="module")
def labelled(stored, tmp_path_factory):
    methods = {label: {"momentum": index / 10} for index, label in enumerate(LABELS)}
    sweep = {"name": "<i>../x</i>", "trial": {"attack": "foe"}, "methods": methods, "grid": {"f": [0, 1]}}
    made = stored(json.dumps(sweep), lambda run, at: run.diverged(5) if at["f"] else run.finished(0.5))
    out = tmp_path_factory.mktemp("labels")
    ended = ask("report", made.file, "--store", made.store, "--out", out)
    assert ended.code == 0, ended.err
    return out, ended


def test_the_files_are_written_and_logged_to_mlflow(study, report):
    out, ended = report
    tables = [
        f"tables/{name}.{form}"
        for name in ("accuracy", "differences", "selection", "byzantine-weight", "gaps")
        for form in ("csv", "md", "tex")
    ]
    figures = [
        f"figures/{name}-by-round.{form}" for name in ("test-accuracy", "byzantine-weight") for form in ("png", "pdf")
    ]
    expected = {"report.html", "tables/curves.csv", *tables, *figures}
    written = {file.relative_to(out).as_posix() for file in out.rglob("*.*")}
    assert written == expected | {"notes.txt", ".monna-report.json"}
    client = study.experiment.connection.client
    (run,) = client.search_runs([study.experiment.id], "attributes.run_name = 'report'")
    logged = [file for folder in (None, "tables", "figures") for file in client.list_artifacts(run.info.run_id, folder)]
    assert {file.path: file.file_size for file in logged if not file.is_dir} == {
        name: (out / name).stat().st_size for name in expected
    }
    warning, wrote = ended.err.splitlines()
    assert warning.startswith("Warning: The grid lacks 8 of the 10 attacks of suite_1")
    assert wrote == f"Wrote {out / 'report.html'}"


def test_each_format_holds_the_same_row(report):
    out, ended = report
    row = read_csv(out / "tables/accuracy.csv")[1]
    assert [row[key] for key in ("method", "lr", "lr note", "worst attack")] == ["Median", "0.1", "edge", "sign_flip"]
    assert [float(row[key]) for key in ("foe", "foe sd", "foe seeds")] == pytest.approx([0.86, 0.01414213562, 2])
    assert (row["sign_flip"], row["sign_flip note"], row["foe note"]) == ("-inf", "1 diverged", "")
    lost = "(1 of 2 seeds, else 90.0)"
    assert f"| Median | 0.1‡ | diverged† {lost} | **86.0 ± 1.4** |" in (out / "tables/accuracy.md").read_text()
    line = rf"Median & 0.1$^{{\ddagger}}$ & diverged$^{{\dagger}}$ {lost} & \textbf{{86.0 $\pm$ 1.4}} & "
    assert line in (out / "tables/accuracy.tex").read_text()
    assert f"Median 0.1‡ diverged† {lost} 86.0 ± 1.4 " in " ".join(ended.out.split())
    assert list(read_csv(out / "tables/gaps.csv")[0].values()) == [
        "Median attack=sign_flip lr=0.1 seed=1",
        "diverged",
        "round 13 of 20",
    ]
    last = [row for row in read_csv(out / "tables/curves.csv") if row["method"] == "Clean"][-1]
    assert (last["x"], float(last["mean"]), last["seeds"]) == ("20.0", pytest.approx(0.94), "2")


def test_python_reports_again_on_a_sweep_with_nothing_finished(stored, tmp_path):
    made = stored("grid: {f: [0, 1], attack: [foe], lr: [0.1, 0.2]}", lambda run, at: None)
    for _ in range(2):
        page = monna_sweeps.report(made.file, out=tmp_path / "new" / "folder", store=made.store)
    assert page == tmp_path / "new" / "folder" / "report.html"
    assert "4 of the 4 trials are not finished" in page.read_text()
    assert [row["foe note"] for row in read_csv(page.parent / "tables/accuracy.csv")] == ["2 missing"] * 2
    assert len(made.experiment.connection.client.search_runs([made.experiment.id])) == 1


def test_bad_input_is_refused_and_writes_nothing(stored, tmp_path):
    made = stored("grid: {lr: [0.1, 0.2]}", lambda run, at: None)
    for options, message in [
        (["--store", tmp_path / "none"], "has no runs of"),
        (["--store", made.store, "--tune", "lrr"], "Did you mean 'lr'?"),
        (["--store", made.store, "--set", "trial={f: 9, attack: foe}"], "every cell is skipped"),
    ]:
        ended = ask("report", made.file, "--out", tmp_path / "out", *options)
        assert (ended.code, ended.out, message in ended.err) == (2, "", True), ended.err
    assert list(tmp_path.iterdir()) == []
    ended = ask("report", made.file, "--store", made.store, "--out", made.file)
    assert (ended.code, "Cannot write the report" in ended.err) == (2, True)
    assert made.file.read_text() == "grid: {lr: [0.1, 0.2]}"


def test_labels_stay_text_in_html_markdown_csv_and_the_terminal(labelled):
    out, ended = labelled
    markdown = MarkdownIt().enable("table").render((out / "tables/accuracy.md").read_text())
    page = re.sub(r'<wbr>|<span class="title">.*?</span>', "", (out / "report.html").read_text())
    for text in (page, markdown):
        assert "<b>" not in text and "<i>" not in text
        cells = [re.sub(r"<[^>]*>", "", cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", text, re.DOTALL)]
        assert set(LABELS) <= {html.unescape(cell).strip() for cell in cells}
    inert = [label.replace("=1+1", "'=1+1") for label in LABELS]
    for name in ("accuracy", "curves"):
        assert [row["method"] for row in read_csv(out / f"tables/{name}.csv")][: len(LABELS)] == inert
    assert all(f"  {label}  " in ended.out for label in LABELS)


def test_labels_stay_text_in_figures(labelled, program):
    for name in ("test-accuracy-by-round", "worst-case"):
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
    return [latex.as_latex(make(found)) for make in (tabulation.accuracy, tabulation.differences, searches.selection)]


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
