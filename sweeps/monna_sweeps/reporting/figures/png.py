"""Writing a PNG. Pillow tries each filter on each row, and takes three times as long for a file no smaller."""

from __future__ import annotations

import struct
import zlib

import numpy as np

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_BITS, _RGB, _METRE = 8, 2, 1
_INCHES_A_METRE = 1 / 0.0254
# The last of zlib's fast levels.
_COMPRESSION = 3


def encoded(pixels: np.ndarray, dots_per_inch: int) -> bytes:
    """`pixels` are rows of red, green, blue and alpha, and opaque."""
    height, width, _ = pixels.shape
    # Each row starts with the number of its filter, and 0 is none.
    rows = np.zeros((height, 1 + 3 * width), np.uint8)
    for colour in range(3):
        rows[:, 1 + colour :: 3] = pixels[:, :, colour]
    dots_a_metre = round(dots_per_inch * _INCHES_A_METRE)
    chunks = [
        _chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, _BITS, _RGB)),
        _chunk(b"pHYs", struct.pack(">IIB", dots_a_metre, dots_a_metre, _METRE)),
        _chunk(b"IDAT", zlib.compress(rows.data, _COMPRESSION)),
        _chunk(b"IEND", b""),
    ]
    return b"".join([_SIGNATURE, *chunks])


def _chunk(kind: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)
