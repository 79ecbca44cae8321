"""Users' tables: the options, and the checks that read nothing."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from monna import Data, SettingError, dataset
from monna.components.datasets.csv_layout import Roles, tidy

MOST_BYTES = 2 * 10**9
# A header such as 2024 is a number to YAML, and one name is a list of one.
Name = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(lambda names: [names] if isinstance(names, str | int) else names)]


def _check(*, path: Path, test_path: Path | None, **_: Any) -> None:
    for key, file in (("path", path), ("test_path", test_path)):
        if file and not file.is_file():
            raise SettingError(f"dataset.{key}", f"{file} is not a file.")
        if file and (size := file.stat().st_size) > MOST_BYTES:
            raise SettingError(f"dataset.{key}", f"{file} has {size:,} bytes, and the limit is {MOST_BYTES:,}.")


@dataset(reads=("has_classes",), check=_check, either=("test_path", "test_share"))
def csv(
    has_classes: bool,
    *,
    path: Path,
    label: Name,
    client: Name | None = None,
    test_path: Path | None = None,
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2,
    features: Names | None = None,
    categorical: Names = (),
    encoding: str = "utf-8-sig",
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    missing: Literal["drop", "mean", "zero"] | None = None,
) -> Data:
    """A table. `features` are by default all columns but `label` and `client`, sorted by name.

    With `header: false`, a column's name is its number, counted from 1. `missing` drops the rows that lack a value, or
    fills it in. Numbers are standardised, and text gets an input for each category. Without `test_path`, a fixed
    `test_share` of the rows is the test set.
    """
    from monna.components.datasets import csv_frame, tabular  # with pandas, which takes long to import

    roles = Roles(
        tidy(label), client and tidy(client), features and tuple(map(tidy, features)), {*map(tidy, categorical)}
    )
    read = partial(csv_frame.read, encoding=encoding, header=header, decimal=decimal, missing=missing)
    frames = [read(path, roles)]
    features = tabular.features_of(frames[0], roles, has_header=header is not False)
    if test_path:
        frames.append(read(test_path, replace(roles, features=features)))
        train_width, test_width = (frame.columns[-1] for frame in frames)
        if header is False and train_width != test_width:
            problem = f"{test_path} has {test_width} columns and {path} has {train_width}."
            raise SettingError("dataset.test_path", f"{problem} Without a header, both need the same.")
    return tabular.as_data(frames, roles, features, test_share=test_share, missing=missing, has_classes=has_classes)
