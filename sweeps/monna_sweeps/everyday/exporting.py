"""`monna export`: a folder from which a co-author can redo the tables, with or without training."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from monna.config.choice import names_files
from monna_sweeps import spec
from monna_sweeps.errors import InputError
from monna_sweeps.everyday import reading
from monna_sweeps.reporting.tables.rows import as_csv
from monna_sweeps.search.standing import read_standing
from monna_sweeps.spec import Sweep
from monna_sweeps.spec.document import dumped
from monna_sweeps.spec.sweep import content_of
from monna_sweeps.store import embedded
from monna_sweeps.store.copying import copy_finished
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import DEFAULT_FOLDER, Location
from monna_sweeps.store.outcomes import Outcome
from monna_sweeps.store.run import Run

_OWN_FILES = {DEFAULT_FOLDER, "README.md", "results.csv", "versions.txt"}
_VERSION = "monna.version."
_README = """\
# An export of a monna sweep

```sh
monna report {file} --out report   # the tables and figures, from the runs beside it
monna run {file} --store again     # train every trial anew; then report with the same --store
```

`results.csv` has a row for each trial, and `versions.txt` the versions that trained them. Checkpoints are left out.
"""


@dataclass(frozen=True)
class Exported:
    done: int
    trials: int


def export(file: Path, overrides: Sequence[str], location: Location, out: Path) -> Exported:
    """The folder appears whole or not at all."""
    sweep, out = spec.load(file, overrides), out.resolve()
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"--out {out} is not empty. An export takes a new folder.")
    experiment = Experiment.require(location, sweep.name)
    standing = read_standing(sweep, location)
    outcomes = standing.outcomes
    done, rows = [outcome for outcome in outcomes if outcome.is_done], reading.rows(standing.sweep, outcomes)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
            (draft := Path(scratch, "export")).mkdir()
            _write_sweep(sweep, overrides, draft)
            texts = {"README.md": _README.format(file=shlex.quote(file.name)), "versions.txt": _versions(done)}
            for name, text in (texts | {"results.csv": as_csv(rows, list(rows[0]) if rows else [])}).items():
                (draft / name).write_text(text, encoding="utf-8")
            _copy_runs(experiment, done, draft / DEFAULT_FOLDER)
            if {planned.id for planned in spec.load(draft / file.name).trials} != {each.id for each in sweep.trials}:
                raise InputError(f"{file}: a copy of it would name other trials. Put its files in its own folder.")
            draft.replace(out)
    except OSError as error:
        raise InputError(f"Cannot export to {out}: {error.strerror} ({error.filename}).") from None
    return Exported(len(done), len(outcomes))


def _write_sweep(sweep: Sweep, overrides: Sequence[str], folder: Path) -> None:
    """With the files that it names. Comments are kept unless something in it has to change."""
    home, written = sweep.file.resolve().parent, content_of(sweep.file, overrides)
    sources = {source.file: source for source in sweep.sources}
    places: dict[Path, Path] = {}
    for path in dict.fromkeys([*sources, *_data_files(sweep)]):
        is_inside = path.is_relative_to(home) and path.relative_to(home).parts[0] not in _OWN_FILES
        places[path] = path.relative_to(home) if is_inside else Path("files", str(len(places)), path.name)
        beside = sources[path].files().values() if path in sources else ()
        for each in {path, *beside, *(path.rglob("*") if path.is_dir() else ())}:
            if each.is_file():
                target = folder / places[path].parent / each.relative_to(path.parent)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(each.read_bytes())

    moved = _moved(written, home, places)
    (folder / sweep.file.name).write_bytes(dumped(moved) if overrides or moved != written else sweep.file.read_bytes())


def _data_files(sweep: Sweep) -> Iterator[Path]:
    for planned in sweep.trials:
        for choice in planned.trial.components():
            for value in filter(names_files, choice.options.values()):
                yield from (path.resolve() for path in ([value] if isinstance(value, Path) else value))


def _moved(value: Any, home: Path, places: dict[Path, Path]) -> Any:
    """With each path that would not lead to its file's copy replaced."""
    if isinstance(value, dict):
        return {key: each if key == "name" else _moved(each, home, places) for key, each in value.items()}
    if isinstance(value, list):
        return [_moved(each, home, places) for each in value]
    place = places.get((home / Path(value).expanduser()).resolve()) if isinstance(value, str) else None
    return value if place is None or place == Path(value) else place.as_posix()


def _versions(done: list[Outcome]) -> str:
    tags = {pair for outcome in done if outcome.record for pair in outcome.record.tags.items()}
    return "".join(
        f"{key.removeprefix(_VERSION)}=={value}\n" for key, value in sorted(tags) if key.startswith(_VERSION)
    )


def _copy_runs(source: Experiment, done: list[Outcome], folder: Path) -> None:
    target = Experiment.open(Location(folder), source.name)
    records = [(outcome.planned, outcome.record) for outcome in done if outcome.record]
    histories = source.histories(stored for _, stored in records)
    for planned, stored in records:
        run = Run.open(target.connection, target.id, planned.id, planned.name[:250], is_new=True)
        copy_finished(source, stored, histories[stored.run_id], run, planned, skipped=("checkpoints", "records"))
    embedded.forget_connections(folder)
