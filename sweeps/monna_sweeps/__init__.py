"""Resumable sweeps of the `monna` simulator, on Ray Tune and MLflow."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from monna_sweeps.errors import InputError, ServiceError

if TYPE_CHECKING:
    import pandas as pd

    import monna
    from monna_sweeps.spec import Sweep

__all__ = ["InputError", "ServiceError", "load", "report", "results", "run"]


def run(
    file: str | Path,
    *,
    store: str | Path | None = None,
    tracking_uri: str | None = None,
    data_dir: str | Path | None = None,
    address: str | None = None,
    overrides: Sequence[str] = (),
) -> pd.DataFrame:
    """Run what is unfinished of a sweep file, and return one row a trial, as `monna results` does.

    The arguments are the options of `monna run`; `overrides` are those of `--set`. A trial that fails raises
    nothing here: its row has the status `failed`.
    """
    # Imported late: the command line and Ray's driver pass through this package and need not wait for torch.
    import pandas as pd

    from monna_sweeps.commands import reading
    from monna_sweeps.launch import launcher
    from monna_sweeps.store.location import Location

    with _loaded(file, overrides) as sweep:
        folder = Path(data_dir) if data_dir else None
        standing = launcher.train(sweep, Location.choose(store, tracking_uri), folder, address)
        return pd.DataFrame(reading.rows(standing.sweep, standing.outcomes))


def results(
    file: str | Path,
    *,
    store: str | Path | None = None,
    tracking_uri: str | None = None,
    overrides: Sequence[str] = (),
) -> pd.DataFrame:
    """One row a trial, as `monna results` gives them. It trains and changes nothing."""
    import pandas as pd

    from monna_sweeps.commands import reading
    from monna_sweeps.search.standing import read_standing
    from monna_sweeps.store.location import Location

    with _loaded(file, overrides) as sweep:
        standing = read_standing(sweep, Location.choose(store, tracking_uri))
        return pd.DataFrame(reading.rows(standing.sweep, standing.outcomes))


def load(
    file: str | Path,
    trial: str = "",
    *,
    device: str = "cpu",
    store: str | Path | None = None,
    tracking_uri: str | None = None,
    data_dir: str | Path | None = None,
    overrides: Sequence[str] = (),
) -> monna.Simulation:
    """A trial's simulation at its latest checkpoint. `trial` is its id, or enough words of its name."""
    from monna_sweeps.commands import reading
    from monna_sweeps.store.location import Location

    if not isinstance(trial, str):
        raise InputError(f"`trial` is an id or words of a name, as in 'f=3 seed=0', not a {type(trial).__name__}.")
    with _loaded(file, overrides) as sweep:
        location = Location.choose(store, tracking_uri)
        planned = reading.picked(sweep, location, trial)
        return reading.simulation(sweep, planned, location, device, Path(data_dir) if data_dir else None)


def report(
    file: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    tune: Sequence[str] | None = None,
    store: str | Path | None = None,
    tracking_uri: str | None = None,
    overrides: Sequence[str] = (),
) -> Path:
    """Write a sweep's tables and figures into the folder `out`, as `monna report` does, and return the page's path.

    `file` may be several. `tune` names the axes to choose on validation data: by default those of `search.tune` or
    else `lr`, and none if it is empty.
    """
    from monna_sweeps.reporting.report import write
    from monna_sweeps.store.location import Location

    axes = [tune] if isinstance(tune, str) else tune
    if not (files := file if isinstance(file, Sequence) and not isinstance(file, str) else [file]):
        raise InputError("A report needs a sweep file.")
    with ExitStack() as stack:
        sweeps = (stack.enter_context(_loaded(each, overrides)) for each in files)
        return write(next(sweeps), Location.choose(store, tracking_uri), Path(out), axes, sweeps).page


@contextmanager
def _loaded(file: object, overrides: object) -> Iterator[Sweep]:
    from monna import plugins
    from monna_sweeps import spec

    if plugins.are_being_loaded():
        raise InputError(
            "a file that defines components calls monna_sweeps as it is imported, and would do so on every worker. "
            'Put that call under `if __name__ == "__main__":`.'
        )
    sweep = spec.load(_as_path(file), _as_assignments(overrides))
    try:
        yield sweep
    finally:
        sweep.capture.overlook_changes()


def _as_path(file: object) -> Path:
    if isinstance(file, str) and "\n" in file:
        remedy = 'Save it with `pathlib.Path("sweep.yaml").write_text(text)`, and pass "sweep.yaml".'
        raise InputError(f"`file` is the path of a sweep file, not its text. {remedy}")
    if isinstance(file, str | os.PathLike):
        return Path(file)
    remedy = 'Pass one path, such as "sweep.yaml".'
    if isinstance(file, Mapping):
        remedy = 'Save it with `pathlib.Path("sweep.yaml").write_text(json.dumps(sweep))`, and pass "sweep.yaml".'
    raise InputError(f"`file` is the path of a sweep file, not a {type(file).__name__}. {remedy}")


def _as_assignments(overrides: object) -> list[str]:
    if isinstance(overrides, str):
        return [overrides]
    if isinstance(overrides, Iterable) and not isinstance(overrides, Mapping):
        assignments = list(overrides)
        if all(isinstance(each, str) for each in assignments):
            return assignments
    raise InputError('`overrides` is a list of texts, as for `--set`: ["trial.rounds=600", "grid.seed=[0, 1]"].')
