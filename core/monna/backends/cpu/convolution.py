"""Blocks of convolution, optional BatchNorm, 2 x 2 max pooling and ReLU, differentiated by hand.

Within a block, images are NumPy arrays (batch, height, width, channels).
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from monna.backends.cpu import pooling, products
from monna.backends.cpu.lanes import LANES, aligned_empty, aligned_zeros

_SINGLE = np.empty(0, np.float32)


class Blocks:
    """Those that `layers` start with. A diverging model overflows here, and is noticed after the round."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        self.blocks, rest = leading_blocks(layers)
        self.depth = len(layers) - len(rest)
        self.parameter_count = sum(block.parameter_count for block in self.blocks)

    @np.errstate(all="ignore")
    def forward(self, images: Tensor, parameters: Sequence[Tensor], running_stats: Sequence[Tensor]) -> Tensor:
        weights, running = map(Tensor.numpy, parameters), map(Tensor.numpy, running_stats)
        values = images.permute(0, 2, 3, 1).numpy()
        for block in self.blocks:
            own = list(islice(weights, block.parameter_count)), list(islice(running, block.statistic_count))
            values = block.forward(values, *own)
        return torch.from_numpy(values).permute(0, 3, 1, 2)

    @np.errstate(all="ignore")
    def backward(self, errors: Tensor) -> list[Tensor]:
        values, gradients = errors.permute(0, 2, 3, 1).numpy(), list[np.ndarray]()
        for block in reversed(self.blocks):
            gradients[:0], values = block.backward(values, inputs_too=block is not self.blocks[0])
        return [torch.from_numpy(gradient) for gradient in gradients]


class Block:
    """`forward` keeps what `backward` needs, so the two take turns."""

    def __init__(self, convolution: nn.Conv2d, norm: nn.BatchNorm2d | None) -> None:
        self.size, self.margin, self.norm = convolution.kernel_size[0], int(convolution.padding[0]), norm
        self.parameter_count, self.statistic_count = (4, 3) if norm else (2, 0)

    def forward(
        self, images: np.ndarray, parameters: Sequence[np.ndarray], running: Sequence[np.ndarray]
    ) -> np.ndarray:
        self.weights, bias = parameters[:2]
        outputs, self.padded = len(bias), _padded(images, self.margin)
        self.raw = _convolved(self.padded, _widened(self.weights.transpose(2, 3, 1, 0)))
        if self.norm:
            mean, variance = pooling.centre(self.raw)
            self.precision = 1 / (variance + np.float32(self.norm.eps))
            self.scale, shift = _widened(parameters[2]) * np.sqrt(self.precision), parameters[3]
            count = self.raw.size // len(mean)
            running[0][:] += self.norm.momentum * (mean[:outputs] + bias - running[0])
            running[1][:] += self.norm.momentum * (variance[:outputs] * (count / (count - 1)) - running[1])
            running[2][...] += 1
        else:
            self.scale, shift = _widened(np.ones_like(bias)), bias
        self.pooled, self.winners = pooling.pool(self.raw, self.scale, _widened(shift))
        return self.pooled[..., :outputs]

    def backward(self, errors: np.ndarray, inputs_too: bool) -> tuple[list[np.ndarray], np.ndarray]:
        """The parameters' gradients, and the errors of the inputs if they are wanted."""
        errors = _widened(errors)
        errors *= self.pooled > 0
        return self._dense(errors, inputs_too) if self.norm else self._sparse(errors, inputs_too)

    def _sparse(self, errors: np.ndarray, inputs_too: bool) -> tuple[list[np.ndarray], np.ndarray]:
        outputs, channels, size, _ = self.weights.shape
        runs = _widened(self.weights.transpose(0, 2, 3, 1).reshape(outputs, size, -1))
        below = _zeros(self.padded.shape if inputs_too else (0, 0, 0, 0))
        gradient = pooling.sparse_backward(errors, self.winners, self.padded, runs, below if inputs_too else None)
        weights = gradient[..., : size * channels].reshape(outputs, size, size, channels).transpose(0, 3, 1, 2)
        bias = np.einsum("ij->j", errors.reshape(-1, errors.shape[3]))[:outputs]
        return [weights, bias], _inner(below, self.margin)

    def _dense(self, errors: np.ndarray, inputs_too: bool) -> tuple[list[np.ndarray], np.ndarray]:
        errors = pooling.spread(errors, self.winners, self.raw.shape)
        total, along = pooling.normalise_errors(errors, self.raw, self.scale, self.precision)
        weights, errors = self._through_convolution(errors, inputs_too)
        # BatchNorm takes the convolution's bias out again.
        gradients = [weights, np.zeros_like(total), along * np.sqrt(self.precision), total]
        return [gradient[: len(self.weights)] for gradient in gradients], errors

    def _through_convolution(self, errors: np.ndarray, inputs_too: bool) -> tuple[np.ndarray, np.ndarray]:
        outputs, channels, size, _ = self.weights.shape
        windows, taps = _offsets(self.padded.shape, size)
        weights = _product(self.padded, taps, windows, errors).reshape(size, size, channels, -1).transpose(3, 2, 0, 1)
        if inputs_too:
            flipped = _widened(self.weights[:, :, ::-1, ::-1].transpose(2, 3, 0, 1))
            errors = _convolved(_padded(errors[..., :outputs], size - 1 - self.margin), flipped)[..., :channels]
        return weights, errors


