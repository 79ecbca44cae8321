"""How far a launch has come, on standard error: a live bar on a terminal, plain lines elsewhere."""

from __future__ import annotations

import sys
import time
from collections import Counter
from datetime import timedelta

import rich.progress
from rich.console import Console

from monna_sweeps.console import say
from monna_sweeps.launch.messages import Update
from monna_sweeps.store.outcomes import Outcome

_LINE_SECONDS = 10.0
_SETTLING_SECONDS = 2.0


class Progress:
    def __init__(self, outcomes: list[Outcome]) -> None:
        self._trials = {outcome.planned.id: outcome.planned for outcome in outcomes}
        self._rounds = {o.planned.id: o.planned.trial.rounds if o.is_done else o.round for o in outcomes}
        self._statuses = {outcome.planned.id: "done" if outcome.is_done else "pending" for outcome in outcomes}
        self._counts = Counter(self._statuses.values())
        self._reached = sum(self._rounds.values())
        self._total = sum(planned.trial.rounds for planned in self._trials.values())
        self._first: tuple[float, int] | None = None
        self._printed_at = time.monotonic()
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=16),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            disable=not sys.stderr.isatty(),
            redirect_stdout=False,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task(self._line(), total=self._total, completed=self._reached)

    def __enter__(self) -> Progress:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        elif self._first:
            say(self._line())

    def name(self, trial_id: str) -> str:
        return self._trials[trial_id].name

    def note(self, update: Update) -> None:
        key = update.trial_id
        status = {"finished": "done", "diverged": "done", "lost": "failed"}.get(update.status, update.status)
        self._counts[self._statuses[key]] -= 1
        self._counts[status] += 1
        # A trial that ended early has no rounds left to wait for.
        reached = self._trials[key].trial.rounds if status in ("done", "failed") else update.round
        self._reached += reached - self._rounds[key]
        self._statuses[key], self._rounds[key] = status, reached
        self._first = self._first or (time.monotonic(), self._reached)
        if update.message:
            say(f"{self.name(key)}{' failed' if status == 'failed' else ''}: {update.message.splitlines()[-1]}")

    def show(self) -> None:
        if not self._bar.disable:
            self._bar.update(self._task, description=self._line(), completed=self._reached)
        elif time.monotonic() - self._printed_at >= _LINE_SECONDS:
            self._printed_at = time.monotonic()
            say(self._line())

    def _line(self) -> str:
        counts = self._counts
        line = (
            f"{counts['done']}/{len(self._trials)} trials done, {counts['running']} running, "
            f"{counts['failed']} failed | {self._reached:,}/{self._total:,} rounds"
        )
        # The rate is taken from the first report on, so that Ray's start does not count.
        if self._first and self._first[1] < self._reached < self._total:
            since, rounds = self._first
            if (elapsed := time.monotonic() - since) > _SETTLING_SECONDS:
                left = (self._total - self._reached) * elapsed / (self._reached - rounds)
                line += f" | {timedelta(seconds=round(left))} left"
        return line
