"""A convolution along one axis as a few real products, by the discrete Fourier transform."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Transforms(NamedTuple):
    """The convolution of x with w is `to_outputs @ ((of_inputs @ x) * (of_kernels @ w))`."""

    of_inputs: np.ndarray
    of_kernels: np.ndarray
    to_outputs: np.ndarray


@lru_cache(maxsize=64)
def transforms(length: int, size: int, margin: int) -> Transforms:
    """For `length` inputs, a kernel of `size` taps, and `margin` zeros at each end."""
    period = length + margin  # on a circle, both ends share their zeros
    inputs, taps, outputs = np.arange(length), np.arange(size), np.arange(length + 2 * margin - size + 1) - margin
    products = []
    for frequency in range(period // 2 + 1):
        x, w, y = (np.exp(2j * np.pi * frequency / period * places) for places in (-inputs, taps, outputs))
        if 2 * frequency % period:
            # It stands for its conjugate too. Gauss's three real products make a complex one.
            y *= 2 / period
            products += [
                (x.real + x.imag, w.real, y.real - y.imag),
                (x.real, w.imag - w.real, -y.imag),
                (x.imag, w.real + w.imag, -y.real),
            ]
        else:
            products.append((x.real, w.real, y.real / period))
    of_inputs, of_kernels, of_outputs = (np.array(rows, np.float32) for rows in zip(*products, strict=True))
    return Transforms(of_inputs, of_kernels, of_outputs.T.copy())
