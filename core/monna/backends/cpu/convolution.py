"""Blocks of convolution, optional BatchNorm, 2 x 2 max pooling and ReLU, differentiated by hand.

Within a block, images are NumPy arrays (batch, height, width, channels).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from monna.backends.cpu import pooling
from monna.backends.cpu.lanes import WIDE
from monna.backends.cpu.windows import convolution, widened, zeros


class Block:
    """`forward` keeps what `backward` needs, so the two take turns."""

    def __init__(self, convolution: nn.Conv2d, norm: nn.BatchNorm2d | None) -> None:
        self.size, self.margin, self.norm = convolution.kernel_size[0], int(convolution.padding[0]), norm
        self.parameter_count, self.statistic_count = (4, 3) if norm else (2, 0)

    def forward(
        self, images: np.ndarray, parameters: Sequence[np.ndarray], running: Sequence[np.ndarray]
    ) -> np.ndarray:
        self.weights, bias = parameters[:2]
        outputs, self.convolution = len(bias), convolution(images, self.weights, self.margin)
        self.raw = self.convolution.outputs()
        if self.norm:
            mean, variance = pooling.centre(self.raw)
            self.precision = 1 / (variance + np.float32(self.norm.eps))
            self.scale, shift = widened(parameters[2]) * np.sqrt(self.precision), parameters[3]
            count = self.raw.size // len(mean)
            running[0][:] += self.norm.momentum * (mean[:outputs] + bias - running[0])
            running[1][:] += self.norm.momentum * (variance[:outputs] * (count / (count - 1)) - running[1])
            running[2][...] += 1
        else:
            self.scale, shift = widened(np.ones_like(bias)), bias
        self.shift = widened(shift)
        pooled, self.winners = pooling.pool(self.raw, self.scale, self.shift)
        return pooled[..., :outputs]

    def abreast(self, images: np.ndarray) -> np.ndarray:
        """`forward` with the latest parameters, for images that lie abreast and a block without BatchNorm."""
        shift = self._shift_abreast()
        return pooling.pool(self.convolution.outputs_abreast(images), np.ones_like(shift), shift)[0]

    def _shift_abreast(self) -> np.ndarray:
        return self.shift[: len(self.weights)].repeat(WIDE)

    def backward(self, errors: np.ndarray, inputs_too: bool) -> tuple[list[np.ndarray], np.ndarray]:
        """The parameters' gradients, and the errors of the inputs if they are wanted."""
        if self.norm:
            return self._dense(widened(errors), inputs_too)
        return self._sparse(np.ascontiguousarray(errors), inputs_too)

    def _sparse(self, errors: np.ndarray, inputs_too: bool) -> tuple[list[np.ndarray], np.ndarray]:
        outputs, channels, size, _ = self.weights.shape
        runs = widened(self.weights.transpose(0, 2, 3, 1).reshape(outputs, size, -1))
        padded, inner = self.convolution.padded, slice(self.margin, -self.margin or None)
        below = zeros(padded.shape if inputs_too else (0, 0, 0, 0))
        gradient, bias = pooling.sparse_backward(errors, self.winners, padded, runs, below if inputs_too else None)
        weights = gradient[..., : size * channels].reshape(outputs, size, size, channels).transpose(0, 3, 1, 2)
        return [weights, bias], below[:, inner, inner]

    def _dense(self, errors: np.ndarray, inputs_too: bool) -> tuple[list[np.ndarray], np.ndarray]:
        errors = pooling.spread(errors, self.winners, self.raw.shape)
        total, along = pooling.normalise_errors(errors, self.raw, self.scale, self.precision)
        weights, errors = self.convolution.gradients(errors, inputs_too)
        # BatchNorm takes the convolution's bias out again.
        gradients = [weights, np.zeros_like(total), along * np.sqrt(self.precision), total]
        return [gradient[: len(self.weights)] for gradient in gradients], errors


class Unpooled(Block):
    """A convolution and ReLU. It gains nothing itself, but lets a pooled block follow."""

    def forward(
        self, images: np.ndarray, parameters: Sequence[np.ndarray], running: Sequence[np.ndarray]
    ) -> np.ndarray:
        self.weights, self.shift = parameters[0], widened(parameters[1])
        self.convolution = convolution(images, self.weights, self.margin)
        self.raw = _activated(self.convolution.outputs(), self.shift)
        return self.raw[..., : len(self.weights)]

    def abreast(self, images: np.ndarray) -> np.ndarray:
        return _activated(self.convolution.outputs_abreast(images), self._shift_abreast())

    def backward(self, errors: np.ndarray, inputs_too: bool) -> tuple[list[np.ndarray], np.ndarray]:
        errors = widened(errors)
        errors *= self.raw > 0
        bias = torch.from_numpy(errors).flatten(0, 2).sum(0).numpy()
        weights, errors = self.convolution.gradients(errors, inputs_too)
        return [gradient[: len(self.weights)] for gradient in (weights, bias)], errors


def _activated(raw: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return torch.from_numpy(raw).add_(torch.from_numpy(shift)).relu_().numpy()


def leading_blocks(layers: Sequence[nn.Module]) -> tuple[list[Block], Sequence[nn.Module]]:
    """The blocks that `layers` start with, up to the last pooled one, and the layers after them."""
    if not (layers and type(first := layers[0]) is nn.Conv2d and _is_plain(first)):
        return [], layers
    norm = layers[1] if len(layers) > 1 and type(layers[1]) is nn.BatchNorm2d else None
    if norm and not (norm.bias is not None and norm.track_running_stats and norm.momentum):
        return [], layers
    end = 4 if norm else 3
    kinds = {type(layer): layer for layer in layers[end - 2 : end]}
    if kinds.keys() == {nn.MaxPool2d, nn.ReLU} and repr(kinds[nn.MaxPool2d]) == repr(nn.MaxPool2d(2)):
        blocks, rest = leading_blocks(layers[end:])
        return [Block(first, norm), *blocks], rest
    blocks, rest = leading_blocks(layers[2:]) if len(layers) > 1 and type(layers[1]) is nn.ReLU else ([], layers)
    return ([Unpooled(first, None), *blocks], rest) if blocks else ([], layers)


def _is_plain(layer: nn.Conv2d) -> bool:
    size, margin = layer.kernel_size[0], layer.padding[0]
    if isinstance(margin, str) or margin >= size:
        return False
    return repr(layer) == repr(nn.Conv2d(layer.in_channels, layer.out_channels, size, padding=margin, device="meta"))
