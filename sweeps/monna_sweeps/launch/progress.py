"""How far a launch has come, on standard error: a live bar on a terminal, plain lines elsewhere."""

from __future__ import annotations

import sys
import time
from collections import Counter
from datetime import timedelta

import rich.progress
from rich.console import Console

from monna_sweeps.console import even_if_unheard, say
from monna_sweeps.errors import gist
from monna_sweeps.launch.messages import Update
from monna_sweeps.spec import PlannedTrial
from monna_sweeps.store.outcomes import Outcome

STALL_SECONDS = 60.0

_LINE_SECONDS = 10.0
_WAITING_SECONDS = 30.0
_SETTLING_SECONDS = 2.0
_COUNTED_AS = {"started": "running", "finished": "done", "diverged": "done", "lost": "failed"}


class Progress:
    def __init__(self, outcomes: list[Outcome]) -> None:
        self._trials: dict[str, PlannedTrial] = {}
        self._rounds: dict[str, int] = {}
        self._statuses: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._reached = self._total = self._trained = self._least = self._most = 0
        self.add(outcomes)
        self._heard_at: dict[str, float] = {}
        self._stalled: dict[str, float] = {}
        self._patience = STALL_SECONDS
        self.most_running = 0
        self._first: tuple[float, int] | None = None
        self._printed_at = self._busy_at = time.monotonic()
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
            with even_if_unheard():
                self._bar.stop()
        elif self._first:
            say(self._line())

    def name(self, trial_id: str) -> str:
        return self._trials[trial_id].name

    def add(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            key, rounds = outcome.planned.id, outcome.planned.rounds
            self._trials[key], self._rounds[key] = outcome.planned, rounds if outcome.is_done else outcome.round
            self._statuses[key] = "done" if outcome.is_done else "pending"
            self._counts[self._statuses[key]] += 1
            self._reached, self._total = self._reached + self._rounds[key], self._total + rounds

    def expect(self, least: int, most: int) -> None:
        """The number of trials in all, which a search learns as it goes."""
        self._least, self._most = least, most

    def note(self, update: Update) -> None:
        key = update.trial_id
        status = _COUNTED_AS.get(update.status, update.status)
        self._move(key, status)
        self.most_running = max(self.most_running, self._counts["running"])
        if update.has_ended:
            # A trial that ended early has no rounds left to wait for.
            self._advance(key, self._trials[key].rounds)
        elif update.status == "running":
            self._advance(key, update.round)
        if update.printed:
            say(update.printed)
        if update.message:
            say(f"{self.name(key)}{' failed' if status == 'failed' else ''}: {gist(update.message)}")

    def show(self) -> None:
        self._warn_of_stalls()
        self._explain_waiting()
        if not self._bar.disable:
            self._bar.update(self._task, description=self._line(), completed=self._reached, total=self._expected_rounds)
        elif time.monotonic() - self._printed_at >= _LINE_SECONDS:
            self._printed_at = time.monotonic()
            say(self._line())

    def _advance(self, key: str, reached: int) -> None:
        gained, self._rounds[key] = reached - self._rounds[key], reached
        self._reached, self._trained = self._reached + gained, self._trained + gained
        self._first = self._first or (time.monotonic(), self._trained)

    def _move(self, key: str, status: str) -> None:
        self._counts[self._statuses[key]] -= 1
        self._counts[status] += 1
        self._statuses[key] = status
        if key in self._stalled:
            # It was only slow, and so may the others be.
            self._patience = max(self._patience, 2 * (time.monotonic() - self._stalled.pop(key)))
        self._heard_at.pop(key, None)
        if status == "running":
            self._heard_at[key] = time.monotonic()

    def _warn_of_stalls(self) -> None:
        for key in [key for key, at in self._heard_at.items() if time.monotonic() - at > self._patience]:
            self._stalled[key] = self._heard_at.pop(key)
            say(
                f"Warning: {self.name(key)} has not ended a round for {self._patience:.0f} s, and may be stalled. "
                f"`monna debug` runs its trial, {key}, where Ctrl-C shows what it does."
            )

    def _explain_waiting(self) -> None:
        if self._counts["running"]:
            self._busy_at = time.monotonic()
        elif time.monotonic() - self._busy_at > _WAITING_SECONDS:
            self._busy_at = time.monotonic()
            say("No trial is running: waiting for a node with room, or for a worker to start.")

    @property
    def _expected_rounds(self) -> int:
        return self._total * max(self._least, len(self._trials)) // max(1, len(self._trials))

    def _line(self) -> str:
        counts, total = self._counts, self._expected_rounds
        least, most = (max(each, len(self._trials)) for each in (self._least, self._most))
        trials = f"{least} to {most}" if most > least else str(least)
        line = (
            f"{counts['done']}/{trials} trials done, {counts['running']} running, "
            f"{counts['failed']} failed | {self._reached:,}/{total:,} rounds"
        )
        # The rate is taken from the first report on, so that Ray's start does not count.
        if self._first and self._first[1] < self._trained and self._reached < total:
            since, rounds = self._first
            if (elapsed := time.monotonic() - since) > _SETTLING_SECONDS:
                left = timedelta(seconds=round((total - self._reached) * elapsed / (self._trained - rounds)))
                line += f" | at least {left} left" if most > least else f" | {left} left"
        return line
