"""All that follows a gradient, so that a backend can do it while the weights are in the cache."""

from typing import NamedTuple

from torch import Tensor


class Step(NamedTuple):
    """What to do with each node's gradient, after `decay` (nodes,) times its model has been added to it.

    It is stored in `gradients` and folded into `momentum` with the decay `beta`, where those are given. The model then
    moves by `-lr` times the momentum, or else the gradient.
    """

    decay: Tensor
    lr: float
    momentum: Tensor | None
    beta: float
    gradients: Tensor | None
