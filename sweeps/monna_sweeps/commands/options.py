"""The arguments and options that the commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from monna_sweeps.store.location import DEFAULT_FOLDER

File = Annotated[Path, typer.Argument(metavar="FILE", help="The sweep file.")]
AnyFile = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A sweep file.")]
Store = Annotated[
    str | None, typer.Option(metavar="DIR", help=f"The folder that holds the runs.  [default: {DEFAULT_FOLDER}]")
]
TrackingUri = Annotated[
    str | None,
    typer.Option(
        metavar="URI",
        help="An MLflow server, in place of a folder. --store wins over the variable.  [env: MLFLOW_TRACKING_URI]",
    ),
]
DataDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="The folder for downloaded data sets.  [env: MONNA_DATA; default: ~/.cache/monna]"
    ),
]
Address = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="A Ray cluster to join, or auto.  [env: RAY_ADDRESS]")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the file, as in trial.rounds=600. Repeatable."),
]


class Summary(StrEnum):
    text = "text"
    json = "json"


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
