"""Reports on results that a test makes up, with no store."""

import math
from types import SimpleNamespace

from monna_sweeps import spec
from monna_sweeps.reporting.analysis.comparison import compare
from monna_sweeps.search.standing import standing_of
from monna_sweeps.store.outcomes import Outcome
from monna_sweeps.store.record import Point, Record

DIVERGED, PENDING = "diverged", "pending"


def scored(score, *, success=None, balanced=None, majority=None, name="accuracy", **others):
    """The final metrics of a trial that does as well on validation as on the test set."""
    metrics = {f"val_{name}": score, f"test_{name}": score, f"test_{name}_worst": score}
    metrics |= {"val_backdoor_success": success, "test_backdoor_success": success}
    metrics |= {"test_balanced_accuracy": balanced, "test_majority_share": majority}
    return {f"final_{key}": value for key, value in (metrics | others).items() if value is not None}


def outcome(planned, result):
    """A diverged trial logs what the simulator would on two classes, or in regression."""
    status = "finished"
    if result == PENDING:
        return Outcome(planned, PENDING)
    if result == DIVERGED:
        status, result = DIVERGED, scored(0.5) if planned.has_classes else scored(math.inf, name="rmse")
    elif not isinstance(result, dict):
        result = scored(result, name=planned.measure.name)
    curves = {metric.removeprefix("final_"): value for metric, value in result.items() if "backdoor" in metric}
    latest = {metric: Point(planned.rounds, metric, value) for metric, value in (result | curves).items()}
    tags = {"monna.round": str(planned.rounds), "monna.revision": "99", "monna.events": "attacked"}
    return Outcome(planned, status, Record(planned.id, "", "FINISHED", tags, {}, latest))


def loaded(folder, text):
    (folder / "sweep.yaml").write_text(text, encoding="utf-8")
    return spec.load(folder / "sweep.yaml")


def standing(folder, text, result):
    return standing_under(loaded(folder, text), result)


def standing_under(sweep, result):
    """`result` takes a trial's settings, and gives a score, metrics from `scored`, DIVERGED or PENDING."""

    def outcome_of(planned):
        return outcome(planned, result(SimpleNamespace(method=planned.method, **planned.settings)))

    return standing_of(sweep, outcome_of)


def compared(folder, text, result):
    found = standing(folder, text, result)
    return compare(found.plan, found.outcomes, None)


def bold(table):
    """The method and the column of each bold cell."""
    method = table.header.index("method")
    return [
        (row[method].text, title)
        for row in table.rows
        for title, entry in zip(table.header, row, strict=True)
        if entry.is_best
    ]
