"""A report speaks of a worst case only where all of the standard suite was run."""

import json
import re

import pytest

import monna
from monna_sweeps.commands import views
from monna_sweeps.reporting import page, report
from monna_sweeps.reporting.analysis.comparison import compare
from monna_sweeps.reporting.analysis.coverage import lack_of_suite
from monna_sweeps.reporting.figures import against_f, heatmaps
from monna_sweeps.reporting.figures.gallery import Gallery
from monna_sweeps.reporting.tables import headline
from tests.sweeps.report.made_up import DIVERGED, PENDING, standing

SUITE, ON_GRAPHS = monna.SUITES["suite_2"], monna.GRAPH_SUITES["suite_2"]
SERVER = "trial: {protocol: dsgd, n: 10, f: 2}\n"
RING = "trial: {protocol: gossip, topology: ring, n: 7, f: 1}\n"
METHODS = "methods: {A: {aggregator: nna}, B: {aggregator: median}}\n"
SEARCH = f"""
trial: {{protocol: dsgd, n: 5}}
{METHODS}
grid: {{attack: ATTACKS, f: [0, 1], lr: [0.1, 0.3], seed: [0, 1]}}
search: {{breakdown: {{within: 0.1}}}}
"""
WORST, LOWEST = ["worst case", "worst attack"], ["lowest", "lowest under"]


class Reported:
    def __init__(self, folder, text, result=lambda at: 0.5):
        self.standing = standing(folder, text, result)
        self.comparison = compare(self.standing.plan, self.standing.outcomes, None)
        self.warnings = lack_of_suite(self.standing.plan, self.comparison)
        header = headline.table(self.comparison).header
        self.columns = header[header.index(self.comparison.attacks[-1]) + 1 :][:2]

    def all_words(self):
        """Those of the page with its tables, of the terminal, and of the figures' titles."""
        found, comparison = self.standing, self.comparison
        tables = report._tables(found, comparison, {planned.id: [] for planned in found.plan.trials}, [])
        assert {"selection", "breakdown", "differences"} <= tables.keys()
        texts = [page.render(found, comparison, list(tables.values()), Gallery(), self.warnings, [])]
        texts += [report._summary(comparison, tables), views.closing_table(found)]
        texts += [heatmap.quantity for heatmap in heatmaps.worst_cases(comparison)]
        texts += [panel.title for chart in against_f.charts(comparison) for panel in chart.panels]
        return "\n".join(texts)


def searched(folder, attacks):
    return Reported(folder, SEARCH.replace("ATTACKS", attacks), lambda at: at.lr + 0.1 * (at.method == "A"))


def test_with_the_suite_each_part_speaks_of_the_worst_case(tmp_path):
    words, count = searched(tmp_path, "suite_2").all_words(), len(SUITE)
    for phrase in (
        f"The worst case is the lowest mean over {count} attacks",
        "The largest f at which the worst-case accuracy",
        "The largest f whose worst-case validation accuracy",
        f"Worst test accuracy over {count} attacks",
        f"Worst of {count} attacks",
    ):
        assert phrase in words
    assert "far too good" not in words


def test_with_the_older_suite_no_part_does(tmp_path):
    assert re.findall(r".*worst.*", searched(tmp_path, "suite_1").all_words(), re.IGNORECASE) == []


def test_the_warning_says_what_the_results_rest_on_and_how_to_add_the_suite(tmp_path):
    reported = Reported(tmp_path, f"{SERVER}grid: {{attack: [backdoor, label_flip]}}")
    assert reported.warnings == [
        f"The grid lacks {len(SUITE)} of the {len(SUITE)} attacks of suite_2, so these results may be far too good. "
        "They rest only on backdoor and label_flip. Add `suite_2` to `grid.attack`."
    ]
    assert reported.warnings[0] in views.closing_table(reported.standing)


@pytest.mark.parametrize(
    "text",
    [
        f"{SERVER}grid: {{attack: {json.dumps(SUITE)}}}",
        f"{SERVER}grid: {{attack: [suite_1, foe, suite_2]}}",
        f"{SERVER}methods: {{A: {{}}, Clean: {{f: 0}}}}\ngrid: {{attack: suite_2}}",
        f"{SERVER}methods: {{A: {{}}, Skipped: {{aggregator: bulyan}}}}\ngrid: {{attack: suite_2}}",
        f"{SERVER}methods: {{A: {{}}, Ring: {{protocol: gossip, topology: ring}}}}\ngrid: {{attack: suite_2}}",
    ],
    ids=["written out", "among others", "a clean baseline", "a skipped method", "one method on a graph"],
)
def test_a_sweep_that_ran_the_suite_has_a_worst_case(tmp_path, text):
    reported = Reported(tmp_path, text)
    assert reported.columns == WORST
    assert reported.warnings == []


def test_a_graph_needs_the_attacks_for_graphs_too(tmp_path):
    reported = Reported(tmp_path, f"{RING}grid: {{attack: {json.dumps(SUITE)}}}")
    assert reported.columns == LOWEST
    assert f"lacks {len(ON_GRAPHS) - len(SUITE)} of the {len(ON_GRAPHS)} attacks" in reported.warnings[0]


def test_an_interrupted_sweep_has_none_and_names_what_is_missing(tmp_path):
    names = [attack if isinstance(attack, str) else attack["name"] for attack in SUITE]
    unfinished = next(name for name in names if names.count(name) == 1)

    def result(at):
        return PENDING if (at.method, at.attack) == ("B", unfinished) else 0.5

    reported = Reported(tmp_path, f"{SERVER}{METHODS}grid: {{attack: suite_2}}", result)
    assert reported.columns == LOWEST
    assert f"may be far too good: B lacks {unfinished}" in reported.warnings[0]


def test_a_diverged_trial_has_met_its_attack(tmp_path):
    assert Reported(tmp_path, f"{SERVER}grid: {{attack: suite_2}}", lambda at: DIVERGED).columns == WORST


def test_a_method_with_an_attack_of_its_own_leaves_the_table_without_one(tmp_path):
    reported = Reported(tmp_path, f"{SERVER}methods: {{A: {{}}, B: {{attack: label_flip}}}}\ngrid: {{attack: suite_2}}")
    assert reported.columns == LOWEST
    assert f"B lacks {len(SUITE)} of its attacks." in reported.warnings[0]


def test_an_error_is_called_the_highest(tmp_path):
    reported = Reported(tmp_path, "trial: {dataset: least_squares, f: 2}\ngrid: {attack: [foe, alie]}")
    assert reported.columns == ["highest", "highest under"]


def test_a_sweep_without_attackers_is_not_told_to_add_attacks(tmp_path):
    assert Reported(tmp_path, "trial: {f: 0}").warnings == []
