"""Scaling inputs by the mean and deviation of the training set."""

import numpy as np
import torch

from monna import Data

_SAMPLE, _FEWEST, _MOST_NOTES = 2000, 20, 3


def standardised(train_x: np.ndarray, train_y: np.ndarray, test_x: np.ndarray, test_y: np.ndarray) -> Data:
    """Images are standardised channel by channel, and tables column by column."""
    if train_x.shape[1:] != test_x.shape[1:]:
        raise ValueError(f"the training inputs have shape {train_x.shape[1:]} and the test inputs {test_x.shape[1:]}")
    train, test = _channels_first(train_x), _channels_first(test_x)
    axes = (0, *range(2, train.ndim))
    deviation, mean = torch.std_mean(train, axes, correction=0, keepdim=True)
    notes = [
        swamping_note(f"Row {at}, column {place} of the training inputs", float(column[at]))
        for place, column in enumerate(train.numpy().T if train.ndim == 2 else [])
        if (at := swamping(column, float(deviation[0, place]))) is not None
    ]
    deviation.masked_fill_(deviation == 0, 1)
    train, test = (inputs.sub_(mean).div_(deviation) for inputs in (train, test))
    train_labels, test_labels = (torch.from_numpy(y.astype(float)) for y in (train_y, test_y))
    return Data(train, train_labels, test, test_labels, notes=tuple(notes[:_MOST_NOTES]))


def swamping(column: np.ndarray, deviation: float) -> int | None:
    """The index of a value so far out that the column's `deviation` dwarfs the range of the rest, if there is one."""
    low, high = np.quantile(column[:: 1 + len(column) // _SAMPLE], [0.05, 0.95])
    return int(np.abs(column - low).argmax()) if len(column) >= _FEWEST and 0 < 2 * (high - low) < deviation else None


def swamping_note(where: str, value: float) -> str:
    return (
        f"{where}: {value:g} lies so far out that standardising shrinks the column's other values to nearly nothing, "
        "at every node. Mend it, if it stands for a missing value."
    )


def _channels_first(inputs: np.ndarray) -> torch.Tensor:
    if inputs.ndim in (1, 3):
        inputs = inputs[:, None]
    elif inputs.ndim == 4 and inputs.shape[3] in (1, 3) and inputs.shape[1] not in (1, 3):
        inputs = inputs.transpose(0, 3, 1, 2)
    return torch.from_numpy(inputs.astype(np.float32, order="C"))
