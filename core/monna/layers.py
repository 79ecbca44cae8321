"""Where a model's named tensors lie in its flat vector."""

import math
from collections.abc import Iterator, Mapping
from itertools import accumulate

from torch import Tensor


class Layers(Mapping[str, slice]):
    """Maps each trained tensor's name, such as `1.weight`, to its slice of a model's d coordinates.

    The names and their order are torch's. For example, `updates[:, layers[layers.last_weight]]` is each update's part
    for the last layer's weight.
    """

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = dict(shapes)
        """Each tensor's shape, by its name."""
        self.sizes = [math.prod(shape) for shape in shapes.values()]
        """How many numbers each tensor has, in order."""
        self.size = sum(self.sizes)
        """How many they have together, which is d."""
        ends = accumulate(self.sizes)
        self._spans = {name: slice(end - size, end) for name, size, end in zip(shapes, self.sizes, ends, strict=True)}

    def __getitem__(self, name: str) -> slice:
        return self._spans[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)

    @property
    def last_weight(self) -> str:
        """The name of the last tensor that has two or more dimensions, or of the last one if none has."""
        return next((name for name in reversed(self.shapes) if len(self.shapes[name]) > 1), list(self.shapes)[-1])

    def views(self, rows: Tensor) -> list[Tensor]:
        """Each tensor's part of `rows` (..., d), as a view in that tensor's shape."""
        lead = rows.shape[:-1]
        return [rows[..., span].view(lead + self.shapes[name]) for name, span in self._spans.items()]
