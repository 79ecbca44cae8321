"""One convolution and its gradients, as matrix products over windows that are never written out.

Images are (batch, height, width, channels), and weights are in torch's order. Results have whole lanes of channels.

Images that are only scored lie *abreast*: WIDE of them are one image (1, height, width, channels x WIDE). Each then has
a lane of its own, and no lane is spent on padding the channels.
"""

from functools import lru_cache

import numpy as np

from monna.backends.cpu import fourier, products
from monna.backends.cpu.compiling import kernel
from monna.backends.cpu.lanes import LANES, WIDE, aligned_empty, aligned_zeros

_SINGLE = np.empty(0, np.float32)
# Transforms also cost passes over memory, so they must save this much of the arithmetic.
_LEAST_SAVING = 0.4


class Direct:
    """The convolution of some images. It keeps what the gradients need."""

    def __init__(self, images: np.ndarray, weights: np.ndarray, margin: int) -> None:
        self.weights, self.margin, self.size = weights, margin, weights.shape[2]
        self.padded = _padded(images, margin, margin)
        self._forwards = self._kernels(weights.transpose(2, 3, 1, 0))

    def outputs(self) -> np.ndarray:
        return _convolved(self.padded[None], self._forwards)[0]

    def outputs_abreast(self, images: np.ndarray) -> np.ndarray:
        """What `outputs` would be for other images of the same size, which lie abreast."""
        padded = _padded(images, self.margin, self.margin) if self.margin else images
        return _convolved_abreast(padded[None], self._forwards, len(self.weights))[0]

    def gradients(self, errors: np.ndarray, inputs_too: bool) -> tuple[np.ndarray, np.ndarray]:
        """Of the weights, and of the images if they are wanted."""
        outputs, channels, size, _ = self.weights.shape
        weights = _of_kernels(self.padded[None], errors[None], size, size)[0]
        if inputs_too:
            flipped, margin = (
                self._kernels(self.weights[:, :, ::-1, ::-1].transpose(2, 3, 0, 1)),
                size - 1 - self.margin,
            )
            errors = _convolved(_padded(errors[..., :outputs], margin, margin)[None], flipped)[0]
        return weights.transpose(3, 2, 0, 1), errors[..., :channels]

    def _kernels(self, kernels: np.ndarray) -> np.ndarray:
        return widened(kernels)[None]


class Transformed(Direct):
    """The same convolution in fewer products, after a Fourier transform of each column of the images."""

    def __init__(self, images: np.ndarray, weights: np.ndarray, margin: int) -> None:
        self._by = fourier.transforms(images.shape[1], weights.shape[2], margin)
        super().__init__(images, weights, margin)

    def outputs(self) -> np.ndarray:
        self._rows = _to_rows(self._by.of_inputs, self.padded[:, self.margin : -self.margin or None])
        return _from_rows(self._by.to_outputs, _convolved(self._rows, self._forwards))

    def outputs_abreast(self, images: np.ndarray) -> np.ndarray:
        rows = _to_rows(self._by.of_inputs, _padded(images, 0, self.margin) if self.margin else images)
        return _from_rows(self._by.to_outputs, _convolved_abreast(rows, self._forwards, len(self.weights)))

    def gradients(self, errors: np.ndarray, inputs_too: bool) -> tuple[np.ndarray, np.ndarray]:
        (outputs, channels, size, _), by = self.weights.shape, self._by
        rows = _to_rows(by.to_outputs.T, errors)
        of_rows = _of_kernels(self._rows, rows, 1, size).reshape(len(rows), 1, 1, size * channels, -1)
        weights = _from_rows(by.of_kernels.T, of_rows).reshape(size, size, channels, -1)
        if inputs_too:
            flipped = self._kernels(self.weights[..., ::-1].transpose(2, 3, 0, 1))
            padded = _padded(rows[:, :, 0, :, :outputs], 0, size - 1 - self.margin)[:, :, None]
            errors = _from_rows(by.of_inputs.T, _convolved(padded, flipped))
        return weights.transpose(3, 2, 0, 1), errors[..., :channels]

    def _kernels(self, kernels: np.ndarray) -> np.ndarray:
        wide = widened(kernels)
        return _to_rows(self._by.of_kernels, wide.reshape(1, self.size, -1, wide.shape[3])).reshape(
            -1, 1, *wide.shape[1:]
        )


def convolution(images: np.ndarray, weights: np.ndarray, margin: int) -> Direct:
    """The cheaper of the two ways. It is chosen by the shapes alone, so that results are reproducible."""
    (_, height, width, channels), outputs, size = images.shape, len(weights), weights.shape[2]
    new_height, rows = fourier.transforms(height, size, margin).to_outputs.shape
    direct = new_height * size * size * channels * outputs
    transformed = rows * (size * channels * outputs + height * channels + new_height * outputs)
    saves = transformed < (1 - _LEAST_SAVING) * direct and width * channels >= LANES
    return (Transformed if saves else Direct)(images, weights, margin)


