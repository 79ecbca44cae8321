import math
import random
from collections import defaultdict

import pytest

from monna_sweeps import spec
from monna_sweeps.reporting.analysis.comparison import compare
from monna_sweeps.reporting.tables import headline, searches
from monna_sweeps.search.steps import beyond
from tests.sweeps.report.stores import cells
from tests.sweeps.search.made_up import at_once, ended, one_by_one

TUNED = """
trial: {n: 12, f: 2}
methods:
  NNA: {aggregator: nna}
  SCC: {aggregator: centered_clipping, grid: {aggregator.radius: [10, 1]}}
  Clean: {f: 0}
grid: {attack: [sign_flip, foe, ascent, alie], lr: [0.1, 1, 0.3], seed: [0, 1]}
search: {tune: [lr, aggregator.radius]}
"""
ONE_METHOD = "trial: {n: 12, f: 2}\ngrid: {attack: [sign_flip, foe], lr: [0.1, 0.3, 1]}\nsearch: {widen: 2}"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "sweep.yaml").write_text(text)
        return spec.load(tmp_path / "sweep.yaml", overrides)

    return load


def tables(standing):
    comparison = compare(standing.plan, standing.outcomes, None)
    found = headline.table(comparison), searches.selection(comparison)
    return [cells(table) for table in (*found, searches.breakdown(comparison, standing.breakdowns)) if table]


def plain_choices(sweep, scores, sign):
    """For each method: the most trials, then the best worst mean, then the smallest values."""
    found = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for planned in sweep.trials:
        flat = planned.settings
        if (score := scores[planned.id]) is not None:
            found[planned.method][flat["lr"], flat.get("aggregator.radius", 0)][flat["attack"]].append(sign * score)

    def merit(attacks):
        means = [sum(seeds) / len(seeds) for seeds in attacks.values()]
        return sum(map(len, attacks.values())), min(-math.inf if math.isnan(mean) else mean for mean in means)

    return {method: max(sorted(each), key=lambda values: merit(each[values])) for method, each in found.items()}


@pytest.mark.slow
@pytest.mark.parametrize(("dataset", "sign", "seeds"), [("digits", 1, range(20)), ("least_squares", -1, range(20, 40))])
def test_the_choice_is_the_full_grids_in_any_order_of_completion(load, dataset, sign, seeds):
    sweep = load(TUNED, f"trial.dataset={dataset}")
    for seed in seeds:
        draw = random.Random(seed)
        # Eighths add up exactly, and tie often.
        values = [step / 8 for step in range(draw.choice([2, 8]))] * 4 + [None, math.nan] * (seed % 4 == 0)
        scores = {planned.id: draw.choice(values) for planned in sweep.trials}

        def score(planned, scores=scores):
            return scores[planned.id]

        replayed = at_once(sweep, score)
        rows = compare(replayed.plan, replayed.outcomes, None).rows
        chosen = {row.method: tuple(float(each.replace("–", "0")) for each in row.selection.chosen) for row in rows}
        assert chosen == plain_choices(sweep, scores, sign)
        full = compare(sweep, [ended(planned, score(planned)) for planned in sweep.trials], None)
        assert [row.selection.chosen for row in rows] == [row.selection.chosen for row in full.rows]
        for workers in (1, 30):
            standing, sizes = one_by_one(sweep, score, draw, workers)
            assert standing.plan.trials == replayed.plan.trials
            assert tables(standing) == tables(replayed)
            if None not in values:
                assert all(least <= len(standing.outcomes) <= most for least, most in sizes)


def test_a_widened_breakdown_is_the_same_in_any_order_and_within_its_bounds(load):
    sweep = load(ONE_METHOD, "search.breakdown.within=0.3", "grid.seed=[0, 1]")
    for seed in range(12):

        def score(planned, seed=seed):
            return random.Random(f"{seed} {planned.id}").random() / 4 + 0.7 - planned.f / 12

        standing, sizes = one_by_one(sweep, score, random.Random(seed), workers=1 + seed)
        assert tables(standing) == tables(at_once(sweep, score))
        assert all(least <= len(standing.outcomes) <= most for least, most in sizes)


def test_a_candidate_that_one_attack_sinks_meets_no_other(load):
    standing = at_once(load(TUNED), lambda planned: 0.8 if planned.settings["lr"] == 0.3 else 0.4)
    attacks = defaultdict(set)
    for planned in standing.plan.trials:
        attacks[planned.method, planned.settings["lr"]].add(planned.component("attack"))
    assert attacks["NNA", 0.1] == attacks["NNA", 1] == {"ascent"}
    assert attacks["NNA", 0.3] == {"sign_flip", "foe", "ascent", "alie"}
    assert len(standing.outcomes) == 12 + 18 + 6


