"""The sets that a task and a data attack add to those that are scored."""

from collections.abc import Mapping
from functools import cache

from monna.attackers.poisoning import Poisoning
from monna.keys import CPU
from monna.training.evaluation import FurtherSet, FurtherSets, Pair
from monna.training.tasks import Task

_BACKDOOR = "backdoor_success"


def further_sets(task: Task, poisoning: Poisoning, sets: Mapping[str, Pair]) -> FurtherSets:
    """They are made once, except for those of an attack that makes them from its state."""
    x, y = sets["test"]
    if x.is_meta:  # no examples can be picked from it
        return lambda origin: {}
    # The test set is shared with other trials, and large, so it is copied just for those who ask.
    has_own = type(task).test_sets is not Task.test_sets
    of_task = task.test_sets(x.to(CPU, copy=True), y.to(CPU, copy=True)) if has_own else {}
    # An attack's success is a share, whatever the task ranks by.
    success = "accuracy" if task.has_classes else task.score

    def made_from(origin: str) -> dict[str, FurtherSet]:
        if origin == "test":
            further = {name: (pair, task.score) for name, pair in of_task.items()}
            return further | {name: (pair, success) for name, pair in poisoning.test_sets(x, y).items()}
        pair = _backdoor_on_validation(poisoning, sets["val"]) if _BACKDOOR in latest("test") else None
        return {_BACKDOOR: (pair, success)} if pair else {}

    latest: FurtherSets = made_from if poisoning.has_changing_sets else cache(made_from)
    return latest


def _backdoor_on_validation(poisoning: Poisoning, validation: Pair) -> Pair | None:
    """With this, the choice of a rate can count a backdoor without reading the test set."""
    try:
        x, y = poisoning.test_sets(*validation)[_BACKDOOR]
    except (ValueError, LookupError):  # The attack was written for the test set, and misses some of its examples.
        return None
    return (x, y) if len(y) else None
