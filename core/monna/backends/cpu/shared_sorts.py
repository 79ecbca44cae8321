"""Order statistics for many receivers, from one sort of the pool.

`order` sorts each row of `columns` (coordinates, m).
"""

import numpy as np

from monna.backends.cpu.compiling import kernel, part, regrouped
from monna.backends.cpu.lanes import LANES, if_less, load, splat, store


@kernel
def ranked_sums(columns: np.ndarray, order: np.ndarray, copies: np.ndarray, first: int, end: int) -> np.ndarray:
    """Sums (coordinates, r) of the ranks from `first` to before `end`. All receivers walk through the pool together.

    Receiver i holds `copies[j, i]` of vector j, and r is a multiple of LANES.
    """
    r = copies.shape[1]
    sums = np.empty((len(columns), r), columns.dtype)
    limits = np.array([0, first, end], columns.dtype)
    zero, low, high = splat(limits[0]), splat(limits[1]), splat(limits[2])
    for c in range(len(columns)):
        for i in range(0, r, LANES):
            total = seen = zero
            for rank in range(order.shape[1]):
                sender = order[c, rank]
                before, seen = seen, seen + load(copies, sender * r + i)
                # Only the copies whose ranks lie between `low` and `high` count.
                top, bottom = if_less(seen, high, seen, high), if_less(low, before, before, low)
                total = if_less(bottom, top, total + (top - bottom) * splat(columns[c, sender]), total)
            store(sums, c * r + i, total)
    return sums


@kernel
def near_median(
    columns: np.ndarray, order: np.ndarray, copies: np.ndarray, received: np.ndarray, keep: int
) -> np.ndarray:
    """Means (coordinates, r) of the `keep` values nearest the median. Receiver i holds `copies[i, j]` of vector j."""
    (r, k), m = received.shape, columns.shape[1]
    means, ranked = np.empty((len(columns), r), columns.dtype), np.empty(k + 1, columns.dtype)
    for c in range(len(columns)):
        values, senders = columns[c], order[c]
        for receiver in range(r):
            held, at = copies[receiver], np.uint64(0)
            for rank in range(m):
                sender = np.uint64(senders[rank])
                ranked[at] = values[sender]
                if held[sender] > 1:
                    for copy in range(held[sender]):
                        ranked[at + np.uint64(copy)] = values[sender]
                at += held[sender]
            means[c, receiver] = _sum_near_median(ranked[:k], keep, values, received[receiver]) / keep
    return means


@part
def _sum_near_median(ranked: np.ndarray, keep: int, values: np.ndarray, slots: np.ndarray) -> float:
    """The nearest are a run of the `ranked` values, unless values on both sides tie: then the lower slot wins."""
    k = len(ranked)
    below, above = ranked[(k - 1) // 2], ranked[k // 2]
    start, latest = 0, k - keep
    while start < latest:
        middle = (start + latest) // 2
        if -_offset(ranked[middle], below, above) > _offset(ranked[middle + keep], below, above):
            start = middle + 1
        else:
            latest = middle
    end = start + keep
    first, last = _gap(ranked[start], below, above), _gap(ranked[end - 1], below, above)
    limit = max(first, last)
    ties_before = start > 0 and _gap(ranked[start - 1], below, above) == limit
    ties_after = end < k and _gap(ranked[end], below, above) == limit
    if not (limit == np.inf or (ties_before and (ties_after or last == limit)) or (ties_after and first == limit)):
        return _sum(ranked[start:end])
    total, ties = 0.0, keep
    for slot in slots:
        ties -= _gap(values[slot], below, above) < limit
    for slot in slots:
        gap = _gap(values[slot], below, above)
        if gap < limit or (gap == limit and ties > 0):
            total, ties = total + values[slot], ties - (gap == limit)
    return total


@part
def _offset(value: float, below: float, above: float) -> float:
    """Twice that from the median, in a form that makes the two middle values of an even k tie exactly."""
    return (value - below) + (value - above)


@part
def _gap(value: float, below: float, above: float) -> float:
    gap = abs(_offset(value, below, above))
    return gap if gap < np.inf else np.inf


@regrouped
def _sum(values: np.ndarray) -> float:
    total = values.dtype.type(0)
    for at in range(len(values)):
        total += values[at]
    return total
