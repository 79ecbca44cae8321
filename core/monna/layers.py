"""Where a model's named tensors lie in its flat vector."""

import math
from collections.abc import Iterator, Mapping
from itertools import accumulate

from torch import Tensor


class Layers(Mapping[str, slice]):
    """Each tensor's name, as torch gives it, to its span of the coordinates."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = dict(shapes)
        self.sizes = [math.prod(shape) for shape in shapes.values()]
        self.size = sum(self.sizes)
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
        """The name of the last tensor that is a matrix or has more dimensions; if none is, of the last."""
        return next((name for name in reversed(self.shapes) if len(self.shapes[name]) > 1), list(self.shapes)[-1])

    def views(self, rows: Tensor) -> list[Tensor]:
        """Each tensor's part of `rows` (..., d), in its own shape."""
        lead = rows.shape[:-1]
        return [rows[..., span].view(lead + self.shapes[name]) for name, span in self._spans.items()]
