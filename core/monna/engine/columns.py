"""Statistics taken coordinate by coordinate. NaN counts as infinitely large.

`vectors` is (m, d), and row i of `received` (r, k) lists the vectors that receiver i holds.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from monna.engine.kernels import products, sorting
from monna.engine.kernels.lanes import LANES

# With more receivers than this, sorting the pool once beats sorting for each of them.
_FEW_RECEIVERS = 48
BLOCK_ELEMENTS = 1 << 24


def has_kernels(tensor: Tensor) -> bool:
    """Whether the compiled loops serve this tensor. Elsewhere the same steps run as plain torch operations."""
    return tensor.is_cpu


def sorted_rows(values: Tensor) -> Tensor:
    """Sorted along the last dimension. NumPy's sort is vectorised, and torch's on the CPU is not."""
    return torch.from_numpy(np.sort(values.numpy())) if has_kernels(values) else values.sort().values


def largest(values: Tensor, count: int) -> Tensor:
    """The indices of each row's `count` entries of largest magnitude, in no order."""
    if has_kernels(values):  # several times faster than torch's topk there
        return torch.from_numpy(np.argpartition(values.abs().numpy(), -count)[:, -count:])
    return values.abs().topk(count, sorted=False).indices


def deviation(vectors: Tensor, mean: Tensor) -> Tensor:
    """The sample standard deviation; zero for a single vector."""
    if has_kernels(vectors):
        total = torch.from_numpy(products.squared_deviations(vectors.numpy(), mean.numpy()))
    else:
        total = (vectors - mean).square_().sum(0)
    return total.div_(max(len(vectors) - 1, 1)).sqrt_()


def trimmed_mean(vectors: Tensor, received: Tensor, trim: int) -> Tensor:
    """The mean without the `trim` largest and the `trim` smallest values."""
    r, k = received.shape
    out = vectors.new_empty(r, vectors.shape[1])
    if not has_kernels(vectors):
        for span, values in _blocks(vectors, received):
            out[:, span] = values.sort(1).values[:, trim : k - trim].mean(1)
    elif r <= _FEW_RECEIVERS or len(vectors) > 2 * k:
        senders, slots = np.unique(received.numpy(), return_inverse=True)
        sorting.trim_each(vectors.numpy(), senders, slots.reshape(r, k), trim, out.numpy())
    else:
        # Padded to whole vector registers.
        copies = vectors.new_zeros(len(vectors), -(-r // LANES) * LANES)
        copies.scatter_add_(0, received.T, vectors.new_ones(k, r))
        for start in range(0, vectors.shape[1], 512):
            columns = _nan_last(vectors[:, start : start + 512].T).contiguous().numpy()
            sums = sorting.trim_shared(columns, np.argsort(columns), copies.numpy(), trim, k)
            torch.div(torch.from_numpy(sums)[:, :r].T, k - 2 * trim, out=out[:, start : start + 512])
    return out


def median(vectors: Tensor, received: Tensor) -> Tensor:
    """The middle value, or the midpoint of the middle two."""
    return trimmed_mean(vectors, received, (received.shape[1] - 1) // 2)


def mean_near_median(vectors: Tensor, received: Tensor, keep: int) -> Tensor:
    """The mean of the `keep` values nearest the median."""
    r, k = received.shape
    out = vectors.new_empty(r, vectors.shape[1])
    if has_kernels(vectors):
        sorting.near_median(vectors.numpy(), received.contiguous().numpy(), keep, out.numpy())
        return out
    for span, values in _blocks(vectors, received):
        ranked = values.sort(1).values
        gaps = ((values - ranked[:, (k - 1) // 2, None]) + (values - ranked[:, k // 2, None])).abs()
        out[:, span] = values.gather(1, _nan_last(gaps).argsort(dim=1, stable=True)[:, :keep]).mean(1)
    return out


def _blocks(vectors: Tensor, received: Tensor) -> Iterator[tuple[slice, Tensor]]:
    width = max(1, BLOCK_ELEMENTS // received.numel())
    for start in range(0, vectors.shape[1], width):
        span = slice(start, start + width)
        yield span, _nan_last(vectors[:, span])[received]


def _nan_last(values: Tensor) -> Tensor:
    return values.nan_to_num(torch.inf, torch.inf, -torch.inf)
