"""The tables of a report."""

from __future__ import annotations

import statistics
from collections import Counter
from dataclasses import replace
from functools import partial

from monna_sweeps.errors import gist
from monna_sweeps.reporting.analysis.backdoors import SUCCESS, afterlife, backdoored
from monna_sweeps.reporting.analysis.comparison import Comparison, Histories, Row
from monna_sweeps.reporting.analysis.differences import CONFIDENCE, paired
from monna_sweeps.reporting.analysis.graphs import MEANING, standings
from monna_sweeps.reporting.analysis.scores import Score, source_class, worst
from monna_sweeps.reporting.analysis.senders import DROPPED, KEPT, has_weights
from monna_sweeps.reporting.tables.layout import (
    OVER_SEEDS,
    Column,
    blocks_of,
    by_attack,
    choice,
    lasts,
    table_of,
    with_unit,
)
from monna_sweeps.reporting.tables.ranking import best_of, rivals, with_best
from monna_sweeps.reporting.tables.table import Entry, Table
from monna_sweeps.spec import Sweep
from monna_sweeps.store.outcomes import Outcome


def accuracy(comparison: Comparison) -> Table:
    """Or whichever score the task ranks by."""
    attacks, tuned, measure = comparison.attacks, comparison.axes.tuned, comparison.measure
    worst_case = ["worst case", "worst attack"] if len(attacks) > 1 else []
    entry, has_rivals = partial(Entry.of, is_share=measure.is_share), len(comparison.methods) > 1

    def entries(row: Row) -> list[Entry]:
        line = [entry(seeds.score(measure.final)) for seeds in row.attacks.values()]
        if worst_case:
            index, score = worst(row.attacks.values(), measure.final, measure)
            name = "–" if index is None else attacks[index] if row.trials.is_attacked else "no attack"
            line += [entry(score), Entry(name)]
        return [*choice(comparison, row), *line, entry(worst(row.attacks.values(), measure.worst_node, measure)[1])]

    caption = (
        f"Final test {with_unit(measure)}, {OVER_SEEDS}. "
        + "Lower is better. " * measure.lower_is_better
        + f"A diverged trial counts as {'chance' if measure.is_share else 'infinitely bad'}. "
        + f"{comparison.worst_case_meaning} " * bool(worst_case)
        + "The worst node is each trial's least accurate honest node"
        + f", under the attack where its mean is {measure.worst_end}" * bool(worst_case)
        + "."
        + " Bold: the best mean, and those whose paired interval cannot tell them from it." * has_rivals
    )
    header = [*tuned, *attacks, *worst_case, "worst node"]
    table = table_of(comparison, measure.table, f"Test {measure.word}", caption, header, lambda row: [entries(row)])
    blocks = [with_best(block, rows, measure) for block, rows in zip(table.blocks, blocks_of(comparison), strict=True)]
    return replace(table, blocks=blocks)


def differences(comparison: Comparison) -> Table | None:
    measure, blocks = comparison.measure, []
    for rows in blocks_of(comparison):
        scores = {index: worst(rows[index].attacks.values(), measure.final, measure)[1] for index in rivals(rows)}
        if (best := best_of(scores, measure)) is None:
            continue
        block = []
        for index, score in scores.items():
            if index != best and (gap := paired(score, scores[best])) and gap.seeds > 1:
                labels = [*rows[index].setting, rows[index].method, rows[best].method]
                numbers = [Score(each, seeds=gap.seeds) for each in (gap.mean, gap.low, gap.high)]
                block.append([*map(Entry, labels), *(Entry.of(each, is_share=measure.is_share) for each in numbers)])
        blocks += [block] * bool(block)
    caption = (
        f"Each method's final test {with_unit(measure)} under its worst attack, less the best method's under its own: "
        f"the mean over paired seeds, and Student's {CONFIDENCE:.0%} interval. It is not corrected for the number of "
        "comparisons, nor for the best being picked on the same data."
    )
    header = [*comparison.axes.settings, "method", "best", "difference", "low", "high"]
    return Table("differences", "Differences from the best", caption, header, blocks) if blocks else None


def further_scores(comparison: Comparison) -> Table | None:
    if not (columns := {metric.removeprefix("final_"): metric for metric in comparison.further_scores()}):
        return None
    caption = f"At the last round, {OVER_SEEDS}. A diverged trial counts only in the scores that it has."
    return by_attack(
        comparison, "scores", "Further scores", caption, comparison.attacks, lasts(columns, is_share=False)
    )


def own_metrics(comparison: Comparison) -> Table | None:
    if not (columns := {metric: metric for metric in comparison.own_metrics()}):
        return None
    caption = f"What the plug-ins logged, at its last value; {OVER_SEEDS}. n/a: the method does not log it."
    return by_attack(comparison, "metrics", "Own metrics", caption, comparison.attacks, lasts(columns, is_share=False))


