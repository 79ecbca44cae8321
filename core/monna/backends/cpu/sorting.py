"""Order statistics of each coordinate. NaN counts as infinity."""

import numpy as np

from monna.backends.cpu.compiling import kernel, part
from monna.backends.cpu.lanes import (
    LANES,
    WIDE,
    aligned_zeros,
    if_less,
    load,
    load_like,
    prefetch,
    splat,
    store,
    zero_lanes,
)
from monna.backends.cpu.products import TILE_ROWS, copy_run, store_tile, tile_like

_WIDTH = 224  # no power of two, which keeps rows in different cache sets


@kernel
def sorting_network(k: int) -> np.ndarray:
    """The compare-and-swap pairs of Batcher's merge exchange (Knuth, TAOCP 5.2.2, algorithm M)."""
    pairs = [0][:0]  # an empty list whose type Numba can tell
    top = 1
    while 2 * top < k:
        top *= 2
    p = top
    while p:
        q, r, gap = top, 0, p
        while gap:
            for i in range(k - gap):
                if i & p == r:
                    pairs += [i, i + gap]
            q, r, gap = q // 2, p, q - p
        p //= 2
    return np.array(pairs).reshape(-1, 2)


@part
def _load(block: np.ndarray, vectors: np.ndarray, senders: np.ndarray, start: int, size: int) -> None:
    for slot in range(len(senders)):
        copy_run(vectors, senders[slot] * vectors.shape[1] + start, block, slot * _WIDTH, size)


@part
def _load_nan_last(block: np.ndarray, vectors: np.ndarray, senders: np.ndarray, start: int, size: int) -> None:
    _load(block, vectors, senders, start, size)
    _put_nan_last(block)


@part
def _put_nan_last(block: np.ndarray) -> None:
    infinity, zero = splat(block.dtype.type(np.inf)), splat(block.dtype.type(0))
    for c in range(0, block.size, LANES):
        values = load(block, c)
        store(block, c, if_less(values, infinity, values, infinity) + zero)


@part
def _sort_columns(block: np.ndarray, network: np.ndarray) -> None:
    # Adding zero stops LLVM from turning a minimum into a masked store, which is ten times slower on AMD.
    zero = splat(block.dtype.type(0))
    for pair in range(len(network)):
        low, high = network[pair, 0] * _WIDTH, network[pair, 1] * _WIDTH
        for c in range(0, _WIDTH, LANES):
            a, b = load(block, low + c), load(block, high + c)
            store(block, low + c, if_less(a, b, a, b) + zero)
            store(block, high + c, if_less(b, a, a, b))


@part
def _peel_columns(block: np.ndarray, trim: int) -> None:
    """Moves each column's middle values to the rows that a sort would, in no order. Its extremes stay in registers."""
    wide = zero_lanes(block, WIDE)  # each comparison waits for the one before, so two registers take turns
    for done in range(trim):
        first, last = done * _WIDTH, (len(block) - 1 - done) * _WIDTH
        for c in range(0, _WIDTH, WIDE):
            a, b = load_like(block, first + c, wide), load_like(block, last + c, wide)
            low, high = if_less(a, b, a, b), if_less(b, a, a, b)
            for at in range(first + _WIDTH + c, last, _WIDTH):
                value = load_like(block, at, wide)
                low, value = if_less(low, value, low, value), if_less(value, low, low, value)
                high, value = if_less(value, high, high, value), if_less(high, value, high, value)
                store(block, at, value)


@kernel
def trim_each(vectors: np.ndarray, senders: np.ndarray, slots: np.ndarray, trim: int, out: np.ndarray) -> None:
    """Trimmed means, by sorting each receiver's values. Receiver i holds the vectors `senders[slots[i]]`."""
    k, d = slots.shape[1], vectors.shape[1]
    network, block = sorting_network(k), aligned_zeros((k, _WIDTH), vectors)
    shared = aligned_zeros((len(senders), _WIDTH), vectors)
    for start in range(0, d, _WIDTH):
        size = min(_WIDTH, d - start)
        _load_nan_last(shared, vectors, senders, start, size)
        for receiver in range(len(slots)):
            _load(block, shared, slots[receiver], 0, _WIDTH)
            _trim_into_first(block, network, trim)
            copy_run(block, 0, out, receiver * d + start, size)


