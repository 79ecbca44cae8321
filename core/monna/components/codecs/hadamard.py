"""The orthonormal Walsh-Hadamard transform, which is its own inverse."""

from functools import cache

import numpy as np
from torch import Tensor

from monna.ops import on_device

_RADIX = 32


def padded_size(size: int) -> int:
    return 1 << (size - 1).bit_length()


def hadamard(rows: Tensor) -> Tensor:
    """Transforms rows whose length is a power of two, as a Kronecker product of small transforms."""
    count, size = rows.shape
    left = size
    while left > 1:
        radix = min(_RADIX, left)
        # Each pass transforms the last digit of the index and moves it to the front.
        rows = on_device(_matrix(radix), rows) @ rows.reshape(count, -1, radix).mT
        left //= radix
    return rows.reshape(count, size)


@cache
def _matrix(size: int) -> np.ndarray:
    index = np.arange(size)
    return ((-1.0) ** np.bitwise_count(index[:, None] & index) / np.sqrt(size)).astype(np.float32)