def weight(comparison: Comparison, histories: Histories) -> Table | None:
    if not comparison.has_weights:
        return None

    def average(outcome: Outcome) -> float | None:
        values = [point.value for point in histories[outcome.planned.id] if point.metric == "byzantine_weight"]
        return statistics.fmean(values) if values else None

    def entries(row: Row) -> list[list[Entry]]:
        return [[Entry.of(seeds.summary(average)) for seeds in row.attacks.values()]]

    caption = (
        f"The attackers' share of the mixing weight in percent, averaged over the evaluated rounds; {OVER_SEEDS}. "
        "A diverged trial counts until it diverged. n/a: no weight was logged, as for a rule that has none."
    )
    return table_of(comparison, "byzantine-weight", "Weight that attackers won", caption, comparison.attacks, entries)


def trust(comparison: Comparison) -> Table | None:
    if not any(map(has_weights, comparison.shown)):
        return None
    columns = lasts({"attackers kept": KEPT, "honest dropped": DROPPED}, is_share=True)
    caption = (
        "The share of attackers' messages that got any weight, and of honest ones that got none, over all "
        f"rounds, in percent; {OVER_SEEDS}. n/a: no full record, as for a rule that has no weights."
    )
    return by_attack(comparison, "trust", "Who was trusted", caption, comparison.attacks, columns)


def recall(comparison: Comparison) -> Table | None:
    logged = {name for outcome in comparison.shown for name in outcome.metrics if name.startswith("test_recall_")}
    if not (logged and (attacks := comparison.poisonings())):
        return None
    columns = {f"class {label}": f"test_recall_{label}" for label in range(len(logged))}
    caption = f"Test recall of each class at the last round in percent, {OVER_SEEDS}. "
    if any(source_class(outcome) is not None for outcome in comparison.shown):
        columns["source as target"] = "test_source_as_target"
        caption += "The last column is the share of the source class that is predicted as the target. "
    caption += "A diverged trial counts as chance."
    return by_attack(comparison, "recall", "Recall under poisoning", caption, attacks, lasts(columns, is_share=True))


def backdoor(comparison: Comparison, histories: Histories) -> Table | None:
    if not (attacks := backdoored(comparison)):
        return None
    lives = {outcome.planned.id: afterlife(outcome, histories[outcome.planned.id]) for outcome in comparison.shown}

    def of_life(part: str, is_share: bool) -> Column:
        return lambda seeds: Entry.of(
            seeds.summary(lambda outcome: getattr(lives[outcome.planned.id], part, None)), is_share=is_share
        )

    columns = lasts({"accuracy": "final_test_accuracy", "backdoor success": f"final_{SUCCESS}"}, is_share=True)
    caption = (
        f"Final test accuracy, and the share of stamped test examples that are taken for the target, in percent; "
        f"{OVER_SEEDS}. A diverged trial has no success."
    )
    if any(lives.values()):
        columns["success at the stop"] = of_life("success_at_stop", is_share=True)
        columns["rounds outlasted"] = of_life("rounds", is_share=False)
        columns["still works"] = of_life("still_works", is_share=True)
        caption += (
            " The rounds outlasted run from the attackers' stop to the last evaluation before success fell below "
            "half. The last column is the share of seeds in which it never did, and whose rounds are a lower bound."
        )
    return by_attack(comparison, "backdoor", "Backdoors", caption, attacks, columns)


def costs(comparison: Comparison) -> Table | None:
    if not (columns := {metric: metric for metric in comparison.costs()}):
        return None
    caption = f"Totals at the last round, {OVER_SEEDS}. A diverged trial gives those of its last evaluation."
    return by_attack(comparison, "costs", "Costs", caption, comparison.attacks, lasts(columns, is_share=False))


def graphs(sweep: Sweep) -> Table | None:
    if not (lines := standings(sweep)):
        return None
    return Table("graphs", "Graphs", MEANING, list(lines[0]), [[list(map(Entry, line.values())) for line in lines]])


def gaps(sweep: Sweep, outcomes: list[Outcome]) -> Table | None:
    rows = []
    for outcome in outcomes:
        if outcome.status != "finished":
            reached = f"round {outcome.round} of {outcome.planned.trial.rounds}"
            rows.append([outcome.planned.name, outcome.status, gist(outcome.error) or reached])
    for reason, count in Counter(cell.skipped for cell in sweep.cells if cell.skipped).items():
        rows.append([f"{count} of the cells", "skipped", reason])
    block = [[Entry(" ".join(text.split())) for text in row] for row in rows]
    caption = "Every trial that has not run to its end, at any of the tuned values, and why cells have no trial."
    return (
        Table("gaps", "Diverged, unfinished and skipped", caption, ["trial", "status", "detail"], [block])
        if rows
        else None
    )
