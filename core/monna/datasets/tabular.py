"""From a table's columns to inputs, labels and clients."""

from collections.abc import Sequence

import numpy as np
import torch

from monna import Data, SettingError
from monna.datasets import rows as odd_rows
from monna.datasets.columns import (
    MOST_CATEGORIES,
    Column,
    categories,
    check_coded_alike,
    check_missing,
    check_spellings,
    parsed,
)
from monna.datasets.sheets import MOST_NUMBERS, Roles, Sheet
from monna.datasets.standardising import swamping, swamping_note

_SHOWN, _BLOCK_ELEMENTS = 12, 1 << 17


def as_data(read: Sequence[Sheet], roles: Roles, test_share: float, has_classes: bool) -> Data:
    """`read` is the training file's sheet, and perhaps the test file's."""
    names, rows = features_of(read[0], roles), len(read[0].cells)
    for sheet in read:
        odd_rows.check(sheet, roles.label)
    for name in sorted(roles.categorical):
        read[0].column(name)
    clients = _clients(read[0], roles.client, roles.client in roles.categorical) if roles.client else None
    is_test = np.arange(rows + len(read[1].cells)) >= rows if read[1:] else _held_out(rows, test_share, clients)
    y, classes = _labels(parsed(read, roles.label, roles.label in roles.categorical), roles.label, has_classes)
    if classes and roles.label not in roles.categorical:
        check_coded_alike(read, roles.label, Column(y, classes))
    columns, notes = _standardised(read, names, roles.texts, np.flatnonzero(~is_test))
    train_x, test_x = _inputs(columns, is_test)
    if classes != [str(number) for number in range(len(classes))]:
        listed = ", ".join(f"{number} is {each!r}" for number, each in enumerate(classes[:_SHOWN]))
        notes.append(f"Of the {len(classes)} classes of {roles.label!r}, {listed}.")
    if roles.features is None:
        shown = [
            name + f" ({each.width} categories)" * bool(each.categories)
            for name, each in zip(names, columns, strict=True)
        ]
        listed = ", ".join(shown[:_SHOWN]) + ", ..." * (len(names) > _SHOWN)
        notes.append(f"The {len(names)} features of {read[0].path.name} are {listed}.")
    train_y, test_y = torch.from_numpy(y[~is_test]), torch.from_numpy(y[is_test])
    return Data(train_x, train_y, test_x, test_y, clients.values[~is_test[:rows]] if clients else None, tuple(notes))


def _clients(sheet: Sheet, name: str, is_categorical: bool) -> Column:
    clients = categories([sheet.column(name)], is_sorted=False)
    if "" in clients.categories:
        rows = sheet.cells.index[clients.values == clients.categories.index("")]
        sheet.refuse(rows[0], name, "the value is missing.")
    if not is_categorical:
        check_missing([sheet], name, clients)
        check_spellings([sheet], name, clients)
    return clients


def features_of(sheet: Sheet, roles: Roles) -> list[str]:
    label, client, given = roles.label, roles.client, roles.features
    names = sorted(sorted(set(sheet.cells) - {label, client}), key=str.casefold) if given is None else list(given)
    if label in (*names, client):
        raise SettingError("dataset.label", f"{label!r} cannot also be a feature or the client.")
    if not names or len(set(names)) < len(names):
        raise SettingError("dataset.features", "there must be at least one, and each only once.")
    if given is None and (odd := [name for name in names if name.startswith(("(column ", "Unnamed: "))]):
        problem = f"{odd[0]} of {sheet.path} has no name, as a saved index has. Remove it, or list the `features`."
        raise SettingError("dataset.features", problem)
    return names


def _held_out(rows: int, share: float, clients: Column | None) -> np.ndarray:
    """The same rows for every seed. Each client keeps one for training."""
    order = np.random.default_rng(0).permutation(rows)
    if clients:
        order = np.delete(order, np.unique(clients.values[order], return_index=True)[1])
    if not 0 < (count := max(1, round(share * rows))) <= min(len(order), rows - 1):
        raise SettingError("dataset.test_share", f"{rows} rows are too few to hold {count} out. Give a `test_path`.")
    return np.bincount(order[:count], minlength=rows).astype(bool)


def _labels(column: Column, name: str, has_classes: bool) -> tuple[np.ndarray, list[str]]:
    """Classes are numbered in the order of their values."""
    if not has_classes:
        if column.categories:
            problem = f"column {name!r} holds text, such as {column.categories[0]!r}, and regression needs numbers."
            raise SettingError("dataset.label", problem)
        return column.values, []
    values, y = np.unique(column.values, return_inverse=True)
    if len(values) > min(MOST_CATEGORIES, max(20, len(y) // 2)) or (values % 1).any():
        problem = f"column {name!r} has {len(values):,} different values, such as {values[-1]:g}, which are no classes."
        raise SettingError("dataset.label", f"{problem} Set `task: regression`, or list it under `categorical`.")
    if len(values) < 2:
        raise SettingError("dataset.label", f"column {name!r} has the same value in every row.")
    return y, list(column.categories) or [f"{value:.0f}" for value in values]


def _standardised(
    read: Sequence[Sheet], names: list[str], texts: set[str], train_rows: np.ndarray
) -> tuple[list[Column], list[str]]:
    """And notes on them."""
    columns, notes = [], []
    for name in names:
        column = parsed(read, name, name in texts)
        if not column.categories:
            # In float64, since float32 would lose the differences between large numbers such as timestamps.
            train = column.values[train_rows]
            deviation = train.std() if train.min() < train.max() else 1
            if (at := swamping(train, deviation)) is not None:
                where = f"{read[0].path.name}, row {read[0].cells.index[train_rows[at]]}, column {name!r}"
                notes.append(swamping_note(where, train[at]))
            column = Column(((column.values - train.mean()) / deviation).astype(np.float32))
        columns.append(column)
    return columns, notes


def _inputs(columns: list[Column], is_test: np.ndarray) -> list[torch.Tensor]:
    """For training and for testing."""
    starts = np.cumsum([0, *(column.width for column in columns)])
    if starts[-1] * len(is_test) > MOST_NUMBERS:
        problem = f"{len(is_test):,} rows of {starts[-1]:,} inputs are over the limit of {MOST_NUMBERS:,} numbers."
        raise SettingError("dataset.features", problem)
    return [_matrix(columns, starts, rows) for rows in map(np.flatnonzero, (~is_test, is_test))]


def _matrix(columns: list[Column], starts: np.ndarray, rows: np.ndarray) -> torch.Tensor:
    x, height = np.zeros((len(rows), starts[-1]), np.float32), max(1024, _BLOCK_ELEMENTS // starts[-1])
    # A block of rows stays in the cache while its columns are written.
    for first in range(0, len(rows), height):
        block, these = x[first : first + height], rows[first : first + height]
        for start, column in zip(starts, columns, strict=False):
            if column.categories:
                block[np.arange(len(these)), start + column.values[these]] = 1
            else:
                block[:, start] = column.values[these]
    return torch.from_numpy(x)
