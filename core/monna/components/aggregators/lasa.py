"""LASA, which judges the updates layer by layer."""

import numpy as np
import torch
from torch import Tensor

from monna import BatchedInbox, BelowOne, Positive, aggregator
from monna.components.aggregators.pre import clipping_factors
from monna.ops import on_device, sorted_rows

# Clipped lengths are equal but for this share of rounding, which must not set them apart.
_ROUNDING = 1e-6


@aggregator(bound="k > 2f", tune={"norm_radius": [1, 2]}, on_updates=True, tables=False, shortcuts=False, pure=True)
def lasa(
    inbox: BatchedInbox, *, sparsity: BelowOne = 0.3, norm_radius: Positive = 1.0, sign_radius: Positive = 1.0
) -> Tensor:
    """Keeps each update's largest entries, and in each layer averages the updates whose norm and signs are usual.

    This is layer-adaptive sparsified aggregation, from Xu, Zhang and Hu (2025). It follows the authors' code, and has
    its defaults. Each of the model's tensors is a layer.

    1. Broken updates are dropped, and the others are clipped to their median length.
    2. Each update's smallest entries are set to zero.
    3. In each layer, an update is kept if its norm and its sign purity both lie within so many standard deviations of
       their medians. The purity is the share of its entries other than zero that are positive.
    4. The layer's result is the mean of those that are kept, or of all if none is.

    The authors' code spares the biases in step 2, and clips to the lower of two middle lengths. It also drops what lies
    exactly on a threshold, which is kept here. A sender counts as flagged if most of its coordinates are left out.

    Args:
        sparsity: The share of an update's entries that are set to zero.
        norm_radius: How many deviations a layer's norm may lie from the median.
        sign_radius: The same for its sign purity.
    """
    updates, received = inbox.written_out()
    lengths = torch.linalg.vector_norm(updates, dim=1)
    layers = _sparsified(updates.where(lengths.isfinite()[:, None], 0), sparsity).split(inbox.layers.sizes, 1)

    # From here on, tensors are (r, layers, k), or broadcast to that.
    lengths = lengths.double()[received][:, None]
    sound = lengths.isfinite()
    factors = clipping_factors(lengths, _median(lengths, sound)) * sound
    norms = torch.stack([torch.linalg.vector_norm(layer, dim=1) for layer in layers], 1)[received].mT * factors
    purities = torch.stack([_purity(layer) for layer in layers], 1)[received].mT
    kept = _is_usual(norms, sound, norm_radius) & _is_usual(purities, sound, sign_radius)
    kept = torch.where(kept.any(2, keepdim=True), kept, sound)

    sizes = on_device(np.array(inbox.layers.sizes), kept)[:, None]
    inbox.flag((kept * sizes).sum(1) < inbox.layers.size / 2)
    weights = (kept * factors / kept.sum(2, keepdim=True).clamp(min=1)).to(updates.dtype)
    by_row = weights.new_zeros(inbox.r, len(layers), len(updates))
    by_row.scatter_add_(2, received[:, None].expand_as(weights), weights)
    return torch.cat([by_row[:, number] @ layer for number, layer in enumerate(layers)], 1)


def _sparsified(updates: Tensor, sparsity: float) -> Tensor:
    sizes = updates.detach().abs()
    least_kept = sorted_rows(sizes)[:, int(sparsity * updates.shape[1]), None]
    return updates * (sizes >= least_kept)


def _purity(layer: Tensor) -> Tensor:
    signs = layer.detach().sign()
    return (1 + signs.sum(1).double() / signs.abs().sum(1).clamp(min=1)) / 2


def _is_usual(values: Tensor, sound: Tensor, radius: float) -> Tensor:
    values, count = values.detach(), sound.sum(2, keepdim=True)
    mean = (values * sound).sum(2, keepdim=True) / count
    deviation = (((values - mean) * sound).square().sum(2, keepdim=True) / count).sqrt()
    median = _median(values, sound)
    return sound & ((values - median).abs() <= radius * deviation + _ROUNDING * median)


def _median(values: Tensor, sound: Tensor) -> Tensor:
    """Of the sound values, along the last dimension."""
    ranked, count = sorted_rows(values.where(sound, torch.inf)), sound.sum(2, keepdim=True).clamp(min=1)
    middle = torch.cat([count - 1, count], 2) // 2
    return ranked.take_along_dim(middle, 2).mean(2, keepdim=True)
