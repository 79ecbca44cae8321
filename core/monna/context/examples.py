"""Examples on which a rule or an attack can try out any model."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from monna.keys import Key
from monna.ops import clip_rows


class Objective(Protocol):
    """What an exchange needs of the training side."""

    def trusted(self, is_noted: bool = True) -> tuple[Tensor, Tensor]: ...

    def sample(self, nodes: np.ndarray | None, size: int, key: Key) -> tuple[Tensor, Tensor]: ...

    def losses(self, models: Tensor, running_stats: Tensor, x: Tensor, y: Tensor) -> Tensor: ...

    def gradient(self, model: Tensor, running_stats: Tensor, x: Tensor, y: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class LocalWork:
    """How a typical sender has trained in this round: by `steps` of SGD, with `momentum` in torch's convention."""

    lr: float
    steps: int = 1
    momentum: float = 0.0
    warmth: float = 1.0
    """The share of a steady gradient that a sender's running mean of gradients, which began at zero, has reached."""

    def on(self, examples: "Examples", start: Tensor, clip_norm: float | None) -> tuple[Tensor, Tensor]:
        """The change of model and the sum of the gradients, with all the examples in each step."""
        change, total, velocity = start.new_zeros(3, len(start))
        for _ in range(self.steps):
            gradient = examples.gradient(start + change)
            if clip_norm:
                clip_rows(gradient[None], clip_norm)
            total += gradient
            change.sub_(velocity.mul_(self.momentum).add_(gradient), alpha=self.lr)
        return self.warmth * change, self.warmth * total


@dataclass(frozen=True)
class Examples:
    """Copies of inputs `x` and labels `y`. Models run as they are scored: with no dropout, and no penalty."""

    x: Tensor
    y: Tensor
    _objective: Objective
    _running_stats: Tensor

    def loss(self, models: Tensor) -> Tensor:
        """The task's mean loss: (k,) for models (k, d), or a number for one (d,). Infinite for a broken model."""
        rows = models.detach().reshape(-1, models.shape[-1])
        losses = self._objective.losses(rows, self._running_stats, self.x, self.y)
        if models.requires_grad:
            # Adds nothing to the value, and gives autograd the gradient.
            gradients = torch.stack([self.gradient(row) for row in rows])
            losses = losses + ((models.reshape(rows.shape) - rows) * gradients).sum(1)
        return losses.view(models.shape[:-1])

    def gradient(self, model: Tensor) -> Tensor:
        """(d,): of that loss, at one model."""
        if model.ndim != 1:
            raise ValueError(f"gradient takes one model of shape (d,), not {tuple(model.shape)}.")
        return self._objective.gradient(model.detach(), self._running_stats, self.x, self.y)
