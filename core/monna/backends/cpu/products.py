"""Products of a few long rows."""

from typing import Any

import numpy as np

from monna.backends.cpu.compiling import kernel, part, regrouped
from monna.backends.cpu.lanes import LANES, aligned_zeros, load, prefetch, splat, store

TILE_ROWS = 6
_PANEL = 4 * LANES


@regrouped
def centred_gram(vectors: np.ndarray, centre: np.ndarray, extras: np.ndarray) -> np.ndarray:
    """Inner products of the rows of [vectors - centre; extras], added up in float64 from block to block."""
    m, d = vectors.shape
    rows = m + len(extras)
    padded = (rows + 2) // 3 * 3
    width = 512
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
        fetched = 0
        # Three rows against three: nine sums and their operands just fit the vector registers.
        for i in range(0, padded, 3):
            a0, a1, a2 = block[i], block[i + 1], block[i + 2]
            for j in range(0, i + 1, 3):
                if fetched < m:  # a row of the next block with each tile
                    for c in range(0, width, LANES):
                        prefetch(vectors, fetched * d + start + width + c)
                    fetched += 1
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


@part
def tile_of_product(
    flat: np.ndarray, rows: np.ndarray, columns: np.ndarray, right: np.ndarray, i: int, j: int
) -> tuple[Any, ...]:
    """TILE_ROWS rows from i, and LANES columns from j, of a `gathered_product`. A short tile repeats its last row.

    Six sums and their operands fill AVX2's registers.
    """
    last, stride = len(rows) - 1, right.strides[0] // right.itemsize
    l0, l1, l2 = flat[rows[i] :], flat[rows[min(i + 1, last)] :], flat[rows[min(i + 2, last)] :]
    l3, l4, l5 = flat[rows[min(i + 3, last)] :], flat[rows[min(i + 4, last)] :], flat[rows[min(i + 5, last)] :]
    s0 = s1 = s2 = s3 = s4 = s5 = splat(flat.dtype.type(0))
    for t in range(len(columns)):
        run, column = load(right, t * stride + j), np.uint64(columns[t])
        s0 += splat(l0[column]) * run
        s1 += splat(l1[column]) * run
        s2 += splat(l2[column]) * run
        s3 += splat(l3[column]) * run
        s4 += splat(l4[column]) * run
        s5 += splat(l5[column]) * run
    return s0, s1, s2, s3, s4, s5


@part
def product_into(
    flat: np.ndarray, rows: np.ndarray, columns: np.ndarray, right: np.ndarray, out: np.ndarray, first: int
) -> None:
    """A `gathered_product`, into the columns of `out` from `first` on."""
    last, width, stride = len(rows) - 1, right.shape[1], out.strides[0] // out.itemsize
    # A panel of `right` stays in the cache for all rows.
    for panel in range(0, width, _PANEL):
        for i in range(0, len(rows), TILE_ROWS):
            for start in range(panel, min(width, panel + _PANEL), LANES):
                j = min(start, width - LANES)  # the last tile may overlap the one before
                s0, s1, s2, s3, s4, s5 = tile_of_product(flat, rows, columns, right, i, j)
                store(out, i * stride + first + j, s0)
                store(out, min(i + 1, last) * stride + first + j, s1)
                store(out, min(i + 2, last) * stride + first + j, s2)
                store(out, min(i + 3, last) * stride + first + j, s3)
                store(out, min(i + 4, last) * stride + first + j, s4)
                store(out, min(i + 5, last) * stride + first + j, s5)


@kernel
def gathered_product(
    flat: np.ndarray, rows: np.ndarray, columns: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    """out[b] = left @ right[b], where left[i, t] is flat[b, rows[i] + columns[t]] and is never written out.

    A single row of `flat` serves all. The rows of `right` and `out` are contiguous, and at least LANES long.
    """
    for b in range(len(out)):
        product_into(flat[b % len(flat)], rows, columns, right[b], out[b], 0)


@kernel
def combine(coefficients: np.ndarray, vectors: np.ndarray, skipped: np.ndarray, out: np.ndarray) -> None:
    """out = coefficients @ vectors, with the `skipped` vectors taken as zero. `out` may be among the vectors."""
    (r, m), d = coefficients.shape, vectors.shape[1]
    block, last_columns = aligned_zeros((m, _PANEL), vectors), aligned_zeros((r, _PANEL), vectors)
    flat, rows, columns = coefficients.ravel(), np.arange(r) * m, np.arange(m)
    for start in range(0, d, _PANEL):
        size = min(_PANEL, d - start)
        for j in range(m):
            if not skipped[j]:
                copy_run(vectors, j * d + start, block, j * _PANEL, size)
                for c in range(0, _PANEL, LANES):
                    prefetch(vectors, j * d + start + 2 * _PANEL + c)
        target, first = (out, start) if size == _PANEL else (last_columns, 0)
        product_into(flat, rows, columns, block, target, first)
    for i in range(r):
        copy_run(last_columns, i * _PANEL, out, i * d + d - d % _PANEL, d % _PANEL)


@part
def copy_run(source: np.ndarray, start: int, target: np.ndarray, at: int, size: int) -> None:
    whole = size - size % LANES
    for c in range(0, whole, LANES):
        store(target, at + c, load(source, start + c))
    for c in range(whole, size):
        target.flat[at + c] = source.flat[start + c]
