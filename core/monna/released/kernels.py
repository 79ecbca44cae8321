"""Kernels as release 0.1 called them. They are apart from the other calls, since they import Numba."""

import numpy as np

from monna.backends.cpu import dense, pooling, products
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


def gathered_product(
    flat: np.ndarray, rows: np.ndarray, columns: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    products.gathered_product(np.ascontiguousarray(flat)[None], rows, columns, right[None], out[None])


def pool(images: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A window has a winner even where ReLU lets nothing through."""
    pooled, _ = pooling.pool(images, scale, shift)
    _, winners = pooling.pool(images, scale, np.full_like(shift, np.inf))
    return pooled, winners % 4


def sparse_backward(
    errors: np.ndarray, winners: np.ndarray, padded: np.ndarray, weights: np.ndarray, below: np.ndarray | None
) -> np.ndarray:
    """`errors` may have more channels than there are outputs."""
    own = np.ascontiguousarray(errors[..., : len(weights)])
    return pooling.sparse_backward(own, winners, padded, weights, below)[0]
