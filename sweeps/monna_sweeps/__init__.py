"""Resumable sweeps of the `monna` simulator, on Ray Tune and MLflow."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from monna_sweeps import released
from monna_sweeps.errors import InputError, ServiceError

if TYPE_CHECKING:
    import pandas as pd

    import monna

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

    from monna_sweeps import spec
    from monna_sweeps.everyday import reading
    from monna_sweeps.launch import launcher
    from monna_sweeps.store.location import Location

    sweep = spec.load(Path(file), overrides)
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

    from monna_sweeps import spec
    from monna_sweeps.everyday import reading
    from monna_sweeps.search.standing import read_standing
    from monna_sweeps.store.location import Location

    standing = read_standing(spec.load(Path(file), overrides), Location.choose(store, tracking_uri))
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
    from monna_sweeps import spec
    from monna_sweeps.everyday import reading
    from monna_sweeps.store.location import Location

    sweep, location = spec.load(Path(file), overrides), Location.choose(store, tracking_uri)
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
    from monna_sweeps import spec
    from monna_sweeps.reporting.report import write
    from monna_sweeps.store.location import Location

    axes = [tune] if isinstance(tune, str) else tune
    if not (files := file if isinstance(file, Sequence) and not isinstance(file, str) else [file]):
        raise InputError("A report needs a sweep file.")
    sweeps = (spec.load(Path(each), overrides) for each in files)
    return write(next(sweeps), Location.choose(store, tracking_uri), Path(out), axes, sweeps).page


released.install()
