"""Products of a few long rows."""

import numpy as np

from monna.backends.cpu.compiling import kernel, part, regrouped
from monna.backends.cpu.lanes import LANES, aligned_zeros, load, splat, store

TILE_ROWS = 6


@regrouped
def centred_gram(vectors: np.ndarray, centre: np.ndarray, extras: np.ndarray) -> np.ndarray:
    """Inner products of the rows of [vectors - centre; extras], added up in float64 from block to block."""
    m, d = vectors.shape
    rows = m + len(extras)
    padded = (rows + 2) // 3 * 3
    width = 1024
    block = aligned_zeros((padded, width + 16), vectors)  # the margin keeps rows in different cache sets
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

    The width of `right` and `out` is a multiple of LANES. Six sums and their operands fill AVX2's registers.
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
        for j in range(0, width, LANES):
            s0 = s1 = s2 = s3 = s4 = s5 = zero
            for t in range(len(columns)):
                run, column = load(right, t * width + j), np.uint64(columns[t])
                s0 += splat(l0[column]) * run
                s1 += splat(l1[column]) * run
                s2 += splat(l2[column]) * run
                s3 += splat(l3[column]) * run
                s4 += splat(l4[column]) * run
                s5 += splat(l5[column]) * run
            store(out, i0 * width + j, s0)
            store(out, i1 * width + j, s1)
            store(out, i2 * width + j, s2)
            store(out, i3 * width + j, s3)
            store(out, i4 * width + j, s4)
            store(out, i5 * width + j, s5)


@kernel
def combine(coefficients: np.ndarray, vectors: np.ndarray, skipped: np.ndarray, out: np.ndarray) -> None:
    """out = coefficients @ vectors, with the `skipped` vectors taken as zero."""
    (r, m), d = coefficients.shape, vectors.shape[1]
    width = (max(16, 1500 // max(r, m)) | 1) * LANES  # odd, which keeps rows in different cache sets
    block, result = aligned_zeros((m, width), vectors), aligned_zeros((r, width), vectors)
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
