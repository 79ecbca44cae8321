"""Copying users' modules, since their function may hand out one module, or one backbone, to every trial."""

import copy
from typing import Any

from torch import Tensor, nn


def copied(module: nn.Module) -> nn.Module:
    # deepcopy refuses a lazy layer's buffers, and the weight that the old `weight_norm` works out.
    ready: dict[int, Any] = {}
    for layer in module.modules():
        for tensor in (*layer.buffers(recurse=False), *vars(layer).values()):
            if isinstance(tensor, nn.UninitializedBuffer):
                ready[id(tensor)] = nn.UninitializedBuffer()
            elif isinstance(tensor, Tensor) and not tensor.is_leaf:
                ready[id(tensor)] = tensor.detach().clone()
    return copy.deepcopy(module, ready)
