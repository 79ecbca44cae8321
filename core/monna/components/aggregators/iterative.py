"""Rules that iterate. Their iterate is a row of weights, so each step costs k² and not k d."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from monna import BatchedInbox, Count, Mixture, Positive, aggregator
from monna.components.aggregators.krum import summed_distances
from monna.components.aggregators.pre import clipping_factors
from monna.ops import is_free_to_read, lowest

_MOST_STEPS, _STEPS_ON_A_SKETCH, _STEPS_AFTER_NEWTON = 500, 15, 2
# As shares of the spread. Each of Newton's steps starts near its answer, since the last was only a little smoother.
_SMOOTHINGS = (0.3, 0.1, 0.03, 6e-3, 1e-3, 1e-4, 1e-5, 1e-6)
_TOLERANCE = 1e-7
_TINY = 1e-150


@aggregator(sketchable=True, pure=True)
def geometric_median(
    inbox: BatchedInbox,
    *,
    iterations: Count | None = None,
    smoothing: Positive | None = None,
    start: Literal["medoid", "zero"] = "medoid",
) -> Mixture:
    """Finds the point with the least summed distance to the vectors.

    From Pillutla et al. (2022). It takes smoothed Weiszfeld steps until the vectors' weights move by under 1e-7, or for
    500 steps. On a GPU, eight Newton steps and two of Weiszfeld's take their place, unless `iterations` or `smoothing`
    is given.

    ByzFL's rule is `{iterations: 3, smoothing: 0.1, start: zero}`. The krum library starts from the mean, with a
    smoothing of 0.1.

    Args:
        iterations: A fixed number of steps. By default it runs until it has converged.
        smoothing: The least distance that a step divides by. The default is a millionth of the vectors' spread.
        start: `medoid` starts from the mean of the most central half of the vectors, and `zero` from zero.
    """
    gram, sound = inbox.gram()[:, :-1, :-1].contiguous(), ~inbox.broken()
    # The mean of the most central half is near the answer whatever the outliers, and is no vector to get stuck at.
    half = inbox.k // 2 + 1
    weights = lowest(summed_distances(inbox), half).double() / half
    distances = distances_from(weights, gram)
    spread = (weights * distances).sum(1, keepdim=True)
    floor = (1e-6 * spread).clamp(min=_TINY) if smoothing is None else torch.full_like(spread, smoothing)
    if start == "zero":
        distances = inbox.norms().sqrt()
    stops_early = not iterations and is_free_to_read(gram)
    steps = iterations or (_STEPS_ON_A_SKETCH if inbox.is_sketch else _MOST_STEPS)
    if not (iterations or smoothing or inbox.is_sketch or stops_early):
        distances, steps = distances_from(_newton(weights, gram, sound, spread), gram), _STEPS_AFTER_NEWTON
    for step in range(steps):
        previous, weights = weights, sound / distances.maximum(floor)
        weights /= weights.sum(1, keepdim=True)
        if stops_early and step % 4 == 3 and not (weights - previous).abs().max() > _TOLERANCE:
            break
        distances = distances_from(weights, gram)
    return inbox.mix(weights)


def _newton(weights: Tensor, gram: Tensor, sound: Tensor, spread: Tensor) -> Tensor:
    """Newton's steps on the summed distances, each with a search along its line. Points are `weights` (r, k).

    They are few and wide, which suits a device that cannot be asked whether Weiszfeld's steps have converged.
    The sum has a kink at each vector, so each distance d is smoothed to √(d² + ε²), with ε falling from step to step.
    """
    # From a thousandth to four, closest near Newton's own length.
    lengths = torch.linspace(-1.9, 1.1, 256, dtype=gram.dtype, device=gram.device).pow_(3).exp_()
    counted, ones, squared_spread = sound.double(), torch.ones_like(weights), spread.square()
    for smoothing in _SMOOTHINGS:
        products = centred_on(weights, gram)
        squared = products.diagonal(dim1=1, dim2=2).clamp(min=0).add_(squared_spread, alpha=smoothing**2)
        pulls = squared.rsqrt().mul_(counted)
        # The Hessian, less its multiple of the identity, lies in the span of the offsets to the vectors.
        hessian = (products * pulls[:, None]).div_(squared[..., None]).mul_(counted[..., None])
        hessian.diagonal(dim1=1, dim2=2).sub_(pulls.sum(1, keepdim=True))
        offsets = torch.linalg.solve_ex(hessian, ones).result.mul_(pulls)
        step = (offsets.sum(1, keepdim=True) * weights).sub_(offsets).nan_to_num_(0, 0, 0)

        towards = torch.bmm(products, step[..., None])
        past = torch.bmm(step[:, None], towards).mul(lengths).sub(towards)
        reached = torch.addcmul(squared[..., None], lengths, past - towards)
        slopes = torch.bmm(counted[:, None], reached.rsqrt_().mul_(past))
        weights = weights.addcmul(step, (lengths * (slopes <= 0)).amax(2))
    return weights


@aggregator(tune={"radius": ["median", 0.1]}, sketchable=True, pure=True)
def centered_clipping(
    inbox: BatchedInbox, *, radius: Positive | Literal["median"] = "median", iterations: Count = 1
) -> Mixture:
    """Starts from the pivot, and moves by the mean of the clipped differences to the vectors.

    From Karimireddy et al. (2021). Each step adds to v the mean of the differences x - v, each clipped to `radius`.

    Args:
        radius: A length, or `median` for the median length of the differences, which follows the scale of the messages.
            Of two middle values it takes the larger. The paper tunes a fixed radius, and ByzFL's is 100.
        iterations: How many steps it takes.
    """
    gram, broken = inbox.gram(), inbox.broken()
    weights = pad(inbox.ones() * 0, (0, 1), value=1)  # the pivot's comes last
    for _ in range(iterations):
        distances = distances_from(weights, gram)[:, :-1].masked_fill(broken, torch.inf)
        pulls = clipping_factors(distances, radius) * ~broken / inbox.k
        weights = weights * (1 - pulls.sum(1, keepdim=True)) + pad(pulls, (0, 1))
    return inbox.mix(weights[:, :-1], pivot_weight=weights[:, -1])


@aggregator(bound="k > 2f", sketchable=True, pure=True)
def caf(inbox: BatchedInbox) -> Mixture:
    """Takes weight from the vectors that lie far out along the top direction of their covariance.

    This is the covariance-bound agnostic filter of Allouah et al. (2025). It repeats until the weights sum to k - 2f or
    less, and returns the weighted mean that had the least top eigenvalue. ByzFL estimates the direction by one power
    step, and also scales by vectors that have lost all their weight.
    """
    gram, weights = inbox.gram()[:, :-1, :-1], (~inbox.broken()).double()
    best, least = weights / weights.sum(1, keepdim=True), weights.new_full((inbox.r, 1), torch.inf)
    for _ in range(2 * inbox.f):  # each pass takes all of one vector's weight
        total = weights.sum(1, keepdim=True)
        going = total > inbox.k - 2 * inbox.f
        if is_free_to_read(gram) and not going.any():
            break
        shares = weights / total.clamp(min=_TINY)
        scatter = centred_on(shares, gram) * shares.sqrt()[:, None]
        value, vector = _top_eigenpair(scatter * shares.sqrt()[..., None])
        better = going & (value < least)
        best, least = torch.where(better, shares, best), torch.where(better, value, least)
        outlying = (scatter @ vector)[..., 0].square() * (weights > 0)
        weights = weights * (1 - outlying / outlying.amax(1, keepdim=True)).nan_to_num(0)
    return inbox.mix(best)


def _top_eigenpair(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The largest eigenvalue (r, 1) and its vector (r, k, 1).

    Torch's own gradient is NaN once any two eigenvalues are equal, as those of two dropped vectors are.
    """
    values, vectors = torch.linalg.eigh(matrix.detach())
    value, vector, others = values[:, -1:], vectors[..., -1:], vectors[..., :-1]
    if matrix.requires_grad:
        # The vector's change to first order, which adds nothing to its value.
        inverse_gaps = (1 / (value - values[:, :-1])).nan_to_num(0, 0, 0)[..., None]
        vector = vector + others @ (inverse_gaps * (others.mT @ (matrix - matrix.detach()) @ vector))
    return value, vector


def centred_on(weights: Tensor, gram: Tensor) -> Tensor:
    """The inner products about the weighted mean."""
    with_mean = gram @ weights[..., None]
    return gram - with_mean - with_mean.mT + weights[..., None, :] @ with_mean


def distances_from(weights: Tensor, gram: Tensor) -> Tensor:
    """The distances, not squared, from the weighted mean to each vector."""
    with_mean = torch.bmm(weights[:, None], gram)[:, 0]
    squared = torch.sub(gram.diagonal(dim1=1, dim2=2), with_mean, alpha=2)
    return squared.add_((weights * with_mean).sum(1, keepdim=True)).clamp_(min=0).sqrt_()