@kernel
def trim_blends(factors: np.ndarray, vectors: np.ndarray, slots: np.ndarray, trim: int, out: np.ndarray) -> None:
    """The same where receiver i holds the rows `slots[i]` of `factors @ vectors`, which never leave the cache."""
    (count, m), k, d = factors.shape, slots.shape[1], vectors.shape[1]
    network, block = sorting_network(k), aligned_zeros((k, _WIDTH), vectors)
    sent, blends = aligned_zeros((m, _WIDTH), vectors), aligned_zeros((count, _WIDTH), vectors)
    flat, rows, senders = factors.ravel(), np.arange(count) * m, np.arange(m)
    tiles, copies = -(-count // TILE_ROWS), np.zeros((len(slots), count), vectors.dtype)
    for receiver in range(len(slots)):
        for slot in slots[receiver]:
            copies[receiver, slot] += 1
    # Peeling adds the values up in an order of its own, which counting cannot keep.
    are_few = count < k and count * (count + k - 2 * trim) < len(network) and not _peels(k, trim, network)
    for start in range(0, d, _WIDTH):
        size = min(_WIDTH, d - start)
        _load(sent, vectors, senders, start, size)
        for tile in range(tiles):
            first = tile * TILE_ROWS
            for j in range(0, _WIDTH, WIDE):
                # A share of the next block with each tile: asking for more at once would stall the arithmetic.
                for sender in range(tile, m, tiles):
                    for c in range(j, j + WIDE, LANES):
                        prefetch(vectors, sender * d + start + _WIDTH + c)
                sums = tile_like(zero_lanes(flat, WIDE), flat, rows, senders, sent, first, j)
                store_tile(blends, first * _WIDTH + j, _WIDTH, count - 1 - first, sums)
        _put_nan_last(blends)
        for receiver in range(len(slots)):
            if are_few:
                _trim_copies(blends, copies[receiver], trim, block)
            else:
                _load(block, blends, slots[receiver], 0, _WIDTH)
                _trim_into_first(block, network, trim)
            copy_run(block, 0, out, receiver * d + start, size)


@part
def _trim_into_first(block: np.ndarray, network: np.ndarray, trim: int) -> None:
    """Leaves each column's trimmed mean in the first row."""
    k = len(block)
    if _peels(k, trim, network):
        _peel_columns(block, trim)
    else:
        _sort_columns(block, network)
    kept = splat(block.dtype.type(k - 2 * trim))
    for c in range(0, _WIDTH, LANES):
        total = load(block, trim * _WIDTH + c)
        for rank in range(trim + 1, k - trim):
            total += load(block, rank * _WIDTH + c)
        store(block, c, total / kept)


@part
def _peels(k: int, trim: int, network: np.ndarray) -> bool:
    return 2 * trim * (k - trim) < 3 * len(network)


@part
def _trim_copies(values: np.ndarray, copies: np.ndarray, trim: int, block: np.ndarray) -> None:
    """Gives `block` the first row that `_trim_into_first` would, if it held that many `copies` of each row of `values`.

    Nothing is sorted: the value of a rank is the largest that has at most so many below it.
    """
    k, number, below = len(block), block.dtype.type, block[1:]
    zero, lowest = splat(number(0)), splat(number(-np.inf))
    for c in range(0, _WIDTH, LANES):
        for i in range(len(values)):
            value, smaller = load(values, i * _WIDTH + c), zero
            for j in range(len(values)):
                smaller += if_less(load(values, j * _WIDTH + c), value, splat(copies[j]), zero)
            store(below, i * LANES, smaller)
        total = zero
        for rank in range(trim, k - trim):
            largest = lowest
            for i in range(len(values)):
                value = if_less(splat(number(rank)), load(below, i * LANES), lowest, load(values, i * _WIDTH + c))
                largest = if_less(largest, value, value, largest)
            total += largest
        store(block, c, total / splat(number(k - 2 * trim)))


@kernel
def near_median(vectors: np.ndarray, received: np.ndarray, keep: int, out: np.ndarray) -> None:
    """The mean of each receiver's `keep` values nearest their median. Ties go to the lower slot."""
    k, d = received.shape[1], vectors.shape[1]
    network, shape = sorting_network(k), (k, _WIDTH)
    values, gaps, ranked = (aligned_zeros(shape, vectors), aligned_zeros(shape, vectors), aligned_zeros(shape, vectors))
    numbers = np.array([0, 1, keep, np.inf], vectors.dtype)
    zero, one, kept, infinity = splat(numbers[0]), splat(numbers[1]), splat(numbers[2]), splat(numbers[3])
    for start in range(0, d, _WIDTH):
        size = min(_WIDTH, d - start)
        for receiver in range(len(received)):
            _load_nan_last(values, vectors, received[receiver], start, size)
            copy_run(values, 0, ranked, 0, values.size)
            _sort_columns(ranked, network)
            for c in range(0, _WIDTH, LANES):
                below, above = load(ranked, (k - 1) // 2 * _WIDTH + c), load(ranked, k // 2 * _WIDTH + c)
                for at in range(c, values.size, _WIDTH):
                    # Twice the gap, in a form that makes the two middle values of an even k tie exactly.
                    gap = (load(values, at) - below) + (load(values, at) - above)
                    gap = if_less(gap, zero, zero - gap, gap)
                    store(gaps, at, if_less(gap, infinity, gap, infinity))
            copy_run(gaps, 0, ranked, 0, gaps.size)
            _sort_columns(ranked, network)
            for c in range(0, _WIDTH, LANES):
                limit, total, ties = load(ranked, (keep - 1) * _WIDTH + c), zero, zero
                for at in range(c, keep * _WIDTH, _WIDTH):
                    ties += if_less(load(ranked, at), limit, zero, one)
                for at in range(c, values.size, _WIDTH):
                    gap, value = load(gaps, at), load(values, at)
                    at_limit = if_less(gap, limit, zero, if_less(limit, gap, zero, one))
                    total += if_less(gap, limit, value, if_less(zero, at_limit * ties, value, zero))
                    ties = ties - at_limit
                store(ranked, c, total / kept)
            copy_run(ranked, 0, out, receiver * d + start, size)


@kernel
def up_to(rows: np.ndarray, limits: np.ndarray, count: int) -> np.ndarray:
    """Ones at each row's `count` lowest values, of which its limit is the highest. Ties go to the lower index."""
    chosen = np.zeros(rows.shape)
    for i in range(len(rows)):
        limit, left = limits[i], count
        for j in range(rows.shape[1]):
            is_below = rows[i, j] < limit or (np.isnan(limit) and not np.isnan(rows[i, j]))
            chosen[i, j], left = is_below, left - is_below
        for j in range(rows.shape[1]):
            if left and (rows[i, j] == limit or (np.isnan(limit) and np.isnan(rows[i, j]))):
                chosen[i, j], left = 1, left - 1
    return chosen
