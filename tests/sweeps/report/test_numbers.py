"""Every cell against a value worked out by hand. Two seeds a and b have the deviation |a - b| / √2."""

from math import inf

import pytest

from monna_sweeps import InputError
from monna_sweeps.reporting.analysis.comparison import compare
from monna_sweeps.reporting.figures import heatmaps
from monna_sweeps.reporting.tables import headline, searches, tabulation
from tests.sweeps.report.made_up import bold, compared, scored, standing
from tests.sweeps.report.stores import cells


def lost(rest):
    return f"diverged† (1 of 2 seeds, else {rest})"


@pytest.fixture(scope="module")
def comparison(study):
    return study.compared()[0]


def test_accuracy_is_at_the_rate_whose_worst_attack_validates_best(comparison):
    assert cells(headline.table(comparison)) == [
        ["method", "lr", "sign_flip", "foe", "lowest", "lowest under", "worst node"],
        ["NNA", "0.2", "82.0 ± 2.8", "73.0 ± 4.2", "73.0 ± 4.2", "foe", "55.0 ± 7.1"],
        ["Median", "0.1‡", lost(90.0), "86.0 ± 1.4", lost(90.0), "sign_flip", lost(80.0)],
        ["Clean", "0.4‡", "94.0 ± 1.4", "94.0 ± 1.4", "94.0 ± 1.4", "no attack", "93.0 ± 1.4"],
    ]


def test_the_best_attacked_method_of_each_column_is_bold(comparison):
    best = [("NNA", "sign_flip"), ("NNA", "lowest"), ("NNA", "worst node"), ("Median", "foe")]
    assert bold(headline.table(comparison)) == best


def test_differences_are_paired_by_seed(tmp_path):
    # The seeds differ far more than the methods do. Only `cge` is behind by much the same in each.
    scores = {"nna": [0.50, 0.70, 0.90], "cge": [0.48, 0.67, 0.86], "mean": [0.56, 0.50, 0.86]}
    grid = "{aggregator: [cge, nna, mean], seed: [2, 0, 1]}"
    text = f"trial: {{f: 1, attack: foe}}\ngrid: {grid}"
    comparison = compared(tmp_path, text, lambda at: scores[at.aggregator][at.seed])
    # t is 4.303 at two degrees of freedom. cge's differences have the deviation 1, and mean's 13.11.
    assert cells(tabulation.differences(comparison)) == [
        ["method", "best", "difference", "low", "high"],
        ["cge", "nna", "-3.0", "-5.5", "-0.5"],
        ["mean", "nna", "-6.0", "-38.6", "26.6"],
    ]


def test_one_seed_has_no_table_of_differences(study):
    one_seed, _ = study.compared("grid.seed=[0]")
    assert tabulation.differences(one_seed) is None


def test_the_choice_is_shown_with_every_candidates_score(comparison):
    assert cells(searches.selection(comparison)) == [
        ["method", "lr", "lr = 0.1", "lr = 0.2", "lr = 0.4"],
        ["NNA", "0.2", "61.0 ± 1.4 (sign_flip)", "72.0 ± 2.8 (foe)", "69.0 ± 1.4 (foe)"],
        [
            *["Median", "0.1‡", "diverged† (1 of 2 seeds, else 90.0; sign_flip)"],
            *["diverged† (1 of 2 seeds, else 40.0; sign_flip)", "diverged† (sign_flip)"],
        ],
        ["Clean", "0.4‡", "89.0 ± 1.4", "91.0 ± 1.4", "95.0 ± 1.4"],
    ]


def test_the_attackers_weight_is_averaged_over_rounds_then_seeds(study):
    assert cells(tabulation.weight(*study.compared())) == [
        ["method", "sign_flip", "foe"],
        ["NNA", "5.0 ± 7.1", "20.0 ± 7.1"],
        ["Median", "n/a†", "n/a"],
        ["Clean", "n/a", "n/a"],
    ]


