"""A sweep's cells, and the distinct trials behind them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import monna
import monna.plugins
from monna.capture import Capture
from monna.config.registry import Source
from monna.shipping import Parcel
from monna_sweeps.console import say
from monna_sweeps.errors import InputError
from monna_sweeps.spec import document, labels, schema, searching, suites
from monna_sweeps.spec.grid import Cell, Grid
from monna_sweeps.spec.naming import Names, PlannedTrial

MAX_CELLS = 100_000
_CELLS_A_LINE = 10_000


@dataclass(frozen=True)
class Sweep:
    file: Path
    name: str
    axes: dict[str, list[Any]]
    methods: list[str]
    cells: list[Cell]
    trials: list[PlannedTrial]
    resources: schema.Resources
    checkpoint: schema.Cadence
    capture: Capture
    """The code and the files that the trials read, as they were when the ids were computed."""
    sources: Sequence[Source] = ()
    """The plug-ins."""
    own_axes: frozenset[str] = frozenset()
    """Those that vary only in the grids of methods, if at all."""
    search: schema.Search | None = None
    grid: Grid | None = None
    """Where a search gets further cells, and `names` their trials' names."""
    names: Names | None = None

    @property
    def may_grow(self) -> bool:
        """Whether its search can add trials to those that the file lists."""
        return bool(self.search and (self.search.widen or self.search.breakdown))

    @property
    def plugins(self) -> dict[str, bytes]:
        """The text of each file of the user's code, by its name among a run's artifacts."""
        sources = [*self.capture.sources, *self.sources]
        return {name: text.encode() for source in sources for name, text in source.texts().items()}

    @cached_property
    def parcel(self) -> Parcel:
        """The user's code, as workers install it."""
        with self.blamed():
            return Parcel.of(self.capture, self.sources)

    def with_cells(self, cells: list[Cell]) -> Sweep:
        """The sweep as a search has made it. Its trials are those of the cells that are not ruled out."""
        return replace(self, cells=cells, trials=self.planned(cells))

    def planned(self, cells: list[Cell]) -> list[PlannedTrial]:
        assert self.names
        return [self.names.of(trial_id, *pair) for trial_id, pair in _distinct(cells).items()]

    def check(self, data_dir: Path | None) -> None:
        """Make the checks that need to know the data, after packing a script's components, which they may change."""
        _ = self.parcel
        with self.blamed():
            for planned in self.trials:
                planned.trial.check(data_dir)

    def blamed(self) -> AbstractContextManager[None]:
        """A context in which a bad setting is reported against this file."""
        return _blamed(self.file)

    def notes(self, data_dir: Path | None) -> list[str]:
        return list(dict.fromkeys(note for planned in self.trials for note in planned.trial.notes(data_dir)))


@contextmanager
def _blamed(file: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, monna.SettingError) as error:
        raise InputError(f"{file}: {error}") from None


def load(file: Path, overrides: Sequence[str] = ()) -> Sweep:
    """Read and validate a whole sweep, and load its plug-ins. `overrides` are `key=value`, as for `--set`."""
    with _blamed(file):
        content, tight_commas = _read(file, overrides)
        written, folder = schema.validate(content), file.resolve().parent
        use_plugins([folder / Path(name).expanduser() for name in written.plugins])
        capture = Capture(folder)
        grid = Grid(suites.as_axis(written), capture, tight_commas)
        if (size := grid.size) > MAX_CELLS:
            raise InputError(f"the grid has {size:,} cells, and the limit is {MAX_CELLS:,} trials. Split the sweep.")
        cells = list(_with_progress(grid.cells(), size))
        labels.check_distinct({repr(each): each for cell in cells if (each := cell.values.get("attack"))}.values())
        varied = {label: method.varied for label, method in grid.methods.items()}
        return Sweep(
            file=file,
            name=written.name,
            axes=grid.axes,
            methods=list(written.methods),
            cells=[],
            trials=[],
            resources=written.resources,
            checkpoint=written.checkpoint,
            capture=capture,
            sources=monna.plugins.loaded(),
            own_axes=grid.own_axes,
            search=written.search and searching.checked(written.search, grid, cells),
            grid=grid,
            names=Names(_distinct(cells), varied),
        ).with_cells(cells)


def _with_progress(cells: Iterator[Cell], size: int) -> Iterator[Cell]:
    for count, cell in enumerate(cells, 1):
        yield cell
        if not count % _CELLS_A_LINE:
            say(f"Checked {count:,} of {size:,} cells.")


def content_of(file: Path, overrides: Sequence[str]) -> dict[str, Any]:
    """The file as plain values, with its name and the overrides in it."""
    return _read(file, overrides)[0]


def _bytes(file: Path, limit: int = -1) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(limit)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.") from None


def _read(file: Path, overrides: Sequence[str]) -> tuple[dict[str, Any], dict[str, str]]:
    parsed = document.parse(_bytes(file, document.MAX_BYTES + 1))
    if not isinstance(parsed.content, dict):
        found = "is empty" if parsed.content is None else "is not a mapping of `trial`, `grid` and the like"
        raise InputError(f"the file {found}. `monna init` writes one to start from.")
    content, tight_commas = parsed.content, parsed.tight_commas
    for assignment in overrides:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in trial.rounds=600.")
        if key == "name":
            content = {**content, "name": text}
            continue
        value = document.parse(text.encode(), key.rpartition("grid.")[2])
        content = schema.override(content, key, value.content)
        tight_commas = tight_commas | value.tight_commas
    return {**content, "name": content.get("name") or file.stem}, tight_commas


def use_plugins(files: list[Path]) -> None:
    files = list(dict.fromkeys(file.resolve() for file in files))
    for file in files:
        _bytes(file, 0)
    if len({file.name for file in files}) < len(files):
        raise InputError("plugins: two files have the same name. Rename one.")
    monna.plugins.use_for_sweep(files)


def _distinct(cells: list[Cell]) -> dict[str, tuple[monna.Trial, str | None]]:
    trials: dict[str, tuple[monna.Trial, str | None]] = {}
    for cell in cells:
        if cell.trial and cell.trial_id and not cell.is_ruled_out:
            first, _ = trials.setdefault(cell.trial_id, (cell.trial, cell.method))
            if first.rounds != cell.trial.rounds:
                raise InputError(
                    f"two cells differ only in `rounds` ({first.rounds} and {cell.trial.rounds}), so they are one "
                    "trial. Keep the longer: its curves pass through the shorter."
                )
    return trials
