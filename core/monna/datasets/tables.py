"""Users' tables: the options, and the checks that read nothing."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from monna import Data, SettingError, dataset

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
) -> Data:
    """A table with a header. `features` are by default all columns but `label` and `client`, sorted by name.

    Numbers are standardised, and text gets an input for each category. Without `test_path`, a fixed `test_share` of
    the rows is the test set.
    """
    from monna.datasets import sheets, tabular  # with pandas, which takes long to import

    label, client = sheets.tidy(label), client and sheets.tidy(client)
    roles = sheets.Roles(
        label, client, features and tuple(map(sheets.tidy, features)), set(map(sheets.tidy, categorical))
    )
    read = [sheets.read(path, roles, encoding, decimal)]
    if test_path:
        as_in_training = replace(roles, features=tuple(tabular.features_of(read[0], roles)))
        read.append(sheets.read(test_path, as_in_training, encoding, decimal))
    return tabular.as_data(read, roles, test_share, has_classes)
