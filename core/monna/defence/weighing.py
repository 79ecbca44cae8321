"""What a rule's weights say of an exchange."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from monna.ops import on_device


@dataclass(frozen=True)
class Weighing:
    """The `weights` (r, m) that some receivers gave a pool's vectors, of which the first are `honest`."""

    weights: Tensor
    honest: int
    pivots: np.ndarray


def shared_out(weights: Tensor, received: Tensor) -> Tensor:
    """(r, k), from those (r, m) of the pool. Attackers that send one vector share its row, and so its weight."""
    copies = torch.zeros_like(weights).scatter_add_(1, received, weights.new_ones(received.shape))
    return (weights / copies).gather(1, received)


def attackers_share(weighings: Sequence[Weighing]) -> Tensor:
    shares = [each.weights[:, each.honest :].abs().sum(1) / each.weights.abs().sum(1) for each in weighings]
    return torch.cat(shares).nan_to_num(0).mean()


def isolated_share(weighings: Sequence[Weighing]) -> Tensor:
    """Of the receivers that took nothing from any honest neighbour."""
    of_others = [
        each.weights[:, : each.honest].scatter(1, on_device(each.pivots[:, None], each.weights), 0)
        for each in weighings
    ]
    return torch.cat([(weights == 0).all(1) for weights in of_others]).double().mean()
