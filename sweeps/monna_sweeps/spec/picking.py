"""Finding one trial by what a user has seen of it."""

from __future__ import annotations

from monna_sweeps.errors import InputError
from monna_sweeps.spec.plan import Plan, PlannedTrial

_SHORTEST_PREFIX, _MOST_LISTED = 4, 8


def pick(plan: Plan, wanted: str) -> PlannedTrial:
    """By its name, its id or the start of that, or enough words of its name in any order."""
    words, trials = wanted.split(), plan.trials
    found = (
        [planned for planned in trials if planned.name.split() == words]
        or [planned for planned in trials if len(wanted) >= _SHORTEST_PREFIX and planned.id.startswith(wanted)]
        or [planned for planned in trials if set(words) <= set(planned.name.split())]
    )
    if len(found) == 1:
        return found[0]
    problem = f"{len(found)} trials match {wanted!r}. Add a word, or give an id" if found else f"no trial is {wanted!r}"
    listed = "".join(f"\n  {planned.id}  {planned.name}" for planned in (found or trials)[:_MOST_LISTED])
    raise InputError(f"{plan.file}: {problem}. `monna plan` lists them all, such as:{listed}")
