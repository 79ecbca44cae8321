"""A plan with the user's code loaded, so that its trials can be trained and its search can go anywhere."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from monna import corrections
from monna_sweeps.spec import file, schema
from monna_sweeps.spec.document import Document
from monna_sweeps.spec.naming import Names
from monna_sweeps.spec.plan import Cell, Plan, PlannedTrial

if TYPE_CHECKING:
    import monna
    from monna.capture import Capture
    from monna.config.choice import Choice
    from monna.shipping import Parcel
    from monna.usercode.source import Source
    from monna_sweeps.spec.grid import Grid

T = TypeVar("T")


@dataclass(frozen=True)
class Sweep(Plan):
    resources: schema.Resources
    checkpoint: schema.Cadence
    place: Path
    """Where the file lay when it was read, as a whole path."""
    overrides: Sequence[str]
    document: Document
    """The file with its overrides, as it was read."""
    capture: Capture
    """The code and the files that the trials read, as they were when the ids were computed."""
    sources: Sequence[Source]
    """The plug-ins."""
    grid: Grid
    names: Names

    def trial(self, planned: PlannedTrial) -> monna.Trial:
        """The settings that train it."""
        return self.grid.trials[planned.id].trial()

    def ask(self, question: Callable[[monna.Trial], T], trials: Iterable[PlannedTrial]) -> list[T]:
        """The answer for each trial. Those that differ only in numbers which the question does not read share one."""
        return [self.grid.trials[planned.id].ask(question) for planned in trials]

    def components(self) -> list[Choice]:
        """Those of every cell, nested ones included."""
        return [choice for member in self.grid.spellings for choice in member.family.first.components()]

    @property
    def plugins(self) -> dict[str, bytes]:
        """The text of each file of the user's code, by its name among a run's artifacts."""
        sources = [*self.capture.sources, *self.sources]
        return {name: text.encode() for source in sources for name, text in source.texts().items()}

    @cached_property
    def parcel(self) -> Parcel:
        """The user's code, as workers install it."""
        from monna.shipping import Parcel

        with self.blamed():
            return Parcel.of(self.capture, self.sources)

    def check(self, data_dir: Path | None) -> None:
        """Make the checks that need to know the data, after packing a script's components, which they may change."""
        _ = self.parcel
        with self.blamed():
            self.ask(lambda trial: trial.check(data_dir), [*self.trials, *self.grid.extremes])

    def notes(self, data_dir: Path | None) -> list[str]:
        """What a user should know before it runs."""
        of_each = self.ask(lambda trial: trial.notes(data_dir), self.trials)
        return list(dict.fromkeys(note for notes in of_each for note in notes))

    def blamed(self) -> AbstractContextManager[None]:
        """A context in which a bad setting is reported against this file."""
        return file.blamed(self.file)

    def _move(self, cell: Cell, values: dict[str, Any]) -> Cell:
        moved = self.grid.moved(cell, values)
        if moved.trial:
            self.names.give(moved.trial)
        return moved

    def _corrections_since(self, revision: int, planned: PlannedTrial) -> list[str]:
        return corrections.since(revision, self.trial(planned))
