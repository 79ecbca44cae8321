"""Scaling inputs by the mean and deviation of the training set."""

import numpy as np
import torch

from monna import Data


def standardised(train_x: np.ndarray, train_y: np.ndarray, test_x: np.ndarray, test_y: np.ndarray) -> Data:
    """Images are standardised channel by channel, and tables column by column."""
    if train_x.shape[1:] != test_x.shape[1:]:
        raise ValueError(f"the training inputs have shape {train_x.shape[1:]} and the test inputs {test_x.shape[1:]}")
    train, test = _channels_first(train_x), _channels_first(test_x)
    axes = (0, *range(2, train.ndim))
    deviation, mean = torch.std_mean(train, axes, correction=0, keepdim=True)
    deviation.masked_fill_(deviation == 0, 1)
    train, test = (inputs.sub_(mean).div_(deviation) for inputs in (train, test))
    return Data(train, torch.from_numpy(train_y.astype(float)), test, torch.from_numpy(test_y.astype(float)))


def _channels_first(inputs: np.ndarray) -> torch.Tensor:
    if inputs.ndim in (1, 3):
        inputs = inputs[:, None]
    elif inputs.ndim == 4 and inputs.shape[3] in (1, 3) and inputs.shape[1] not in (1, 3):
        inputs = inputs.transpose(0, 3, 1, 2)
    return torch.from_numpy(inputs.astype(np.float32, order="C"))
