"""Keeping float32 at its 24 bits, where torch may round it to TF32's 11 or to bfloat16's 8.

torch has an older and a newer set of flags for this, and reading an older one raises while the two disagree. So both
are set here, and the older ones are read only once the newer ones are known.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

_backends: Any = torch.backends
_PRODUCTS = _backends.cuda.matmul, _backends.mkldnn.matmul
_CONVOLUTIONS = _backends.cudnn.conv, _backends.cudnn.rnn


@contextmanager
def full_products() -> Iterator[None]:
    """Within this, matrix products keep all their digits. A distance that comes from inner products needs them."""
    if all(flag.fp32_precision in ("none", "ieee") for flag in _PRODUCTS):
        yield
        return
    with _set(_PRODUCTS, "ieee"):
        older = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("highest")
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(older)


@contextmanager
def convolutions(allow_tf32: bool) -> Iterator[None]:
    """Within this, cuDNN's convolutions and recurrent layers use TF32, or do not."""
    with _set(_CONVOLUTIONS, "ieee"):
        try:
            older = torch.backends.cudnn.allow_tf32
        except RuntimeError:  # It disagrees with what was just set.
            older = True
        torch.backends.cudnn.allow_tf32 = allow_tf32
        try:
            with _set(_CONVOLUTIONS, "tf32" if allow_tf32 else "ieee"):
                yield
        finally:
            torch.backends.cudnn.allow_tf32 = older


@contextmanager
def _set(flags: Sequence[Any], precision: str) -> Iterator[None]:
    before = [flag.fp32_precision for flag in flags]
    for flag in flags:
        flag.fp32_precision = precision
    try:
        yield
    finally:
        for flag, value in zip(flags, before, strict=True):
            # A flag that has followed the one for all of torch goes on following it.
            flag.fp32_precision = "none"
            if flag.fp32_precision != value:
                flag.fp32_precision = value