class Unpooled(Block):
    """A convolution and ReLU. It gains nothing itself, but lets a pooled block follow."""

    def forward(
        self, images: np.ndarray, parameters: Sequence[np.ndarray], running: Sequence[np.ndarray]
    ) -> np.ndarray:
        self.weights, bias = parameters
        self.padded = _padded(images, self.margin)
        self.raw = _convolved(self.padded, _widened(self.weights.transpose(2, 3, 1, 0)))
        torch.from_numpy(self.raw).add_(torch.from_numpy(_widened(bias))).relu_()
        return self.raw[..., : len(bias)]

    def backward(self, errors: np.ndarray, inputs_too: bool) -> tuple[list[np.ndarray], np.ndarray]:
        errors = _widened(errors)
        errors *= self.raw > 0
        bias = torch.from_numpy(errors).flatten(0, 2).sum(0).numpy()
        weights, errors = self._through_convolution(errors, inputs_too)
        return [gradient[: len(self.weights)] for gradient in (weights, bias)], errors


def leading_blocks(layers: Sequence[nn.Module]) -> tuple[list[Block], Sequence[nn.Module]]:
    """The blocks that `layers` start with, up to the last pooled one, and the layers after them."""
    if not (layers and type(convolution := layers[0]) is nn.Conv2d and _is_plain(convolution)):
        return [], layers
    norm = layers[1] if len(layers) > 1 and type(layers[1]) is nn.BatchNorm2d else None
    if norm and not (norm.bias is not None and norm.track_running_stats and norm.momentum):
        return [], layers
    end = 4 if norm else 3
    kinds = {type(layer): layer for layer in layers[end - 2 : end]}
    if kinds.keys() == {nn.MaxPool2d, nn.ReLU} and repr(kinds[nn.MaxPool2d]) == repr(nn.MaxPool2d(2)):
        blocks, rest = leading_blocks(layers[end:])
        return [Block(convolution, norm), *blocks], rest
    blocks, rest = leading_blocks(layers[2:]) if len(layers) > 1 and type(layers[1]) is nn.ReLU else ([], layers)
    return ([Unpooled(convolution, None), *blocks], rest) if blocks else ([], layers)


def _is_plain(layer: nn.Conv2d) -> bool:
    size, margin = layer.kernel_size[0], layer.padding[0]
    if isinstance(margin, str) or margin >= size:
        return False
    return repr(layer) == repr(nn.Conv2d(layer.in_channels, layer.out_channels, size, padding=margin, device="meta"))


def _convolved(padded: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    (batch, height, width, _), size = padded.shape, len(kernels)
    rows = _product(padded, *_offsets(padded.shape, size), kernels)
    return rows.reshape(batch, height - size + 1, width - size + 1, -1)


def _product(padded: np.ndarray, rows: np.ndarray, columns: np.ndarray, right: np.ndarray) -> np.ndarray:
    out = aligned_empty((len(rows), right.shape[-1]), _SINGLE)
    products.gathered_product(padded.ravel(), rows, columns, right.reshape(len(columns), -1), out)
    return out


@lru_cache(maxsize=256)
def _offsets(shape: tuple[int, ...], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each window starts in the flattened images, and where each tap lies in a window."""
    index = np.arange(np.prod(shape)).reshape(shape)
    return index[:, : shape[1] - size + 1, : shape[2] - size + 1, 0].flatten(), index[0, :size, :size].flatten()


def _zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Followed in memory by the spare numbers that `sparse_backward` needs."""
    return aligned_zeros(shape, _SINGLE)


def _padded(images: np.ndarray, margin: int) -> np.ndarray:
    batch, height, width, channels = images.shape
    padded = _zeros((batch, height + 2 * margin, width + 2 * margin, channels))
    _inner(padded, margin)[...] = images
    return padded


def _inner(padded: np.ndarray, margin: int) -> np.ndarray:
    return padded[:, margin : -margin or None, margin : -margin or None]


def _widened(array: np.ndarray) -> np.ndarray:
    """A contiguous copy, its last dimension padded with zeros to whole lanes."""
    spare = -array.shape[-1] % LANES
    wide = (aligned_zeros if spare else aligned_empty)((*array.shape[:-1], array.shape[-1] + spare), _SINGLE)
    wide[..., : array.shape[-1]] = array
    return wide
