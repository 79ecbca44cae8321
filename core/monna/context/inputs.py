"""What a component may know of the training inputs as a whole."""

from functools import cached_property

from torch import Tensor


class Inputs:
    """There are `count` of them, each of this `shape`."""

    def __init__(self, x: Tensor) -> None:
        self._x, self.count, self.shape = x, len(x), tuple(x.shape[1:])

    @cached_property
    def brightest(self) -> Tensor:
        """The largest value of each channel or feature, in a shape that broadcasts to an input's."""
        has_one_channel = len(self.shape) == 2
        return self._x.amax((0, 1, 2) if has_one_channel else (0, *range(2, self._x.ndim)), keepdim=True)[0]
