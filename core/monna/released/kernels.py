"""Kernels as release 0.1 called them. They are apart from the other calls, since they import Numba."""

import numpy as np

from monna.backends.cpu import dense
from monna.backends.cpu.shared_sorts import ranked_sums


def trim_shared(columns: np.ndarray, order: np.ndarray, copies: np.ndarray, trim: int, k: int) -> np.ndarray:
    return ranked_sums(columns, order, copies, trim, k - trim)


def train(
    models: np.ndarray,
    widths: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    sizes: np.ndarray,
    decay: np.ndarray,
    gradients: np.ndarray,
    momenta: np.ndarray,
    fresh: np.float32,
    lr: np.float32,
) -> np.ndarray:
    return dense.train(models, widths, x, y, sizes, decay, gradients, momenta, np.empty((0, 0), np.float32), fresh, lr)
