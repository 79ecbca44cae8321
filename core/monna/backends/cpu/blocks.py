"""A model's leading blocks of convolutions, as the simulator uses them.

Between nodes everything stays in NumPy: with the cache full of images, each call of torch costs as much as a kernel.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from monna.backends.cpu import dense
from monna.backends.cpu.convolution import leading_blocks
from monna.backends.cpu.lanes import WIDE
from monna.backends.step import Step

Arrays = Sequence[np.ndarray]


class Blocks:
    """The blocks that `layers` start with. Overflow is ignored here, since divergence is noticed after the round."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        self.blocks, rest = leading_blocks(layers)
        self.depth = len(layers) - len(rest)
        self.parameter_count = sum(block.parameter_count for block in self.blocks)

    @np.errstate(all="ignore")
    def forward(self, images: Tensor, parameters: Sequence[Tensor], running_stats: Sequence[Tensor]) -> Tensor:
        return torch.from_numpy(self._forward(images.numpy(), _arrays(parameters), _arrays(running_stats)))

    @np.errstate(all="ignore")
    def backward(self, errors: Tensor) -> list[Tensor]:
        return [torch.from_numpy(np.ascontiguousarray(gradient)) for gradient in self._backward(errors.numpy())]

    @np.errstate(all="ignore")
    def features(self, images: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        pixels = images.numpy()
        # One image shows the blocks their parameters and their sizes.
        channels, height, width = self._forward(pixels[:1], _arrays(parameters), []).shape[1:]
        features = np.empty((len(pixels), channels, height, width), np.float32)
        abreast = np.zeros((*pixels.shape[2:], pixels.shape[1], WIDE), np.float32)
        for start in range(0, len(pixels), WIDE):
            some = pixels[start : start + WIDE]
            abreast[..., : len(some)] = some.transpose(2, 3, 1, 0)
            values = abreast.reshape(1, *abreast.shape[:2], -1)
            for block in self.blocks:
                values = block.abreast(values)
            found = values.reshape(height, width, channels, WIDE)[..., : len(some)]
            features[start : start + WIDE] = found.transpose(3, 2, 0, 1)
        return torch.from_numpy(features)

    @np.errstate(all="ignore")
    def descend(
        self,
        widths: Sequence[int],
        models: Tensor,
        parameters: Sequence[Tensor],
        running_stats: Sequence[Tensor],
        x: Tensor,
        y: Tensor,
        sizes: np.ndarray,
        step: Step,
    ) -> Tensor:
        rows, images, labels, decay = models.numpy(), x.numpy(), y.numpy(), step.decay.numpy()
        weights, running = _arrays(parameters), _arrays(running_stats)
        gradients, momenta = (
            np.empty((len(rows), 0), np.float32) if each is None else each.numpy()
            for each in (step.gradients, step.momentum)
        )
        ends = np.cumsum([view[0].size for view in weights])
        direction, losses = np.empty(ends[-1], np.float32), np.empty(len(rows), np.float32)
        targets = [
            part.reshape(view.shape[1:]) for part, view in zip(np.split(direction, ends[:-1]), weights, strict=True)
        ]
        head_widths, rates = np.array(widths), (np.float32(1 - step.beta), np.float32(step.lr))
        for row, size in enumerate(sizes):
            own = ([view[row, ...] for view in group] for group in (weights, running))
            features = self._forward(images[row, :size], *own)
            node, errors = slice(row, row + 1), np.empty_like(features)
            head, *outputs = (matrix[node, len(direction) :] for matrix in (rows, gradients, momenta))
            examples = features.reshape(1, size, -1), labels[node, :size], sizes[node]
            losses[node] = dense.train(
                head, head_widths, *examples, decay[node], *outputs, errors.reshape(1, -1), *rates
            )
            for target, gradient in zip(targets, self._backward(errors), strict=True):
                target[...] = gradient
            dense.step_along(direction, (rows[row], gradients[row], momenta[row], decay[row], *rates))
        return torch.from_numpy(losses)

    def _forward(self, images: np.ndarray, parameters: Arrays, running_stats: Arrays) -> np.ndarray:
        values, weights, running = images.transpose(0, 2, 3, 1), iter(parameters), iter(running_stats)
        for block in self.blocks:
            own = list(islice(weights, block.parameter_count)), list(islice(running, block.statistic_count))
            values = block.forward(values, *own)
        return np.ascontiguousarray(values.transpose(0, 3, 1, 2))

    def _backward(self, errors: np.ndarray) -> list[np.ndarray]:
        values, gradients = errors.transpose(0, 2, 3, 1), list[np.ndarray]()
        for block in reversed(self.blocks):
            gradients[:0], values = block.backward(values, inputs_too=block is not self.blocks[0])
        return gradients


def _arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    return [tensor.numpy() for tensor in tensors]