def test_a_rate_that_is_not_tuned_has_rows_of_its_own(study):
    table = headline.table(study.compared("methods={NNA: {aggregator: nna, f: 2}}", tune=[])[0])
    assert [row[:4] for row in cells(table)] == [
        ["lr", "method", "sign_flip", "foe"],
        ["0.1", "NNA", "62.0 ± 1.4", "72.0 ± 1.4"],
        ["0.2", "NNA", "82.0 ± 2.8", "73.0 ± 4.2"],
        ["0.4", "NNA", "99.0 ± 0.0", "95.0 ± 0.0"],
    ]


def test_a_seed_written_twice_counts_once(study):
    table = headline.table(study.compared("grid.seed=[0, 0]", "grid.lr=[0.2]")[0])
    assert cells(table)[1] == ["NNA", "80.0", "70.0", "70.0", "foe", "50.0"]


def test_final_metrics_of_a_shorter_run_do_not_count(study):
    comparison, _ = study.compared("trial.rounds=40", "grid.lr=[0.1]")
    assert cells(headline.table(comparison))[1:3] == [
        ["NNA", "missing", "missing", "missing", "–", "missing"],
        [
            *["Median", "diverged*† (1 missing)", "missing", "diverged*† (3 missing; met 1 of 2 attacks)"],
            *["sign_flip", "diverged*† (3 missing)"],
        ],
    ]
    assert comparison.warnings == ["9 of the 10 trials are not finished, and count nowhere."]


@pytest.mark.parametrize(
    ("axis", "message"), [("lrr", "no such axis. Did you mean 'lr'"), ("seed", "cannot choose"), ("attack", "cannot")]
)
def test_only_a_defenders_axes_can_be_tuned(study, axis, message):
    with pytest.raises(InputError, match=message):
        study.compared(tune=[axis])


def test_missing_failed_and_skipped_cells_say_so(stored):
    def fill(run, at):
        place = at["aggregator"], at["attack"], at["lr"], at["seed"]
        if place[:3] == ("mean", "foe", 0.1) or place == ("nna", "foe", 0.1, 1):
            run.failed("Traceback\nValueError: no luck")
        elif at["lr"] == 0.1:
            run.finished(0.6 + 0.2 * at["seed"] - 0.1 * (at["attack"] == "foe"))
        elif place == ("nna", "sign_flip", 0.2, 0):
            run.finished(0.99, val=0.99)  # ahead only because it has not met foe

    grid = "{aggregator: [nna, mean, bulyan], attack: [sign_flip, foe], lr: [0.1, 0.2], seed: [0, 1]}"
    comparison, _ = stored(f"trial: {{n: 10, f: 2}}\ngrid: {grid}", fill).compared()
    assert cells(headline.table(comparison))[1:] == [
        ["nna", "0.1*‡", "70.0 ± 14.1", "50.0* (1 failed)", "50.0* (1 failed)", "foe", "50.0* (1 failed)"],
        [
            *["mean", "0.1*‡", "70.0 ± 14.1", "failed", "70.0 ± 14.1* (2 failed; met 1 of 2 attacks)"],
            *["sign_flip", "70.0 ± 14.1* (2 failed)"],
        ],
        ["bulyan", "–", "skipped", "skipped", "skipped", "–", "skipped"],
    ]
    assert not any(row[4].is_best for row in headline.table(comparison).rows)


def rate_suits_f(at):
    validation = {(1, 0.1): 0.7, (1, 0.2): 0.9, (3, 0.1): 0.6, (3, 0.2): 0.3}[at.f, at.lr]
    return scored(validation - 0.05, val_accuracy=validation)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("null", [["1", "0.2‡", "85.0"], ["3", "0.1‡", "55.0"]]),
        ("3", [["1", "0.1‡", "65.0"], ["3", "0.1‡", "55.0"]]),
    ],
)
def test_the_rate_may_follow_f_only_if_the_defender_knows_f(declared, expected, tmp_path):
    text = f"trial: {{attack: foe, f_declared: {declared}}}\ngrid: {{f: [1, 3], lr: [0.1, 0.2]}}"
    _, *rows = cells(headline.table(compared(tmp_path, text, rate_suits_f)))
    assert [[f, lr, test] for f, _, lr, test, _ in rows] == expected


