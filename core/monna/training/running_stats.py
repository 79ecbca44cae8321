"""What each node has of a model besides its parameters, as one flat vector that protocols can copy and average."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from monna.layers import Layers
from monna.torch_internals import is_batch_norm
from monna.training.buffers import Slot, untrained

# Whole numbers are split here, so that float64 holds both parts, and their means, to the last digit.
_SPLIT = 2**48


class RunningStats(Layers):
    """Copies a module's running statistics to and from a flat vector.

    The vector starts with the usual ones, whether or not they change: the persistent buffers of floats, and BatchNorm's
    counts. The `further` ones follow, which are any other tensors that are `changing`, such as a count or a flag. The
    vector is in float64 if there are such, and otherwise in float32. `caches` are left out.
    """

    def __init__(self, module: nn.Module, changing: Collection[str], caches: Collection[str]) -> None:
        candidates = {name: tensor for name, tensor in untrained(module).items() if name not in caches}
        saved = module.state_dict().keys() & dict(module.named_buffers()).keys()
        usual = {
            name: tensor
            for name, tensor in candidates.items()
            if name in saved and (tensor.is_floating_point() or name.endswith("num_batches_tracked"))
        }
        # Beside a count, a buffer may change only every so many steps.
        counting_layers = {_layer(name) for name in changing if name not in usual}
        self.further = {
            name: tensor
            for name, tensor in candidates.items()
            if name not in usual and (name in changing or (_layer(name) in counting_layers and _is_buffer(tensor)))
        }
        self.tensors = usual | self.further
        self.dtype = torch.float64 if self.further else torch.float32
        self._slots = {name: Slot(module, name) for name in self.tensors}
        self._origins = {name: tensor.long().clone() for name, tensor in self.further.items() if _is_whole(tensor)}
        super().__init__({name: tuple(self._numbers(name, tensor).shape) for name, tensor in self.tensors.items()})
        self.usual_size = sum(self.sizes[: len(usual)])
        self.counts = [name for name, tensor in usual.items() if not tensor.is_floating_point()]
        # A mean of BatchNorm's counts is no whole number, as torch's are. With a momentum, nothing reads them.
        self._unread_counts = [
            self[count]
            for name, layer in module.named_modules()
            if is_batch_norm(layer) and layer.momentum and (count := f"{name}.num_batches_tracked") in usual
        ]

    def load(self, row: Tensor) -> None:
        """Copies the row into the module."""
        for (name, slot), view in zip(self._slots.items(), self.views(row), strict=True):
            slot.write(self._values(name, view))

    @torch.no_grad()
    def save(self, row: Tensor) -> Tensor:
        """Copies the module's values into the row, and returns it."""
        fractions = [(span, row[span].frac()) for span in self._unread_counts]
        for (name, slot), view in zip(self._slots.items(), self.views(row), strict=True):
            if (tensor := slot.read()) is None:
                raise ValueError(f"The model changed the shape or type of its buffer {name}. Both must stay the same.")
            view.copy_(self._numbers(name, tensor))
        for span, fraction in fractions:
            row[span] += fraction
        return row

    def _numbers(self, name: str, tensor: Tensor) -> Tensor:
        """The tensor as real numbers. A whole number becomes its distance from its first value, in two parts."""
        if name in self._origins:
            distance = tensor.long() - self._origins[name]
            return torch.stack([distance.div(_SPLIT, rounding_mode="trunc"), distance.fmod(_SPLIT)])
        if self.tensors[name].is_complex():
            return torch.view_as_real(tensor.to(torch.complex128).resolve_conj())
        return tensor

    def _values(self, name: str, numbers: Tensor) -> Tensor:
        """The inverse of `_numbers`. A mean of whole numbers is rounded."""
        if name in self._origins:
            high, low = numbers
            rest = low + (high - high.round()) * _SPLIT
            return self._origins[name] + high.round().long() * _SPLIT + rest.round().long()
        if self.tensors[name].is_complex():
            return torch.complex(numbers[..., 0], numbers[..., 1])
        return numbers


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


def _is_buffer(tensor: Tensor) -> bool:
    return not isinstance(tensor, nn.Parameter)


def _is_whole(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())
