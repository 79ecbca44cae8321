"""CPU loops for the few steps where torch is many times slower than the hardware allows.

Numba compiles them on first use, with the LLVM in its own wheel, and caches the result. Each works through the
coordinates in blocks that stay in the cache. Their callers hold the plain torch equivalents, which GPUs run.
"""

import numba
import numpy as np

_exact = numba.njit(cache=True, nogil=True, error_model="numpy")
# Sums may be regrouped into vector lanes; NaN and infinity keep their meaning.
_regrouped = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_regrouped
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


@_exact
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


@_exact
def sorting_network(k: int) -> list[tuple[int, int]]:
    """The compare-and-swap pairs of Batcher's merge exchange (Knuth, TAOCP 5.2.2, algorithm M)."""
    pairs = []
    top = 1
    while 2 * top < k:
        top *= 2
    p = top
    while p:
        q, r, gap = top, 0, p
        while gap:
            for i in range(k - gap):
                if i & p == r:
                    pairs.append((i, i + gap))
            q, r, gap = q // 2, p, q - p
        p //= 2
    return pairs


_WIDTH = 256


@_exact
def _load(block: np.ndarray, vectors: np.ndarray, senders: np.ndarray, start: int, size: int) -> None:
    for slot in range(len(senders)):
        row, target = vectors[senders[slot], start : start + size], block[slot]
        for c in range(size):
            target[c] = row[c] if row[c] == row[c] else np.inf


@_exact
def _sort_columns(block: np.ndarray, network: list[tuple[int, int]]) -> None:
    for low, high in network:
        for c in range(_WIDTH):
            a, b = block[low, c], block[high, c]
            block[low, c] = a if a < b else b
            block[high, c] = a if a > b else b


@_exact
def trim_each(vectors: np.ndarray, received: np.ndarray, trim: int, out: np.ndarray) -> None:
    """Trimmed means, by sorting each receiver's values."""
    k, d = received.shape[1], vectors.shape[1]
    network, block = sorting_network(k), np.zeros((k, _WIDTH), vectors.dtype)
    kept = np.full(1, k - 2 * trim, vectors.dtype)[0]
    for start in range(0, d, _WIDTH):
        size = min(_WIDTH, d - start)
        for receiver in range(len(received)):
            _load(block, vectors, received[receiver], start, size)
            _sort_columns(block, network)
            for rank in range(trim + 1, k - trim):
                for c in range(_WIDTH):
                    block[trim, c] += block[rank, c]
            target = out[receiver, start : start + size]
            for c in range(size):
                target[c] = block[trim, c] / kept


@_exact
def trim_shared(columns: np.ndarray, order: np.ndarray, copies: np.ndarray, trim: int, k: int) -> np.ndarray:
    """Trimmed sums (coordinates, r), from one sort of the pool that all receivers walk through together.

    `order` sorts each row of `columns` (coordinates, m), and receiver i holds `copies[j, i]` of vector j.
    """
    r = copies.shape[1]
    sums, seen = np.zeros((len(columns), r), columns.dtype), np.zeros(r, columns.dtype)
    limits = np.array([0, trim, k - trim], columns.dtype)
    zero, low, high = limits[0], limits[1], limits[2]
    for c in range(len(columns)):
        seen[:] = 0
        for sender in order[c]:
            value = columns[c, sender]
            for i in range(r):
                before = seen[i]
                after = before + copies[sender, i]
                share = (after if after < high else high) - (before if before > low else low)
                sums[c, i] += share * value if share > zero else zero
                seen[i] = after
    return sums


@_exact
def near_median(vectors: np.ndarray, received: np.ndarray, keep: int, out: np.ndarray) -> None:
    """Per coordinate, the mean of each receiver's `keep` values nearest their median. Ties go to the lower slot."""
    k, d = received.shape[1], vectors.shape[1]
    network = sorting_network(k)
    values, gaps, ranked = np.zeros((3, k, _WIDTH), vectors.dtype)
    total, ties = np.zeros((2, _WIDTH), vectors.dtype)
    for start in range(0, d, _WIDTH):
        size = min(_WIDTH, d - start)
        for receiver in range(len(received)):
            _load(values, vectors, received[receiver], start, size)
            _load(ranked, vectors, received[receiver], start, size)
            _sort_columns(ranked, network)
            for slot in range(k):
                for c in range(_WIDTH):
                    # Twice the gap, in a form that makes the two middle values of an even k tie exactly.
                    gap = abs((values[slot, c] - ranked[(k - 1) // 2, c]) + (values[slot, c] - ranked[k // 2, c]))
                    gaps[slot, c] = gap if gap == gap else np.inf
            _load(ranked, gaps, np.arange(k), 0, _WIDTH)
            _sort_columns(ranked, network)
            limit = ranked[keep - 1]
            total[:], ties[:] = 0, 0
            for rank in range(keep):
                for c in range(_WIDTH):
                    ties[c] += ranked[rank, c] == limit[c]
            for slot in range(k):
                for c in range(_WIDTH):
                    tied = (gaps[slot, c] == limit[c]) & (ties[c] > 0)
                    total[c] += values[slot, c] if tied | (gaps[slot, c] < limit[c]) else 0
                    ties[c] -= tied
            for c in range(size):
                out[receiver, start + c] = total[c] / keep
