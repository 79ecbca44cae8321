"""What an audit can say of each setting while its search still runs."""

from __future__ import annotations

import math

from monna_sweeps.audit.judging import tuned_values
from monna_sweeps.audit.summary import described, percent
from monna_sweeps.console import say
from monna_sweeps.search.contest import Contest
from monna_sweeps.search.course import Course
from monna_sweeps.spec import Plan
from monna_sweeps.spec.naming import spelt

# A smaller change of accuracy is not worth a line.
_NEWS = 0.05


class Findings:
    """Says when a setting's best score falls, and when its search has ended."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._said: dict[Contest, float] = {}
        self._settled: set[Contest] = set()

    def tell(self, course: Course) -> None:
        for contest in course.contests():
            leader = contest.leader
            if contest in self._settled or leader.worst_trial is None:
                continue
            score, cell = leader.worst.net, leader.cells[0]
            if contest.is_settled:
                self._settled.add(contest)
            elif score > self._said.get(contest, math.inf) - _NEWS:
                continue
            self._said[contest] = score
            attack = f" under {spelt(leader.worst_trial.components['attack'])}" if leader.worst_trial.f else ""
            stage = "is the best" if contest.is_settled else "leads so far"
            values = described(tuned_values(self._plan, cell))
            say(f"{cell.method}: {values} {stage}, and keeps {percent(score)} on validation{attack}.")
