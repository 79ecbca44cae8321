"""Products of a few long rows."""

from typing import Any

import numpy as np

from monna.backends.cpu.compiling import kernel, part
from monna.backends.cpu.lanes import (
    LANES,
    REGISTER,
    WIDE,
    aligned_zeros,
    load,
    load_like,
    number_at,
    prefetch,
    splat_like,
    store,
    total,
    zero_lanes,
)

TILE_ROWS = 6
_PANEL = 4 * LANES


@kernel
def centred_gram(vectors: np.ndarray, centre: np.ndarray, extras: np.ndarray) -> np.ndarray:
    """Inner products of the rows of [vectors - centre; extras], added up in float64 from block to block."""
    m, d = vectors.shape
    rows = m + len(extras)
    padded = (rows + 2) // 3 * 3
    width = 512
    block = aligned_zeros((padded, width + 16), vectors)  # the margin keeps rows in different cache sets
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
        for i in range(rows if size < width else 0):
            for c in range(size, width):
                block[i, c] = 0
        fetched = 0
        for i in range(0, padded, 3):
            for j in range(0, i + 1, 3):
                # A row of the next block with each tile.
                ahead = min(fetched, m - 1) * d + start + width
                fetched += 1
                for cell, product in enumerate(_inner_products(block, i, j, size, vectors, ahead)):
                    gram[i + cell // 3, j + cell % 3] += product
    for i in range(rows):
        for j in range(i):
            gram[j, i] = gram[i, j]
    return gram[:rows, :rows].copy()


@part
def _inner_products(block: np.ndarray, i: int, j: int, size: int, later: np.ndarray, ahead: int) -> tuple[Any, ...]:
    """Three rows from i against three from j: nine sums and their operands just fit AVX2's registers.

    Meanwhile as many numbers of `later` are fetched, from `ahead` on.
    """
    stride, zero = block.shape[1], zero_lanes(block, REGISTER)
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = zero
    for c in range(0, size, REGISTER):
        prefetch(later, ahead + c)
        left, right = i * stride + c, j * stride + c
        a0, b0 = load_like(block, left, zero), load_like(block, right, zero)
        a1, b1 = load_like(block, left + stride, zero), load_like(block, right + stride, zero)
        a2, b2 = load_like(block, left + 2 * stride, zero), load_like(block, right + 2 * stride, zero)
        s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
        s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
        s20, s21, s22 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2
    return total(s00), total(s01), total(s02), total(s10), total(s11), total(s12), total(s20), total(s21), total(s22)


@kernel
def squared_deviations(vectors: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Per coordinate, the sum of the squared differences from `mean`."""
    sums = np.zeros_like(mean)
    for start in range(0, len(mean), 2048):
        centre, target = mean[start : start + 2048], sums[start : start + 2048]
        for i in range(len(vectors)):
            row = vectors[i, start : start + 2048]
            for c in range(len(row)):
                target[c] += (row[c] - centre[c]) * (row[c] - centre[c])
    return sums


@part
def tile_like(
    zero: Any, flat: np.ndarray, rows: np.ndarray, columns: np.ndarray, right: np.ndarray, i: int, j: int
) -> tuple[Any, ...]:
    """TILE_ROWS rows from i of a `gathered_product`, each a vector like `zero` from column j.

    A short tile repeats its last row. A sum is taken in the same order, however wide the vector is.
    """
    last, stride = len(rows) - 1, right.strides[0] // right.itemsize
    r0, r1, r2 = rows[i], rows[min(i + 1, last)], rows[min(i + 2, last)]
    r3, r4, r5 = rows[min(i + 3, last)], rows[min(i + 4, last)], rows[min(i + 5, last)]
    s0 = s1 = s2 = s3 = s4 = s5 = zero
    for t in range(len(columns)):
        run, column = load_like(right, t * stride + j, zero), columns[t]
        s0 += splat_like(number_at(flat, r0, column), zero) * run
        s1 += splat_like(number_at(flat, r1, column), zero) * run
        s2 += splat_like(number_at(flat, r2, column), zero) * run
        s3 += splat_like(number_at(flat, r3, column), zero) * run
        s4 += splat_like(number_at(flat, r4, column), zero) * run
        s5 += splat_like(number_at(flat, r5, column), zero) * run
    return s0, s1, s2, s3, s4, s5


@part
def tile_of_product(
    flat: np.ndarray, rows: np.ndarray, columns: np.ndarray, right: np.ndarray, i: int, j: int
) -> tuple[Any, ...]:
    """A tile of LANES columns."""
    return tile_like(zero_lanes(flat, LANES), flat, rows, columns, right, i, j)


@part
def product_into(
    flat: np.ndarray, rows: np.ndarray, columns: np.ndarray, right: np.ndarray, out: np.ndarray, first: int
) -> None:
    """A `gathered_product`, into the columns of `out` from `first` on."""
    last, width, stride = len(rows) - 1, right.shape[1], out.strides[0] // out.itemsize
    # A panel of `right` stays in the cache for all rows.
    for panel in range(0, width, _PANEL):
        end = min(width, panel + _PANEL)
        rest = end - (end - panel) % WIDE
        for i in range(0, len(rows), TILE_ROWS):
            for j in range(panel, rest, WIDE):
                wide = tile_like(zero_lanes(flat, WIDE), flat, rows, columns, right, i, j)
                store_tile(out, i * stride + first + j, stride, last - i, wide)
            for start in range(rest, end, LANES):
                j = min(start, width - LANES)  # the last tile may overlap the one before
                narrow = tile_of_product(flat, rows, columns, right, i, j)
                store_tile(out, i * stride + first + j, stride, last - i, narrow)


@part
def store_tile(out: np.ndarray, at: int, stride: int, last: int, tile: tuple[Any, ...]) -> None:
    """Its rows after the `last` are repeats of that one."""
    store(out, at, tile[0])
    store(out, at + min(1, last) * stride, tile[1])
    store(out, at + min(2, last) * stride, tile[2])
    store(out, at + min(3, last) * stride, tile[3])
    store(out, at + min(4, last) * stride, tile[4])
    store(out, at + min(5, last) * stride, tile[5])


@kernel
def gathered_product(
    flat: np.ndarray, rows: np.ndarray, columns: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    """out[b] = left @ right[b], where left[i, t] is flat[b, rows[i] + columns[t]] and is never written out.

    A single row of `flat` serves all. All rows are contiguous, and those of `right` and `out` at least LANES long.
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
