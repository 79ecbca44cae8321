"""Resumable sweeps of the `monna` simulator, on Ray Tune and MLflow."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from monna_sweeps import released
from monna_sweeps.errors import InputError, ServiceError

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["InputError", "ServiceError", "report", "run"]

released.install()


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
    from monna_sweeps.launch import launcher
    from monna_sweeps.store.location import Location
    from monna_sweeps.store.outcomes import flat_rows

    sweep = spec.load(Path(file), overrides)
    folder = Path(data_dir) if data_dir else None
    outcomes = launcher.complete(sweep, Location.choose(store, tracking_uri), folder, address)
    return pd.DataFrame(flat_rows(outcomes))


def report(
    file: str | Path,
    out: str | Path,
    *,
    tune: Sequence[str] | None = None,
    store: str | Path | None = None,
    tracking_uri: str | None = None,
    overrides: Sequence[str] = (),
) -> Path:
    """Write a sweep's tables and figures into the folder `out`, as `monna report` does, and return the page's path.

    `tune` names the axes to choose on validation data: by default `lr`, and none if it is empty.
    """
    from monna_sweeps import spec
    from monna_sweeps.reporting.report import write
    from monna_sweeps.store.location import Location

    axes = [tune] if isinstance(tune, str) else tune
    return write(spec.load(Path(file), overrides), Location.choose(store, tracking_uri), Path(out), axes).page
