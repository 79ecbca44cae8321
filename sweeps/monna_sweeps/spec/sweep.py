"""A sweep's cells, and the distinct trials behind them."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import monna
import monna.plugins
from monna.config.registry import Source
from monna_sweeps.errors import InputError
from monna_sweeps.spec import document, schema, suites
from monna_sweeps.spec.settings import STAGE_LISTS, merge

MAX_CELLS = 100_000
_LONGEST_RANGE = 10


@dataclass(frozen=True)
class Cell:
    """One method at one point of the grid. Several cells may share a trial, as all attacks do at f = 0."""

    method: str | None
    values: dict[str, Any]
    """Each axis's value, as written."""
    trial: monna.Trial | None
    trial_id: str | None
    skipped: str | None
    """Why there is no trial."""


@dataclass(frozen=True)
class PlannedTrial:
    id: str
    trial: monna.Trial
    method: str | None
    """The label of the first cell that has this trial."""
    name: str
    """The method and the settings that the grid varies."""
    group: str
    """The name without the seed."""


@dataclass(frozen=True)
class Sweep:
    file: Path
    name: str
    axes: dict[str, list[Any]]
    methods: list[str]
    cells: list[Cell]
    trials: list[PlannedTrial]
    plugins: dict[str, bytes]
    """File name to source, as it was when the ids were computed."""
    resources: schema.Resources
    checkpoint: schema.Cadence
    sources: Sequence[Source] = ()
    """The plug-ins, as workers install them."""

    def check(self, data_dir: Path | None) -> None:
        """Make the checks that need to know the data."""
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
        plugins = use_plugins([folder / Path(name).expanduser() for name in written.plugins])
        written, on_graphs = suites.expanded(written)
        size = math.prod(map(len, written.grid.values())) * max(1, len(written.methods))
        if size > MAX_CELLS:
            raise InputError(f"the grid has {size:,} cells, and the limit is {MAX_CELLS:,} trials. Split the sweep.")
        cells = list(_cells(written, folder, tight_commas, on_graphs))
        return Sweep(
            file=file,
            name=written.name,
            axes=written.grid,
            methods=list(written.methods),
            cells=cells,
            trials=_named(_distinct(cells), written.grid),
            plugins=plugins,
            resources=written.resources,
            checkpoint=written.checkpoint,
            sources=monna.plugins.loaded(),
        )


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
        value = document.parse(text.encode(), key.removeprefix("grid."))
        content = schema.override(content, key, value.content)
        tight_commas = tight_commas | value.tight_commas
    return {**content, "name": content.get("name") or file.stem}, tight_commas


def use_plugins(files: list[Path]) -> dict[str, bytes]:
    files = list(dict.fromkeys(file.resolve() for file in files))
    sources = {file.name: _bytes(file) for file in files}
    if len(sources) < len(files):
        raise InputError("plugins: two files have the same name. Rename one.")
    monna.plugins.use(files)
    return {name: _bytes(file) for source in monna.plugins.loaded() for name, file in source.files().items()} | sources


def _cells(
    written: schema.SweepFile, folder: Path, tight_commas: dict[str, str], on_graphs: list[Any]
) -> Iterator[Cell]:
    methods: list[tuple[str | None, dict[str, Any]]] = list(written.methods.items()) or [(None, {})]
    ambiguous = {key: spelling for key, spelling in tight_commas.items() if key in written.grid}
    for (label, method), point in itertools.product(methods, itertools.product(*written.grid.values())):
        values = dict(zip(written.grid, point, strict=True))
        settings = merge(written.trial, method, values)
        if values.get("attack") in on_graphs and not suites.is_on_graph(settings.get("protocol")):
            continue
        try:
            trial = monna.Trial.from_settings(settings, folder)
        except monna.BoundError as error:
            yield Cell(label, values, None, None, str(error))
        except monna.SettingError as error:
            _refuse_commas({key: spelling for key, spelling in ambiguous.items() if key == error.key})
            where = f"method `{label}`: " if label else ""
            raise InputError(f"{where}{error}{_hint(error.key, written.trial | method | values)}") from None
        else:
            if ambiguous:
                flat = trial.flat()
                _refuse_commas({key: text for key, text in ambiguous.items() if isinstance(flat.get(key), float)})
            yield Cell(label, values, trial, trial.id, None)


