"""The plain operations, each replaced by its kernel."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from monna.backends.cpu import dense, products, shared_sorts, sorting
from monna.backends.cpu.blocks import Blocks
from monna.backends.cpu.lanes import LANES, aligned_empty
from monna.backends.plain import Convolutions, DenseStep, PlainOnCpu, nan_last
from monna.backends.step import Step

# With more receivers than this, sorting the pool once beats sorting for each of them.
_FEW_RECEIVERS = 48
_SORTED_COLUMNS = 512


def _ranked_sums(rows: Tensor, received: Tensor, low: int, high: int) -> Tensor:
    values = rows.contiguous().numpy()
    sums = shared_sorts.ranked_sums(values, np.argsort(values), _copies(received, rows.T), low, high)
    return torch.from_numpy(sums)[:, : len(received)].T


class Compiled(PlainOnCpu):
    ranked_sums = staticmethod(_ranked_sums)

    def empty(self, rows: int, like: Tensor) -> Tensor:
        # BLAS rounds alike only at a fixed alignment. Uncompiled, since only NumPy asks the system for huge pages.
        return torch.from_numpy(aligned_empty.py_func((rows, len(like)), like.numpy()))

    def sorted_rows(self, values: Tensor) -> Tensor:
        # NumPy's sort is vectorised, and torch's is not.
        return torch.from_numpy(np.sort(values.numpy()))

    def lowest(self, scores: Tensor, count: int) -> Tensor:
        if scores.dtype != torch.float64 or not scores.numel() or not 0 < count <= scores.shape[-1]:
            return super().lowest(scores, count)
        rows = scores.numpy().reshape(-1, scores.shape[-1])
        limits = np.sort(rows)[:, count - 1].copy()
        return torch.from_numpy(sorting.up_to(np.ascontiguousarray(rows), limits, count)).view(scores.shape)

    def squared_deviations(self, vectors: Tensor, mean: Tensor) -> Tensor:
        return torch.from_numpy(products.squared_deviations(vectors.numpy(), mean.numpy()))

    def centred_gram(self, vectors: Tensor, centre: Tensor, extras: Tensor) -> Tensor:
        return torch.from_numpy(products.centred_gram(vectors.numpy(), centre.numpy(), extras.numpy()))

    def combine(self, factors: Tensor, vectors: Tensor, spoilt: Tensor, out: Tensor) -> None:
        if not out.is_contiguous():
            super().combine(factors, vectors, spoilt, out)
        else:
            products.combine(factors.numpy(), vectors.numpy(), spoilt.numpy(), out.numpy())

    def trimmed_mean(self, vectors: Tensor, received: Tensor, trim: int) -> Tensor:
        r, k = received.shape
        out = vectors.new_empty(r, vectors.shape[1])
        if _shares_a_sort(vectors, received):
            copies = _copies(received, vectors)
            for span, columns in _columns(vectors):
                sums = shared_sorts.ranked_sums(columns, np.argsort(columns), copies, trim, k - trim)
                torch.div(torch.from_numpy(sums)[:, :r].T, k - 2 * trim, out=out[:, span])
        else:
            senders, slots = np.unique(received.numpy(), return_inverse=True)
            sorting.trim_each(vectors.numpy(), senders, slots.reshape(r, k), trim, out.numpy())
        return out

    def trimmed_mean_of_blends(self, factors: Tensor, vectors: Tensor, received: Tensor, trim: int) -> Tensor:
        if _shares_a_sort(factors, received):
            return super().trimmed_mean_of_blends(factors, vectors, received, trim)
        out = vectors.new_empty(len(received), vectors.shape[1])
        sorting.trim_blends(factors.numpy(), vectors.numpy(), received.contiguous().numpy(), trim, out.numpy())
        return out

    def mean_near_median(self, vectors: Tensor, received: Tensor, keep: int) -> Tensor:
        out, held = vectors.new_empty(len(received), vectors.shape[1]), received.contiguous().numpy()
        if _shares_a_sort(vectors, received) and received.shape[1] > _FEW_RECEIVERS:
            copies = _copies(received, vectors).T.astype(np.uint32, order="C")
            for span, columns in _columns(vectors):
                means = shared_sorts.near_median(columns, np.argsort(columns), copies, held, keep)
                out[:, span] = torch.from_numpy(means).T
        else:
            sorting.near_median(vectors.numpy(), held, keep, out.numpy())
        return out

    def dense_step(self, widths: Sequence[int]) -> DenseStep:
        return partial(_dense_step, np.array(widths))

    def convolutions(self, layers: Sequence[nn.Module]) -> Convolutions | None:
        blocks = Blocks(layers)
        return blocks if blocks.depth else None


def _shares_a_sort(vectors: Tensor, received: Tensor) -> bool:
    return len(received) > _FEW_RECEIVERS and len(vectors) <= 2 * received.shape[1]


def _copies(received: Tensor, vectors: Tensor) -> np.ndarray:
    """(m, r): how often each receiver holds each vector. Receivers are padded to whole vector registers."""
    copies = vectors.new_zeros(len(vectors), -(-len(received) // LANES) * LANES)
    return copies.scatter_add_(0, received.T, vectors.new_ones(received.T.shape)).numpy()


def _columns(vectors: Tensor) -> Iterator[tuple[slice, np.ndarray]]:
    for start in range(0, vectors.shape[1], _SORTED_COLUMNS):
        span = slice(start, start + _SORTED_COLUMNS)
        yield span, nan_last(vectors[:, span].T).contiguous().numpy()


def _dense_step(widths: np.ndarray, models: Tensor, x: Tensor, y: Tensor, sizes: np.ndarray, step: Step) -> Tensor:
    rows = (models if models.stride(0) else models[:1]).numpy()
    unwanted = np.empty((0, 0), np.float32)
    gradients, momenta = (unwanted if out is None else out.numpy() for out in (step.gradients, step.momentum))
    batch, rates = (x.numpy(), y.numpy(), sizes), (np.float32(1 - step.beta), np.float32(step.lr))
    return torch.from_numpy(dense.train(rows, widths, *batch, step.decay.numpy(), gradients, momenta, unwanted, *rates))
