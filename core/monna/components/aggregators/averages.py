"""Rules that average the vectors nearest some point."""

from monna import BatchedInbox, BoundError, Count, Mixture, aggregator


@aggregator(coordinatewise=True, sketchable=True, tables=False, pure=True)
def mean(inbox: BatchedInbox) -> Mixture:
    """Takes the mean of the vectors, weighted where the protocol gives weights. It is not robust."""
    return inbox.mix(inbox.shares())


def _closest_exist(k: int, f: int, *, num_closest: int | None) -> None:
    if num_closest and num_closest > k:
        raise BoundError("aggregator.num_closest", f"{num_closest} is more than the k = {k} vectors that nna gets.")


@aggregator(
    bound="k > f", check=_closest_exist, tune={"num_closest": [None, 6]}, sketchable=True, tables=False, pure=True
)
def nna(inbox: BatchedInbox, *, num_closest: Count | None = None) -> Mixture:
    """Takes the mean of the vectors nearest the pivot, which among peers is the receiver's own.

    This is nearest-neighbour averaging, from Farhadkhani et al. (2023). ByzFL calls it `MoNNA`. Among peers,
    `num_closest: 1` is training alone.

    Args:
        num_closest: How many vectors to average, at most k. The default is k - f.
    """
    return inbox.mean_of_lowest(inbox.pivot_distances(), num_closest or inbox.k - inbox.f)


@aggregator(bound="k > f", sketchable=True, tables=False, pure=True)
def cge(inbox: BatchedInbox) -> Mixture:
    """Takes the mean of the k - f vectors of smallest norm.

    This is comparative gradient elimination, from Gupta and Vaidya (2020).
    """
    return inbox.mean_of_lowest(inbox.norms(), inbox.k - inbox.f)


# A sample of the coordinates misjudges the distances to the median, so it is not sketchable.
@aggregator(bound="k > 2f", tables=False, shortcuts=False, pure=True)
def aksel(inbox: BatchedInbox) -> Mixture:
    """Takes the mean of the k - f vectors nearest the coordinate-wise median.

    From Boussetta et al. (2021).
    """
    around_median = inbox.with_pivots(inbox.median())
    return inbox.mean_of_lowest(around_median.pivot_distances(), inbox.k - inbox.f)