def _refuse_commas(spellings: dict[str, str]) -> None:
    for key, spelling in spellings.items():
        raise InputError(f"grid.{key}: {document.decimal_comma(spelling)} For two values, put a space after the comma.")


def _hint(key: str, settings: dict[str, Any]) -> str:
    """Name the slip of the pen that the simulator, which sees only values, cannot."""
    value = settings.get(key)
    if value is None and isinstance(component := settings.get(key.partition(".")[0]), dict):
        value = component.get(key.partition(".")[2])
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d+(,\d+)+([eE][-+]?\d+)?", value):
        return f" {document.decimal_comma(value)}"
    if isinstance(value, str) and (ends := re.fullmatch(r"(\d+) *(?:-|–|\.\.\.?|:|to) *(\d+)", value)):
        listed = list(map(str, range(int(ends[1]), int(ends[2]) + 1)[:_LONGEST_RANGE]))
        more = [] if listed[-1:] == [str(int(ends[2]))] else ["...", ends[2]]
        return f" There are no ranges. List the values under `grid`, as in [{', '.join([*listed, *more])}]."
    if isinstance(value, str) and value.lower() in ("none", "off", "no"):
        return " To leave it unset, write null."
    if isinstance(value, list) and key not in STAGE_LISTS:
        return f" To try several values, make `{key}` a key of `grid`."
    return ""


def _distinct(cells: list[Cell]) -> dict[str, tuple[monna.Trial, str | None]]:
    trials: dict[str, tuple[monna.Trial, str | None]] = {}
    for cell in cells:
        if cell.trial and cell.trial_id:
            first, _ = trials.setdefault(cell.trial_id, (cell.trial, cell.method))
            if first.rounds != cell.trial.rounds:
                raise InputError(
                    f"two cells differ only in `rounds` ({first.rounds} and {cell.trial.rounds}), so they are one "
                    "trial. Keep the longer: its curves pass through the shorter."
                )
    return trials


def _named(trials: dict[str, tuple[monna.Trial, str | None]], axes: dict[str, list[Any]]) -> list[PlannedTrial]:
    """Name each trial by its own settings, so that a name never depends on how a value was spelt."""
    varied = ["n" if axis == "honest" else axis for axis, values in axes.items() if len(values) > 1]
    roots = list(dict.fromkeys(axis.partition(".")[0] for axis in varied))
    flats = {trial_id: trial.flat() for trial_id, (trial, _) in trials.items()}

    def scope(flat: dict[str, Any], key: str, method: str | None) -> tuple[Any, ...]:
        # An option is shown only where it tells apart two uses of one component.
        return method, key, flat.get(key.rpartition(".")[0])

    seen = defaultdict(set)
    for trial_id, (_, method) in trials.items():
        for key, value in flats[trial_id].items():
            if key.partition(".")[0] in roots:
                seen[scope(flats[trial_id], key, method)].add(value)

    planned = []
    for trial_id, (trial, method) in trials.items():
        flat = flats[trial_id]
        keys = [key for key in flat if key in varied or len(seen.get(scope(flat, key, method), ())) > 1]
        keys.sort(key=lambda key: roots.index(key.partition(".")[0]))
        words = {"": method} | {key: f"{key}={flat[key]}" for key in keys}
        name = " ".join(word for word in words.values() if word) or flat["protocol"]
        group = " ".join(word for key, word in words.items() if word and key != "seed") or flat["protocol"]
        planned.append(PlannedTrial(trial_id, trial, method, name, group))
    return planned
