"""Gradient steps on the attackers' messages, each of which is checked on the defence."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from monna.defence.tracing import NoGradientError
from monna.ops import is_free_to_read

# As multiples of a message's reach: the lengths of a step, and of the noise that sets the attackers apart.
_STEP_LENGTHS = (2, 0.5, 0.125, 0.03)
_NOISE_LENGTHS = (0.5, 2)
# A smaller gain, as a share of the harm, may be rounding.
_LEAST_GAIN = 1e-6


class Refined(NamedTuple):
    """What `view.refine` returns."""

    messages: Tensor
    """The most harmful messages that it tried. They may be those that it started from."""
    has_gained: Tensor
    """Whether a step along a gradient did more harm than the messages before it, as one truth value."""


class Refinement:
    """Raises the `harm` of messages (..., f, d). `mean` and `spread` are those of the honest ones."""

    def __init__(self, harm: Callable[[Tensor], Tensor], mean: Tensor, spread: Tensor) -> None:
        self._harm, self._mean, self._spread = harm, mean, spread

    @torch.no_grad()
    def refined(self, start: Tensor, noise: Tensor, steps: int) -> Refined:
        """`noise` has the shape of `start`."""
        try:
            return self._climbed(start, noise, steps)
        except NoGradientError:
            return Refined(start, start.new_zeros((), dtype=torch.bool))

    def _climbed(self, start: Tensor, noise: Tensor, steps: int) -> Refined:
        messages, harm = start, self._harm(start)
        if start.shape[-2] > 1:
            # Equal messages get equal gradients, and none from a rule that drops those who are alike.
            messages, harm = self._best_along(noise - noise.mean(-2, keepdim=True), _NOISE_LENGTHS, messages, harm)
        harm_without_gradients = harm
        for _ in range(steps):
            before = harm
            messages, harm = self._best_along(self._gradient(messages), _STEP_LENGTHS, messages, harm)
            if is_free_to_read(harm) and not harm > before:  # The next step would be the same one.
                break
        return Refined(messages, harm > harm_without_gradients)

    @torch.enable_grad()
    def _gradient(self, messages: Tensor) -> Tensor:
        messages = messages.detach().requires_grad_()
        return torch.autograd.grad(self._harm(messages), messages)[0]

    def _best_along(
        self, directions: Tensor, lengths: tuple[float, ...], start: Tensor, harm: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The best of `start`, whose `harm` is given, and of the messages that lie these `lengths` from it."""
        reach = _lengths(start - self._mean).maximum(self._spread)
        step, best = (reach * (directions / _lengths(directions))).nan_to_num(0, 0, 0), start
        if is_free_to_read(step) and not step.any():
            return best, harm
        for length in lengths:
            tried = start + length * step
            its_harm = self._harm(tried)
            is_better = its_harm > harm + _LEAST_GAIN * harm.abs()
            best, harm = torch.where(is_better, tried, best), torch.where(is_better, its_harm, harm)
        return best, harm


def _lengths(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
