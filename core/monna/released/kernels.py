"""Kernels as release 0.1 called them. They are apart from the other calls, since they import Numba."""

import numpy as np

from monna.backends.cpu.shared_sorts import ranked_sums


def trim_shared(columns: np.ndarray, order: np.ndarray, copies: np.ndarray, trim: int, k: int) -> np.ndarray:
    return ranked_sums(columns, order, copies, trim, k - trim)
