"""The plan of a sweep: its cells and trials as plain values, with the facts that readers need of them.

`status`, `results` and `report` work on a plan alone. It is the same value whether it was just made from the file or
read back from the store. To tell them something new of a trial, add a field here and fill it in `facts.py`.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from monna.graph.graph import Graph
from monna_sweeps.errors import InputError
from monna_sweeps.spec.measure import Measure
from monna_sweeps.spec.ranges import Written
from monna_sweeps.spec.schema import Report, Search


class NotPlanned(Exception):
    """A stored plan lacks something that only the user's code can tell."""


@dataclass(slots=True)
class PlannedTrial:
    """What is known of a trial before it runs. `Sweep.trial` gives the `monna.Trial` that trains it."""

    id: str
    method: str | None
    """The label of its cell's method."""
    name: str
    """The method and the settings that the grid varies."""
    group: str
    """The name without the seed."""

    settings: dict[str, Any]
    """Every setting that its protocol reads, as scalars: a component as its name, its options as `attack.z`."""
    ignored: dict[str, Any]
    """The settings that its protocol does not read, at their defaults."""
    components: dict[str, str | dict[str, Any]]
    """Each setting that is one component, as a file would write it: with the options that differ from the defaults."""
    n: int
    f: int
    f_declared: int
    attackers: int
    """How many Byzantine nodes send anything."""
    seed: int
    rounds: int
    fitted_to_length: str | None
    """The attack or the setting for which another `rounds` makes another trial, if it has one."""
    eval_every: int
    validation: float

    measure: Measure
    has_classes: bool
    logs_classes: bool
    """Whether it logs each class's recall and precision."""
    has_server: bool
    caveats: list[str]
    """What its protocol has to say of these settings."""
    graph: Graph | None = field(compare=False)

    defends: bool
    """Whether anything but the plain mean aggregates."""
    rule_summary: str
    rho: float | None
    """The ρ of its whole defence, if that is proved robust on graphs."""

    attack_summary: str
    """What its attack does with these options."""
    poisons: bool
    """Whether its attackers train, on data that they have changed."""
    suite_attacks: list[str]
    """Those of the standard suite that its attack amounts to."""

    own_code: dict[str, list[str]]
    """For each of the `components` that is the user's, the digests of the code that it runs."""
    has_own_code: bool
    """Whether any component is the user's, nested ones and the stages of a chain included."""
    code_id: str | None
    """As the id, but blind to the comments and layout of plug-ins. None if it uses no plug-in."""
    is_scripted: bool
    """Whether it uses a component of a script or notebook, which no other program knows."""

    @property
    def honest(self) -> int:
        return self.n - self.f

    def component(self, key: str) -> str:
        """The name of that setting's component."""
        written = self.components[key]
        return written if isinstance(written, str) else written["name"]

    def is_built_in(self, key: str) -> bool:
        """Whether the component of that setting is one of monna's own."""
        return key not in self.own_code

    def options(self, key: str) -> dict[str, Any]:
        """Those of one component that differ from their defaults."""
        written = self.components[key]
        if isinstance(written, str):
            return {}
        return {option: value for option, value in written.items() if option != "name"}


@dataclass(frozen=True)
class Cell:
    """One method at one point of the grid. Several cells may have the same trial, as all attacks do at f = 0."""

    method: str | None
    values: dict[str, Any]
    """Each axis's value, as written but for a share as `f`. Of an axis that the method lacks, its setting if any."""
    trial: PlannedTrial | None
    skipped: str | None
    """Why there is no trial."""
    attack_label: str | None = None
    is_ruled_out: bool = False
    """Whether a search has shown that its trial cannot change the choice."""
    ranges: dict[str, Written] = field(default_factory=dict)
    """Those from which a search draws some of its `values`."""
    awaits_rivals: bool = False
    """Whether that search has yet to draw some of its candidates."""

    @property
    def trial_id(self) -> str | None:
        return self.trial.id if self.trial else None


@dataclass(frozen=True)
class Plan:
    file: Path
    name: str
    axes: dict[str, list[Any]]
    """Each with the values of all methods. A sampled setting is one too, with the ends of its range."""
    paired: list[list[str]]
    """The groups of axes that vary together."""
    own_axes: frozenset[str]
    """Those that vary only in the grids of methods, if at all."""
    methods: list[str]
    """Their labels. A file may have none."""
    crossed: dict[str, list[str]]
    """The axes that each method is crossed with, by its label or else by the empty text."""
    any_f: list[str]
    """The methods for which a breakdown may try any f, and not only those listed, by the same keys."""
    cells: list[Cell]
    search: Search | None
    report: Report
    rhos: dict[str, float]
    """The ρ of each rule that is proved robust on graphs, whether the sweep uses it or not."""

    # What the stored runs lead to cannot be listed ahead. A `Sweep` adds to these two as it is asked.
    moves: dict[str, Cell | str]
    """The answers of `moved`. A text is why the value is refused."""
    corrections: dict[str, list[str]]
    """The answers of `corrections_since`."""

    @cached_property
    def trials(self) -> list[PlannedTrial]:
        """Those of the cells that are not ruled out."""
        return trials_of(self.cells)

    @property
    def measure(self) -> Measure:
        """The score that all its trials rank by."""
        first, *others = dict.fromkeys(planned.measure for planned in self.trials)
        if others:
            problem = f"its tasks rank by {first.name} and by {others[0].name}, which one table cannot compare."
            raise InputError(f"{self.file}: {problem} Report on one at a time, with --set.")
        return first

    @property
    def may_grow(self) -> bool:
        """Whether its search can add trials to those that the file lists."""
        return bool(self.search and (self.search.widen or self.search.breakdown or self.search.sample))

    def with_cells(self, cells: list[Cell]) -> Self:
        return replace(self, cells=cells)

    def axes_of(self, cell: Cell) -> list[str]:
        return self.crossed[cell.method or ""]

    def takes_any_f(self, cell: Cell) -> bool:
        return (cell.method or "") in self.any_f

    def partners_of(self, axis: str) -> set[str]:
        """The axes that vary together with this one."""
        return {other for group in self.paired if axis in group for other in group} - {axis}

    def moved(self, cell: Cell, values: dict[str, Any]) -> Cell:
        """The cell at other values of some of its axes. One that the trial refuses is an `InputError`."""
        question = json.dumps([cell.method, cell.trial_id, cell.values, values], default=str, skipkeys=True)
        if question not in self.moves:
            try:
                self.moves[question] = self._move(cell, values)
            except InputError as error:
                self.moves[question] = str(error)
        answer = self.moves[question]
        if isinstance(answer, str):
            raise InputError(answer)
        return answer

    def corrections_since(self, revision: int, planned: PlannedTrial) -> list[str]:
        """The corrections of the simulator after that revision which may change the trial's result."""
        question = f"{planned.id} {revision}"
        if question not in self.corrections:
            self.corrections[question] = self._corrections_since(revision, planned)
        return self.corrections[question]

    def _move(self, cell: Cell, values: dict[str, Any]) -> Cell:
        raise NotPlanned

    def _corrections_since(self, revision: int, planned: PlannedTrial) -> list[str]:
        raise NotPlanned


def trials_of(cells: list[Cell]) -> list[PlannedTrial]:
    """Each once, as the first of its cells that is not ruled out has it."""
    trials: dict[str, PlannedTrial] = {}
    for cell in cells:
        if cell.trial and not cell.is_ruled_out:
            trials.setdefault(cell.trial.id, cell.trial)
    return list(trials.values())
