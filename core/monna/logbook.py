"""Numbers that components log of their own accord."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_NAME = re.compile(r"(?!final_)[A-Za-z][A-Za-z0-9_]{0,99}")


class Logbook:
    """One round's values. They stay on their device until they are asked for."""

    def __init__(self) -> None:
        self.values: dict[str, list[Tensor]] = defaultdict(list)

    def means(self) -> dict[str, float]:
        return {name: sum(map(float, values)) / len(values) for name, values in self.values.items()}


_open: ContextVar[Logbook | None] = ContextVar("logbook", default=None)


def log(name: str, value: float | Tensor) -> None:
    """Add a curve to the trial, from any component.

    A point is the mean of a round's values, such as those of all receivers. Calls made while an attack tries out the
    defence do not count.

    Args:
        name: Letters, digits and `_`. It must not start with `final_`, nor be another metric's name.
        value: A number, or a tensor, whose mean is taken.
    """
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} cannot name a curve: use letters, digits and _, and do not start with final_.")
    if (logbook := _open.get()) is not None:
        number = value.detach().double() if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
        logbook.values[name].append(number.mean())


@contextmanager
def writing_to(logbook: Logbook | None) -> Iterator[None]:
    token = _open.set(logbook)
    try:
        yield
    finally:
        _open.reset(token)
