"""Codecs that send some of the entries, as floats or through the stages after them."""

import numpy as np
import torch
from torch import Tensor

from monna import Codec, PositiveShare, Wire, codec
from monna.ops import largest, on_device

SEED_BITS = 64


class Sparsifier(Codec):
    """Base of the codecs that send some of the entries. They hand those to the next stage, if there is one.

    Args:
        keep: The share of each tensor's entries that is sent. At least one is.
        error_feedback: Whether to add to each message all that the sender's last one lost, in later stages too. This
            memory is an (n, d) matrix in each checkpoint.
    """

    keep: PositiveShare = 0.1
    error_feedback: bool = False

    def choose(self, values: Tensor, count: int, wire: Wire) -> Tensor:
        raise NotImplementedError

    def gain(self, size: int) -> float:
        return 1

    def transmit(self, values: Tensor, wire: Wire) -> Tensor:
        if wire.memory is not None:
            values = values + wire.memory
        size = values.shape[1]
        chosen = self.choose(values, self.passes_on(size), wire)
        kept = wire.onward(values.gather(1, chosen)) * self.gain(size)
        decoded = values.new_zeros(values.shape).scatter_(1, chosen, kept)
        if wire.memory is not None:
            torch.sub(values, decoded, out=wire.memory)
        return decoded

    def passes_on(self, size: int) -> int:
        return share_of(self.keep, size)

    def remembers(self) -> bool:
        return self.error_feedback


@codec(pure=True)
class RandK(Sparsifier):
    """Sends a random share of the entries, scaled up so that there is no bias.

    From Stich et al. (2018). With `error_feedback` they are not scaled, since the memory would then grow without bound.
    A tensor costs 64 bits for the seed, and 32 for each entry that is kept, unless a later stage encodes those.
    """

    def choose(self, values: Tensor, count: int, wire: Wire) -> Tensor:
        rng = wire.key.rng()
        chosen = [rng.choice(values.shape[1], count, replace=False, shuffle=False) for _ in range(len(values))]
        return on_device(np.stack(chosen), values)

    def gain(self, size: int) -> float:
        return 1 if self.error_feedback else size / self.passes_on(size)

    def cost(self, size: int) -> int:
        return SEED_BITS


@codec(pure=True)
class TopK(Sparsifier):
    """Sends the entries that are largest in magnitude, with their indices.

    From Stich et al. (2018). In a tensor of m entries, each one that is kept costs ⌈log₂ m⌉ bits for its index, and 32
    for its value, unless a later stage encodes that.

    Example:
        ```yaml
        trial:
          uplink: [{name: top_k, keep: 0.05, error_feedback: true}, linear]
        ```
    """

    def choose(self, values: Tensor, count: int, wire: Wire) -> Tensor:
        return largest(values, count)

    def cost(self, size: int) -> int:
        return self.passes_on(size) * (size - 1).bit_length()


def share_of(share: float, size: int) -> int:
    """How many of `size` entries make up that share. It is at least one."""
    return max(1, round(share * size))
