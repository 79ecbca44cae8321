"""All that follows a gradient, so that a backend can do it while the weights are in the cache."""

from typing import NamedTuple

from torch import Tensor


class Step(NamedTuple):
    """With g the gradient plus `decay` (nodes,) x θ: store g in `gradients`, fold it into `momentum`, and step θ."""

    decay: Tensor
    lr: float
    momentum: Tensor | None
    beta: float
    gradients: Tensor | None