def _convolved(padded: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Each of some batches of images with its own kernels (rows, columns, channels, outputs)."""
    (count, batch, height, width, _), (_, rows, columns, _, outputs) = padded.shape, kernels.shape
    windows, taps = _offsets(padded.shape[1:], rows, columns)
    out = aligned_empty((count, len(windows), outputs), _SINGLE)
    products.gathered_product(padded.reshape(count, -1), windows, taps, kernels.reshape(count, -1, outputs), out)
    return out.reshape(count, batch, height - rows + 1, width - columns + 1, outputs)


@kernel
def _convolved_abreast(padded: np.ndarray, kernels: np.ndarray, outputs: int) -> np.ndarray:
    """The same sums in the same order, for the kernels' first `outputs`."""
    (count, _, height, width, depth), (_, rows, columns, channels, stride) = padded.shape, kernels.shape
    out = aligned_empty((count, 1, height - rows + 1, width - columns + 1, outputs * WIDE), padded)
    window, run = aligned_empty((rows * columns * channels, WIDE), padded), columns * depth
    units, taps = np.arange(outputs), np.arange(len(window)) * stride
    for b in range(count):
        flat = kernels[b].ravel()
        for y in range(out.shape[2]):
            for x in range(out.shape[3]):
                for row in range(rows):
                    products.copy_run(padded, ((b * height + y + row) * width + x) * depth, window, row * run, run)
                products.product_into(flat, units, taps, window, out[b, 0, y, x].reshape(outputs, WIDE), 0)
    return out


def _of_kernels(padded: np.ndarray, errors: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The gradient of `_convolved`'s kernels."""
    (windows, taps), count, outputs = _offsets(padded.shape[1:], rows, columns), len(padded), errors.shape[-1]
    out = aligned_empty((count, len(taps), outputs), _SINGLE)
    products.gathered_product(padded.reshape(count, -1), taps, windows, errors.reshape(count, -1, outputs), out)
    return out.reshape(count, rows, columns, -1, outputs)


def _to_rows(matrix: np.ndarray, images: np.ndarray) -> np.ndarray:
    """The matrix times each image's columns. Each row of the results becomes a batch of images one pixel high."""
    batch, height, width, channels = images.shape
    out = aligned_empty((len(matrix), batch, width * channels), _SINGLE)
    _times_each(matrix, images.reshape(batch, height, -1), out.swapaxes(0, 1))
    return out.reshape(len(matrix), batch, 1, width, channels)


def _from_rows(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    count, batch, _, width, channels = rows.shape
    out = aligned_empty((batch, len(matrix), width * channels), _SINGLE)
    _times_each(matrix, rows.reshape(count, batch, -1).swapaxes(0, 1), out)
    return out.reshape(batch, len(matrix), width, channels)


def _times_each(matrix: np.ndarray, rights: np.ndarray, out: np.ndarray) -> None:
    starts, columns = _offsets((len(matrix), 1, 1, matrix.shape[1]), 1, 1)
    products.gathered_product(matrix.reshape(1, -1), starts, columns, rights, out)


@lru_cache(maxsize=512)
def _offsets(shape: tuple[int, ...], rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each window starts in the flattened images, and where each tap lies in a window."""
    index = np.arange(np.prod(shape)).reshape(shape)
    windows = index[:, : shape[1] - rows + 1, : shape[2] - columns + 1, 0]
    return windows.flatten(), index[0, :rows, :columns].flatten()


def zeros(shape: tuple[int, ...]) -> np.ndarray:
    """An array of zeros, followed in memory by the spare numbers that `sparse_backward` needs."""
    return aligned_zeros(shape, _SINGLE)


def _padded(images: np.ndarray, above: int, beside: int) -> np.ndarray:
    batch, height, width, channels = images.shape
    padded = (aligned_zeros if beside else aligned_empty)(
        (batch, height + 2 * above, width + 2 * beside, channels), _SINGLE
    )
    padded[:, above : above + height, beside : beside + width] = images
    return padded


def widened(array: np.ndarray) -> np.ndarray:
    """A contiguous copy, its last dimension padded with zeros to whole lanes."""
    spare = -array.shape[-1] % LANES
    wide = (aligned_zeros if spare else aligned_empty)((*array.shape[:-1], array.shape[-1] + spare), _SINGLE)
    wide[..., : array.shape[-1]] = array
    return wide
