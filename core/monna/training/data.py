"""A data set in memory."""

import warnings
from dataclasses import dataclass, fields
from functools import cached_property

import torch
from torch import Tensor

from monna.config.specs import DataFacts


@dataclass(frozen=True, eq=False)
class Data:
    """Inputs as the model takes them, and labels from 0 to classes - 1. NumPy arrays are shared, not copied."""

    train_x: Tensor
    train_y: Tensor
    test_x: Tensor
    test_y: Tensor

    def __post_init__(self) -> None:
        with warnings.catch_warnings():
            # Arrays in Ray's object store are read-only, and nothing here writes to them.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            for field in fields(self):
                object.__setattr__(self, field.name, torch.as_tensor(getattr(self, field.name)))

    @cached_property
    def facts(self) -> DataFacts:
        classes = int(max(self.train_y.max(), self.test_y.max())) + 1
        return DataFacts(
            tuple(self.train_x.shape[1:]), classes, len(self.train_y), len(self.test_y), self.train_x.dtype
        )
