"""Products of a few long rows."""

import numpy as np

from monna.engine.kernels import kernel, part, regrouped
from monna.engine.kernels.lanes import LANES, load, splat, store

TILE_ROWS, TILE_WIDTH = 6, 2 * LANES


@regrouped
def centred_gram(vectors: np.ndarray, centre: np.ndarray, extras: np.ndarray) -> np.ndarray:
    """Inner products of the rows of [vectors - centre; extras], added up in float64 from block to block."""
    m, d = vectors.shape
    rows = m + len(extras)
    padded = (rows + 2) // 3 * 3
    width = 1024
    block = np.zeros((padded, width + 16), vectors.dtype)  # the margin keeps rows in different cache sets
    zero = block[0, 0]
    gram = np.zeros((padded, padded))
    for start in range(0, d, width):
        size = min(width, d - start)
        origin = centre[start : start + size]
        for i in range(m):
            row, target = vectors[i, start : start + size], block[i]
            for c in range(size):
                target[c] = row[c] - origin[c]
        for i in range(m, rows):
            row, target = extras[i - m, start : start + size], block[i]
            for c in range(size):
                target[c] = row[c]
        # Three rows against three: nine sums and their operands just fit the vector registers.
        for i in range(0, padded, 3):
            a0, a1, a2 = block[i], block[i + 1], block[i + 2]
            for j in range(0, i + 1, 3):
                b0, b1, b2 = block[j], block[j + 1], block[j + 2]
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = zero
                for c in range(size):
                    s00 += a0[c] * b0[c]
                    s01 += a0[c] * b1[c]
                    s02 += a0[c] * b2[c]
                    s10 += a1[c] * b0[c]
                    s11 += a1[c] * b1[c]
                    s12 += a1[c] * b2[c]
                    s20 += a2[c] * b0[c]
                    s21 += a2[c] * b1[c]
                    s22 += a2[c] * b2[c]
                for cell, total in enumerate((s00, s01, s02, s10, s11, s12, s20, s21, s22)):
                    gram[i + cell // 3, j + cell % 3] += total
    for i in range(rows):
        for j in range(i):
            gram[j, i] = gram[i, j]
    return gram[:rows, :rows].copy()


@kernel
def squared_deviations(vectors: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Per coordinate, the sum of the squared differences from `mean`."""
    total = np.zeros_like(mean)
    for start in range(0, len(mean), 2048):
        centre, target = mean[start : start + 2048], total[start : start + 2048]
        for i in range(len(vectors)):
            row = vectors[i, start : start + 2048]
            for c in range(len(row)):
                target[c] += (row[c] - centre[c]) * (row[c] - centre[c])
    return total


@kernel
def gathered_product(
    flat: np.ndarray, rows: np.ndarray, columns: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    """out = left @ right, where left[i, t] is flat[rows[i] + columns[t]] and is never written out.

    The width of `right` and `out` is a multiple of TILE_WIDTH. Twelve sums and their operands fill the registers.
    """
    width, last = right.shape[1], len(rows) - 1
    zero = splat(flat.dtype.type(0))
    for i0 in range(0, len(rows), TILE_ROWS):
        # A short last tile repeats its final row.
        i1, i2, i3, i4, i5 = (
            min(i0 + 1, last),
            min(i0 + 2, last),
            min(i0 + 3, last),
            min(i0 + 4, last),
            min(i0 + 5, last),
        )
        l0, l1, l2 = flat[rows[i0] :], flat[rows[i1] :], flat[rows[i2] :]
        l3, l4, l5 = flat[rows[i3] :], flat[rows[i4] :], flat[rows[i5] :]
        for j in range(0, width, TILE_WIDTH):
            a0 = a1 = a2 = a3 = a4 = a5 = b0 = b1 = b2 = b3 = b4 = b5 = zero
            for t in range(len(columns)):
                a, b, column = load(right, t * width + j), load(right, t * width + j + LANES), np.uint64(columns[t])
                x = splat(l0[column])
                a0, b0 = a0 + x * a, b0 + x * b
                x = splat(l1[column])
                a1, b1 = a1 + x * a, b1 + x * b
                x = splat(l2[column])
                a2, b2 = a2 + x * a, b2 + x * b
                x = splat(l3[column])
                a3, b3 = a3 + x * a, b3 + x * b
                x = splat(l4[column])
                a4, b4 = a4 + x * a, b4 + x * b
                x = splat(l5[column])
                a5, b5 = a5 + x * a, b5 + x * b
            _store_tile_row(out, i0 * width + j, a0, b0)
            _store_tile_row(out, i1 * width + j, a1, b1)
            _store_tile_row(out, i2 * width + j, a2, b2)
            _store_tile_row(out, i3 * width + j, a3, b3)
            _store_tile_row(out, i4 * width + j, a4, b4)
            _store_tile_row(out, i5 * width + j, a5, b5)


@part
def _store_tile_row(out: np.ndarray, offset: int, first: object, second: object) -> None:
    store(out, offset, first)
    store(out, offset + LANES, second)


@kernel
def combine(coefficients: np.ndarray, vectors: np.ndarray, skipped: np.ndarray, out: np.ndarray) -> None:
    """out = coefficients @ vectors, with the `skipped` vectors taken as zero."""
    (r, m), d = coefficients.shape, vectors.shape[1]
    width = (max(16, 1500 // max(r, m)) | 1) * TILE_WIDTH  # odd, which keeps rows in different cache sets
    block, result = np.zeros((m, width), vectors.dtype), np.empty((r, width), vectors.dtype)
    flat, rows, columns = coefficients.ravel(), np.arange(r) * m, np.arange(m)
    for start in range(0, d, width):
        size = min(width, d - start)
        for j in range(m):
            if not skipped[j]:
                copy_run(vectors, j * d + start, block, j * width, size)
        gathered_product(flat, rows, columns, block, result)
        for i in range(r):
            copy_run(result, i * width, out, i * d + start, size)


@part
def copy_run(source: np.ndarray, start: int, target: np.ndarray, at: int, size: int) -> None:
    whole = size - size % LANES
    for c in range(0, whole, LANES):
        store(target, at + c, load(source, start + c))
    for c in range(whole, size):
        target.flat[at + c] = source.flat[start + c]
