"""Codecs that send every entry in a few bits. Each is the last stage of its link."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from monna import FLOAT_BITS, BelowOne, Codec, Count, Key, Positive, PositiveShare, Wire, codec
from monna.components.codecs.hadamard import hadamard, padded_size
from monna.components.codecs.sparsifiers import SEED_BITS, share_of
from monna.ops import largest, sorted_rows

Bits = Annotated[int, Field(ge=1, le=16)]


@codec(pure=True)
class Linear(Codec):
    """Rounds each entry to one of 2^bits even levels, from the tensor's minimum to its maximum.

    A tensor of m entries costs `bits * m + 64` bits.

    Args:
        bits: The bits for each entry, from 1 to 16.
        stochastic: Whether to round at random, which has no bias.
        hadamard: Whether to apply random signs and an orthonormal Hadamard transform first. This rounds m up to a power
            of two, and costs 64 more bits.
    """

    bits: Bits = 8
    stochastic: bool = False
    hadamard: bool = False

    def transmit(self, values: Tensor, wire: Wire) -> Tensor:
        key = wire.key("rounding") if self.stochastic else None
        if not self.hadamard:
            return _spanning(values, self.bits, key)
        size = values.shape[1]
        signs = torch.ones_like(values).copysign_(wire.key("signs").uniform(values).sub_(0.5))
        rotated = hadamard(pad(values * signs, (0, padded_size(size) - size)))
        return hadamard(_spanning(rotated, self.bits, key))[:, :size] * signs

    def cost(self, size: int) -> int:
        return 2 * FLOAT_BITS + (self.bits * padded_size(size) + SEED_BITS if self.hadamard else self.bits * size)


@codec(pure=True)
class Cosine(Codec):
    """Rounds each entry's angle, arccos(x/‖x‖), to one of 2^bits even levels.

    This is CosSGD, from He et al. (2020). The levels span a range that is symmetric about π/2. A tensor of m entries
    costs `bits * m + 64` bits.

    Args:
        bits: The bits for each entry, from 1 to 16.
        clip_top: The share of the largest entries that the range leaves out. They are clipped to it.
        stochastic: Whether to round at random, not to the nearest level.
    """

    bits: Bits = 8
    clip_top: BelowOne = 0.01
    stochastic: bool = False

    def transmit(self, values: Tensor, wire: Wire) -> Tensor:
        norm = _norms(values)
        # The angle's distance from π/2, which float32 resolves far better than the angle.
        angles = (values / norm).clamp_(-1, 1).asin_()
        inside = largest(angles, int(self.clip_top * values.shape[1]) + 1)
        edge = angles.gather(1, inside).abs_().amin(1, keepdim=True)
        key = wire.key if self.stochastic else None
        return _levels(angles.clamp_(-edge, edge), -edge, edge, self.bits, key).sin_().mul_(norm)

    def cost(self, size: int) -> int:
        return 2 * FLOAT_BITS + self.bits * size


@codec("kmeans", pure=True)
class KMeans(Codec):
    """Rounds each entry to the nearest of 2^bits values that are fitted to the tensor.

    A tensor of m entries costs `bits * m + 32 * 2^bits` bits.

    Args:
        bits: The bits for each entry, from 1 to 8.
        iterations: The steps of Lloyd's algorithm, which starts from even levels.
    """

    bits: Annotated[int, Field(ge=1, le=8)] = 4
    iterations: Count = 10

    def transmit(self, values: Tensor, wire: Wire) -> Tensor:
        values = values.contiguous()
        ranked = sorted_rows(values)
        sums = pad(ranked.cumsum(1, dtype=torch.float64), (1, 0))
        book = ranked[:, :1].lerp(ranked[:, -1:], torch.linspace(0, 1, 1 << self.bits, device=values.device))
        for _ in range(self.iterations):
            inner = torch.searchsorted(ranked, _midpoints(book), right=True)
            edges = pad(pad(inner, (1, 0)), (0, 1), value=values.shape[1])
            counts = edges.diff()
            book = torch.where(counts > 0, sums.gather(1, edges).diff() / counts, book).to(values.dtype)
        return book.gather(1, torch.searchsorted(_midpoints(book), values))

    def cost(self, size: int) -> int:
        return (FLOAT_BITS << self.bits) + self.bits * size


@codec(pure=True)
class Mixed(Codec):
    """Sends the largest entries finely and the rest coarsely, each part as `linear` does.

    This definition is the project's own. Besides the entries' bits, a tensor of m entries costs m bits for a mask, and
    128 for the two ranges.

    Args:
        bits: The bits for each of the largest entries, from 1 to 16.
        bits_low: The bits for each of the others, from 1 to 16.
        share: The share of the entries that count as the largest.
    """

    bits: Bits = 8
    bits_low: Bits = 2
    share: PositiveShare = 0.1

    def transmit(self, values: Tensor, wire: Wire) -> Tensor:
        top = largest(values, share_of(self.share, values.shape[1]))
        low = values.scatter(1, top, torch.inf).amin(1, keepdim=True)
        high = values.scatter(1, top, -torch.inf).amax(1, keepdim=True)
        rest = _levels(values, low, high, self.bits_low, None)
        return rest.scatter_(1, top, _spanning(values.gather(1, top), self.bits, None))

    def cost(self, size: int) -> int:
        top = share_of(self.share, size)
        return 4 * FLOAT_BITS + size + self.bits * top + self.bits_low * (size - top)


@codec(pure=True)
class Qsgd(Codec):
    """Sends the norm, and for each entry a sign and |x|/‖x‖, rounded at random and without bias.

    From Alistarh et al. (2017). A tensor of m entries costs `bits * m + 32` bits.

    Args:
        bits: The bits for each entry, from 2 to 16. One is the sign, which leaves 2^(bits - 1) levels.
    """

    bits: Annotated[int, Field(ge=2, le=16)] = 8

    def transmit(self, values: Tensor, wire: Wire) -> Tensor:
        top = (1 << self.bits - 1) - 1
        step = _norms(values) / top
        return wire.key.uniform(values).addcdiv_(values, step).floor_().clamp_(-top, top).mul_(step)

    def cost(self, size: int) -> int:
        return FLOAT_BITS + self.bits * size


@codec(pure=True)
class Lattice(Codec):
    """Sends each entry's place on a lattice modulo 2^bits, and the receiver takes the match nearest its own model.

    From Davies et al. (2021). The code is `round(x / step) mod 2^bits`, so a tensor of m entries costs `bits * m` bits.
    It is decoded rightly while the two models differ by under `step * 2^bits / 2`. A change of model is decoded near
    zero. The metrics `uplink_decoded_wrongly` and `downlink_decoded_wrongly` give the share of mistakes so far.

    It must be the only stage. It works on the uplink of `monna`, `gossip`, `fedavg` and `fedbuff`, and both ways in
    `quafl`.

    Args:
        bits: The bits for each entry, from 1 to 16.
        step: The distance between the lattice's points.
    """

    bits: Bits = 8
    step: Positive = 1e-3

    needs_reference: ClassVar[bool] = True

    def transmit(self, values: Tensor, wire: Wire) -> Tensor:
        assert wire.reference is not None
        period, sent = 1 << self.bits, (values / self.step).round_()
        code = sent.sub((sent / period).floor_(), alpha=period)
        laps = (wire.reference / self.step).sub_(code).div_(period).round_()
        decoded = code.add_(laps, alpha=period)
        wire.count_wrong(sent.ne_(decoded).sum(1).long())
        return decoded.mul_(self.step)

    def cost(self, size: int) -> int:
        return self.bits * size


def _spanning(values: Tensor, bits: int, key: Key | None) -> Tensor:
    return _levels(values, values.amin(1, keepdim=True), values.amax(1, keepdim=True), bits, key)


def _levels(values: Tensor, low: Tensor, high: Tensor, bits: int, key: Key | None) -> Tensor:
    """Rounds to 2^bits even levels from `low` to `high`: at random with a key, else to the nearest."""
    top = (1 << bits) - 1
    step = (high / top - low / top).clamp_(min=torch.finfo(values.dtype).tiny)
    position = (values - low).div_(step)
    code = position.round_() if key is None else position.add_(key.uniform(values)).floor_()
    return code.clamp_(0, top).mul_(step).add_(low)


def _norms(values: Tensor) -> Tensor:
    """Each row's norm, or 1 for a row of zeros. It is right also where the squares would overflow or vanish."""
    scale = values.abs().amax(1, keepdim=True)
    norms = torch.linalg.vector_norm(values / scale, dim=1, keepdim=True) * scale
    return torch.where(scale > 0, norms, 1)


def _midpoints(book: Tensor) -> Tensor:
    return book[:, :-1].lerp(book[:, 1:], 0.5)
