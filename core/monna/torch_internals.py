"""The one file that uses torch's private interface."""

from torch import Tensor, nn


def edits_of(tensor: Tensor) -> int:
    """How often the tensor has been written to in place."""
    return tensor._version


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def is_batch_norm(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.batchnorm._BatchNorm)
