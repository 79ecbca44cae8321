"""What the page says of skipped cells, of a search and of each attack, and letters that a font lacks."""

import html
import re
import typing
import warnings

import pytest

import monna
from monna.config import registry
from monna_sweeps.reporting import page
from monna_sweeps.reporting.analysis.comparison import compare
from monna_sweeps.reporting.analysis.coverage import widenings
from monna_sweeps.reporting.figures import fonts
from monna_sweeps.reporting.figures.gallery import Gallery
from monna_sweeps.reporting.tables import headline, searches
from monna_sweeps.spec.attack_texts import explained
from tests.sweeps.project import ask
from tests.sweeps.report.made_up import standing
from tests.sweeps.report.stores import cells

CHINESE = "中文"


def test_the_top_says_what_was_skipped(tmp_path):
    text = "trial: {protocol: dsgd, n: 10, attack: foe}\ngrid: {aggregator: [median, bulyan], f: [1, 2], seed: [0, 1]}"
    found = standing(tmp_path, text, lambda at: 0.5)
    comparison = compare(found.plan, found.outcomes, None)
    rendered = page.render(found, comparison, [headline.table(comparison)], Gallery(), [], [])
    top = html.unescape(rendered.partition("<nav>")[0])
    assert "6 trials: 6 finished; 2 of the grid's 8 cells skipped." in top
    assert re.search(r"Skipped 2 cells of bulyan at f = 2\. .*4f", top)


@pytest.fixture(scope="module")
def widened(tmp_path_factory):
    text = "trial: {protocol: dsgd, n: 10, f: 2}\nmethods: {A: {aggregator: nna}, B: {aggregator: median}}\n"
    text += "grid: {attack: [sign_flip, foe], lr: [0.1, 0.3, 1]}\nsearch: {widen: 2}"
    peaks = {"A": 1, "B": 0.3}

    def result(at):
        score = 0.9 if at.lr == peaks[at.method] else 0.4
        return score if at.attack == "foe" else score + 0.05

    return standing(tmp_path_factory.mktemp("widened"), text, result)


def test_a_widened_search_says_what_it_added(widened):
    assert widenings(widened) == ["The search widened lr past the file's values: it also tried 3 for A."]


def test_the_selection_says_what_ruled_each_rate_out(widened):
    table = searches.selection(compare(widened.plan, widened.outcomes, None))
    assert cells(table)[1:] == [
        ["A", "1", "≤ 40.0 (foe)", "≤ 40.0 (foe)", "90.0 (foe)", "≤ 40.0 (foe)"],
        ["B", "0.3", "≤ 40.0 (foe)", "90.0 (foe)", "≤ 40.0 (foe)", "not tried"],
    ]
    assert "Not tried: " in table.caption


def text_of(attack):
    return explained(monna.Trial(f=1, attack=attack).attack)


@pytest.mark.parametrize("suite", monna.SUITES)
def test_each_attack_of_a_suite_has_a_text_of_its_own(suite):
    assert len(set(map(text_of, monna.SUITES[suite]))) == len(monna.SUITES[suite])


@pytest.mark.parametrize(
    ("attack", "says", "omits"),
    [
        ({"name": "fang", "against": "krum"}, "Krum", "trimmed"),
        ("fang", "trimmed mean", "Krum"),
        ({"name": "ascent", "shadow": 0.1}, "closes 0.1 of the gap", "running mean"),
        ({"name": "alie", "z": 1.5}, "z is 1.5", "search"),
        ({"name": "label_flip", "source": 1, "target": 9}, "label 1 turned into 9", "C - 1"),
        ({"name": "sign_flip", "scale": 10}, "scale = 10", "z"),
    ],
)
def test_a_variant_is_explained_by_its_options(attack, says, omits):
    assert says in text_of(attack)
    assert omits not in text_of(attack)


def words_of(annotation):
    """The values of each Literal in it."""
    return (
        [annotation]
        if isinstance(annotation, str)
        else [w for each in typing.get_args(annotation) for w in words_of(each)]
    )


@pytest.mark.parametrize("name", ["alie", "ascent", "backdoor", "coordinate", "fang", "foe"])
def test_every_word_that_an_option_takes_changes_the_text(name):
    for option, field in registry.attack.entries[name].schema.model_fields.items():
        words = words_of(field.annotation)
        assert len({text_of({"name": name, option: word}) for word in words}) == len(words), option


def test_letters_that_no_font_has_get_one_message_and_stay_on_the_page(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(fonts, "_installed", list)  # as on a machine with no fonts of its own
    made = stored(f"methods: {{{CHINESE}: {{}}}}", lambda run, at: run.finished(0.5))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        ended = ask("report", made.file, "--store", made.store, "--out", tmp_path)
    assert ended.err.splitlines()[:-1] == [
        f"Warning: No font on this machine has the letters {CHINESE}, so the figures show boxes for them. Install one "
        f"that does, such as a Noto font, and report again. pdfLaTeX lacks the letters {CHINESE}, so the .tex files "
        "give their code points."
    ]
    assert f"<dt>{CHINESE}:</dt>" in (tmp_path / "report.html").read_text(encoding="utf-8")
