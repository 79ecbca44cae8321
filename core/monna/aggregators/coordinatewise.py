"""Rules that treat each coordinate on its own."""

from torch import Tensor

from monna import BatchedInbox, aggregator


@aggregator(sketchable=True, tables=False)
def median(inbox: BatchedInbox) -> Tensor:
    """The median of each coordinate; the midpoint for even k. Yin et al. (2018)."""
    return inbox.median()


@aggregator(bound="k > 2f", sketchable=True, tables=False)
def trimmed_mean(inbox: BatchedInbox) -> Tensor:
    """The mean of each coordinate without its f largest and f smallest values. Yin et al. (2018)."""
    return inbox.trimmed_mean(inbox.f)


@aggregator(bound="k > 2f", sketchable=True, tables=False)
def meamed(inbox: BatchedInbox) -> Tensor:
    """The mean of each coordinate's k - f values nearest its median. Xie et al. (2018)."""
    return inbox.mean_near_median(inbox.k - inbox.f)
