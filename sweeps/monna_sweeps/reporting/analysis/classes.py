"""What an accuracy is worth where some classes are more common than others."""

from __future__ import annotations

from monna_sweeps.reporting.analysis.comparison import Comparison, Row
from monna_sweeps.reporting.analysis.scores import Score, worst

BALANCED, MAJORITY = "final_test_balanced_accuracy", "final_test_majority_share"
_NOTABLE_GAP = 0.05


def majority_share(row: Row) -> float | None:
    """Return the accuracy of always answering the largest class, or None if no trial logged it."""
    return row.trials.score(MAJORITY).mean


def worst_balanced_accuracy(row: Row) -> Score:
    """Return it under the worst attack. It has no mean unless every finished trial logged it."""
    if any(each.status == "finished" and BALANCED not in each.metrics for each in row.trials.done):
        return Score()
    return worst(row.attacks.values(), BALANCED)[1]


def are_uneven(comparison: Comparison) -> bool:
    """Say whether most test examples are of one class, or some trial's two accuracies differ notably."""
    logged = [metrics for outcome in comparison.shown if BALANCED in (metrics := outcome.metrics)]
    return comparison.measure.is_share and any(
        metrics.get(MAJORITY, 0) > 0.5 + _NOTABLE_GAP
        or abs(metrics[comparison.measure.final] - metrics[BALANCED]) > _NOTABLE_GAP
        for metrics in logged
    )