def test_several_axes_are_tuned_together(tmp_path):
    def result(at):
        return scored(at.lr + at.momentum / 10, val_accuracy=0.9 if (at.lr, at.momentum) == (0.2, 0) else 0.5)

    found = standing(tmp_path, "grid: {lr: [0.1, 0.2], momentum: [0.9, 0]}", result)
    assert cells(headline.table(compare(found.plan, found.outcomes, ["lr", "momentum"]))) == [
        ["method", "lr", "momentum", "no attack", "worst node"],
        ["monna, nna", "0.2‡", "0", "20.0", "20.0"],
    ]


def test_without_validation_data_nothing_is_chosen(tmp_path):
    text = "trial: {validation: 0}\ngrid: {lr: [0.1, 0.2]}"
    comparison = compared(tmp_path, text, lambda at: scored(at.lr, val_accuracy=None))
    assert [row[:3] for row in cells(headline.table(comparison))[1:]] == [
        ["0.1", "monna, nna", "10.0"],
        ["0.2", "monna, nna", "20.0"],
    ]
    assert searches.selection(comparison) is None
    assert "nothing honest to choose lr on" in comparison.warnings[0]


@pytest.fixture(scope="module")
def worst_cases(tmp_path_factory):
    """The heat maps of a grid with three settings, by their titles."""

    def result(at):
        harm = at.f * {"none": 0, "sign_flip": 0.1, "foe": 0.2 / getattr(at, "partition.alpha")}[at.attack]
        return 0.8 + at.n / 100 - harm

    grid = "{n: [4, 10], partition.alpha: [4, 1], f: [0, 2], attack: [sign_flip, foe]}"
    comparison = compared(tmp_path_factory.mktemp("heat"), f"trial: {{partition: dirichlet}}\ngrid: {grid}", result)
    return {heatmap.title: heatmap for heatmap in heatmaps.worst_cases(comparison)}


def test_heat_maps_average_over_no_setting(worst_cases):
    assert list(worst_cases) == ["n = 4", "n = 10"]


def test_a_heat_map_has_f_across_and_the_partition_down(worst_cases):
    heatmap = worst_cases["n = 10"]
    assert {heatmap.x_label: heatmap.xs} == {"f": ["0", "2"]}
    assert {heatmap.y_label: heatmap.ys} == {"partition.alpha": ["1", "4"]}


def test_a_heat_map_holds_the_worst_case(worst_cases):
    means = [[score.mean for score in line] for line in worst_cases["n = 10"].panels["monna, nna"]]
    assert means == [pytest.approx([0.9, 0.5]), pytest.approx([0.9, 0.7])]


def test_a_heat_map_says_which_cells_were_skipped(worst_cases):
    shown = [[score.mean or score.absence for score in line] for line in worst_cases["n = 4"].panels["monna, nna"]]
    assert shown == [[pytest.approx(0.84), "skipped"]] * 2


@pytest.fixture(scope="module")
def recall(stored):
    def fill(run, at):
        metrics = {f"test_recall_{label}": 0.9 for label in range(10)}
        if at["f"]:
            metrics |= {"test_recall_1": 0.3, "test_source_as_target": 0.6}
        if at["f"] and at["seed"]:
            run.diverged(60, {50: metrics})
        else:
            run.finished(0.8, curve={100: metrics})

    trial = "{protocol: fedavg, attack: {name: label_flip, source: 1, target: 9}}"
    comparison, _ = stored(f"trial: {trial}\ngrid: {{f: [0, 4], seed: [0, 1]}}", fill).compared()
    return tabulation.recall(comparison)


def test_recall_of_a_diverged_trial_is_not_its_last_value(recall):
    assert cells(recall) == [
        ["f", "method", *(f"class {label}" for label in range(10)), "source as target"],
        ["0", "fedavg, mean", *["90.0 ± 0.0"] * 10, "n/a"],
        ["4", "fedavg, mean", lost(90.0), lost(30.0), *[lost(90.0)] * 8, lost(60.0)],
    ]


def test_the_heat_map_of_recall_has_the_tables_rows(recall):
    (heatmap,) = heatmaps.recalls(recall)
    means = {y: [score.mean for score in line] for y, line in zip(heatmap.ys, heatmap.panels[""], strict=True)}
    assert means == {"f = 0": pytest.approx([0.9] * 10), "f = 4": [-inf] * 10}
