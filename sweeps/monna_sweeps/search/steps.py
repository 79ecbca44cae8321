"""The next value past the edge of an axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise


def beyond(values: Sequence[float]) -> Iterator[float]:
    """Values that continue these past the last, the most natural first. A setting may allow only a later one."""
    inner, edge = values[-2:]
    step = _continued(values)
    proposals = [step, round(step)]
    if 0 <= inner < edge < 1 <= step:
        # A momentum or a decay closes in on 1.
        proposals.append(1 - _rounded((1 - edge) ** 2 / (1 - inner), 1 - edge))
    cleaned = (float(f"{proposal:.12g}") for proposal in proposals)
    return (value for value in cleaned if value != 0 and (value - edge) * (edge - inner) > 0)


def _continued(values: Sequence[float]) -> float:
    inner, edge = values[-2:]
    decade = 10 if edge > inner else 0.1
    for period in range(1, len(values)):
        if all(low and math.isclose(high, low * decade) for low, high in zip(values, values[period:], strict=False)):
            return values[-period] * decade
    gap = edge - inner
    is_even = len(values) > 2 and all(math.isclose(high - low, gap) for low, high in pairwise(values))
    keeps_sign = (edge + gap) / edge > 1e-9
    return edge + gap if inner * edge <= 0 or (is_even and keeps_sign) else _rounded(edge * edge / inner, edge)


def _rounded(value: float, edge: float) -> float:
    """To two digits, or as many as keep it on its side of the edge. A whole number stays as it is."""
    roundings = (float(f"{value:.{digits}g}") for digits in range(2, 13))
    on_its_side = (rounded for rounded in roundings if (rounded - edge) * (value - edge) > 0)
    return value if float(value).is_integer() else next(on_its_side, value)