def test_the_table_gives_a_sunk_candidate_a_bound_and_names_the_attack(load):
    standing = at_once(load(TUNED), lambda planned: 0.8 if planned.settings["lr"] == 0.3 else 0.4)
    sunk = "≤ 40.0 ± 0.0 (ascent)"
    assert tables(standing)[1] == [
        ["method", "lr", "aggregator.radius", "aggregator.radius tried", "lr = 0.1", "lr = 0.3", "lr = 1"],
        ["NNA", "0.3", "–", "–", sunk, "80.0 ± 0.0 (sign_flip)", sunk],
        ["SCC", "0.3", "1‡", "1", sunk, "80.0 ± 0.0 (sign_flip)", sunk],
        ["SCC", "0.3", "1‡", "10", sunk, "≤ 80.0 ± 0.0 (ascent)", sunk],
        ["Clean", "0.3", "–", "–", "40.0 ± 0.0", "80.0 ± 0.0", "40.0 ± 0.0"],
    ]


def test_rows_that_share_f_declared_share_one_choice(load):
    sweep = load("trial: {n: 12, f_declared: 3}\ngrid: {f: [1, 3], attack: [foe, alie], lr: [0.1, 0.3]}\nsearch: {}")
    scores = {(1, 0.1): 0.7, (1, 0.3): 0.9, (3, 0.1): 0.6, (3, 0.3): 0.5}
    standing = at_once(sweep, lambda planned: scores[planned.f, planned.settings["lr"]])
    assert [row[:3] for row in tables(standing)[0][1:]] == [["1", "monna, nna", "0.1‡"], ["3", "monna, nna", "0.1‡"]]


@pytest.mark.parametrize(
    ("peak", "tried", "shown"),
    [
        (0.3, [0.1, 0.3, 1], "0.3"),
        (1, [0.1, 0.3, 1, 3], "1"),
        (0.03, [0.01, 0.03, 0.1, 0.3, 1], "0.03"),
        (100, [0.1, 0.3, 1, 3, 10], "10‡"),
    ],
)
def test_widening_goes_on_until_the_choice_is_inside_or_the_steps_are_spent(load, peak, tried, shown):
    standing = at_once(load(ONE_METHOD), lambda planned: 0.9 - abs(math.log10(planned.settings["lr"] / peak)) / 10)
    assert sorted({planned.settings["lr"] for planned in standing.plan.trials}) == tried
    assert tables(standing)[0][1][1] == shown


@pytest.mark.parametrize(
    ("axis", "values", "sign", "tried"),
    [
        ("momentum", [0.9, 0.99], 1, [0.9, 0.99, 0.999, 0.9999]),
        ("momentum", [0, 0.9], -1, [0, 0.9]),
        ("batch_size", [3, 5], -1, [1, 2, 3, 5]),
        ("batch_size", [1, 10], -1, [1, 10]),
    ],
)
def test_widening_keeps_to_what_the_setting_allows(load, axis, values, sign, tried):
    sweep = load(f"grid: {{{axis}: {values}}}\nsearch: {{tune: {axis}, widen: 2}}")
    standing = at_once(sweep, lambda planned: 0.5 + sign * planned.settings[axis] / 100)
    assert sorted(planned.settings[axis] for planned in standing.plan.trials) == tried


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.01, 0.03, 0.1], 0.3),
        ([0.1, 0.03, 0.01], 0.003),
        ([1, 2, 5, 10], 20),
        ([0.1, 0.75], 5.6),
        ([64, 128], 256),
        ([0.2, 0.4, 0.6], 0.8),
        ([0.6, 0.4, 0.2], 0.1),
        ([0, 0.5], 1),
        ([1, 1.01], 1.02),
    ],
)
def test_the_next_value_continues_the_spacing(values, expected):
    assert next(beyond(values)) == expected


BREAKDOWN = """
trial: {n: 33, attack: foe}
methods: {Median: {aggregator: median}, Reference: {f: 0}}
search: {breakdown: {within: 0.1}}
"""


@pytest.mark.parametrize("largest", range(17))
def test_bisection_finds_the_largest_f(load, largest):
    sweep = load(BREAKDOWN, "trial.protocol=dsgd")
    standing = at_once(sweep, lambda planned: 0.8 if 0 < planned.f <= largest else 0.79 if planned.f else 0.9)
    (found,) = standing.breakdowns
    assert (found.holds, found.fails, found.most) == (largest, largest + 1 if largest < 16 else None, 16)
    assert len(standing.outcomes) <= 2 + 1 + 4


WITH_KRUM = "methods.Median.aggregator=krum", "trial.protocol=dsgd"


def test_a_breakdown_keeps_to_the_listed_f(load):
    sweep = load(BREAKDOWN, *WITH_KRUM, "grid.f=[2, 6, 4, 20]")
    standing = at_once(sweep, lambda planned: 0.9 - planned.f / 50)
    assert tables(standing)[-1] == [
        [
            *["method", "largest f", "fails at", "limit"],
            *["validation at 0", "at largest f", "where it fails", "test at largest f"],
        ],
        ["Median", "4", "6", "6", "90.0", "82.0", "78.0", "18.0"],
    ]


def test_a_breakdown_keeps_to_the_rules_bound(load):
    krum = load(BREAKDOWN, *WITH_KRUM)
    assert at_once(krum, lambda planned: 0.9).breakdowns[0].holds == 15  # n > 2f + 2


def test_a_failed_trial_leaves_a_breakdown_open(load):
    standing = at_once(load(BREAKDOWN), lambda planned: None if planned.f > 1 else 0.9)
    assert tables(standing)[-1][1][:3] == ["Median", "1*", "–"]
