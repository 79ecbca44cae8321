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

    def of(self, nodes: slice, coordinates: slice) -> "Step":
        momentum, gradients = (None if m is None else m[nodes, coordinates] for m in (self.momentum, self.gradients))
        return Step(self.decay[nodes], self.lr, momentum, self.beta, gradients)

    def take(self, models: Tensor, direction: Tensor) -> None:
        """Overwrites `direction`, the plain gradients."""
        if self.decay.any():
            direction.addcmul_(models, self.decay[:, None])
        if self.gradients is not None:
            self.gradients.copy_(direction)
        if self.momentum is not None:
            direction = self.momentum.lerp_(direction, 1 - self.beta)
        if self.lr:
            models.sub_(direction, alpha=self.lr)
