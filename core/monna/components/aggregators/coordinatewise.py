"""Rules that treat each coordinate on its own."""

import torch
from torch import Tensor

from monna import BatchedInbox, BoundError, Count, Positive, Settings, aggregator


@aggregator(coordinatewise=True, sketchable=True, tables=False, pure=True)
def median(inbox: BatchedInbox) -> Tensor:
    """Takes the median of each coordinate.

    From Yin et al. (2018). For an even k it is the midpoint of the two middle values. On torch tensors, ByzFL takes the
    lower one.
    """
    return inbox.median()


@aggregator(bound="k > 2f", coordinatewise=True, sketchable=True, tables=False, pure=True)
def trimmed_mean(inbox: BatchedInbox) -> Tensor:
    """Takes the mean of each coordinate without its f largest and f smallest values.

    From Yin et al. (2018). Only the values that are kept are added up, so an outlier cannot round the result away.
    """
    return inbox.trimmed_mean(inbox.f)


@aggregator(bound="k > 2f", coordinatewise=True, sketchable=True, tables=False, pure=True)
def meamed(inbox: BatchedInbox) -> Tensor:
    """Takes the mean of each coordinate's k - f values nearest its median.

    From Xie et al. (2018).
    """
    return inbox.mean_near_median(inbox.k - inbox.f)


def _threshold_fits(k: int, f: int, *, threshold: int | None) -> None:
    if threshold and threshold > k:
        raise BoundError("aggregator.threshold", f"{threshold} is more than k = {k} signs can add up to.")


@aggregator(
    bound="k > f",
    check=_threshold_fits,
    tune={"threshold": [None, 6]},
    on_updates=True,
    tables=False,
    shortcuts=False,
    pure=True,
)
def rlr(inbox: BatchedInbox, *, threshold: Count | None = None) -> Tensor:
    """Takes the mean update, and negates it in each coordinate on whose sign the senders disagree.

    This is the robust learning rate of Ozdayi et al. (2021), which is made for backdoors. The mean has the protocol's
    weights. It bounds no update, so `nan` or any long update gets past it. At a server, put `clipping` before it.

    Args:
        threshold: A coordinate is negated where its signs add up to less than this in size. The default is f + 1. More
            than k is refused, since it would negate everything.
    """
    mean, votes = inbox.mix(inbox.shares()).written_out(), inbox.columnwise(_summed_signs)
    return torch.where(votes.abs() < (threshold or inbox.f + 1), -mean, mean)


def _sends_only_updates(settings: Settings) -> None:
    if sent := settings.protocol().also_sends:
        problem = f"{settings.protocol.name} also sends {sent}, whose sizes sign_majority would lose."
        raise BoundError("aggregator", problem)


@aggregator(
    bound="k > 2f",
    needs=_sends_only_updates,
    tune={"step": [0.03, 0.01]},
    on_updates=True,
    signs_only=True,
    tables=False,
    shortcuts=False,
    pure=True,
)
def sign_majority(inbox: BatchedInbox, *, step: Positive = 0.03) -> Tensor:
    """Moves each coordinate by a fixed step, in the direction that most updates take it.

    This is signSGD with majority vote, from Bernstein et al. (2019). Where senders keep a `momentum`, it is their
    Signum. Each sender has one vote, whatever its weight. A zero abstains, NaN counts as positive, and a tie leaves the
    coordinate where it is. It is refused under `scaffold`, since a control variate cannot be made of signs.

    `uplink_bits` counts one bit for each coordinate of an update or a gradient, and nothing extra for the zeros. A
    message counts in full if it is a model, as among peers, or if a pre-aggregator reads it first. With an `uplink`
    codec, it counts as that codec says.

    Args:
        step: How far a coordinate moves, as a multiple of the round's learning rate. The paper's is 1, with a rate far
            below those that suit other rules. The default was chosen on a small network, so tune it for yours.
    """
    votes = inbox.columnwise(lambda updates, received: _summed_signs(updates.nan_to_num(1), received))
    return votes.sign() * (step * inbox.lr)


def _summed_signs(vectors: Tensor, received: Tensor) -> Tensor:
    copies = vectors.new_zeros(len(received), len(vectors)).scatter_add_(1, received, vectors.new_ones(received.shape))
    return copies @ vectors.sign()
