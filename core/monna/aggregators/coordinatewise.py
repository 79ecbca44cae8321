"""Rules that treat each coordinate on its own."""

from functools import partial

from torch import Tensor

from monna.engine import columns
from monna.engine.inbox import Inbox
from monna.registry import aggregator


@aggregator(sketchable=True, tables=False)
def median(inbox: Inbox) -> Tensor:
    """The median of each coordinate; the midpoint for even k. Yin et al. (2018)."""
    return inbox.columnwise(columns.median)


@aggregator(bound="k > 2f", sketchable=True, tables=False)
def trimmed_mean(inbox: Inbox) -> Tensor:
    """The mean of each coordinate without its f largest and f smallest values. Yin et al. (2018)."""
    return inbox.columnwise(partial(columns.trimmed_mean, trim=inbox.f))


@aggregator(bound="k > 2f", sketchable=True, tables=False)
def meamed(inbox: Inbox) -> Tensor:
    """The mean of each coordinate's k - f values nearest its median. Xie et al. (2018)."""
    return inbox.columnwise(partial(columns.mean_near_median, keep=inbox.k - inbox.f))
