"""A module's buffers and frozen parameters: the tensors that no gradient changes, though `forward` may."""

from collections.abc import Collection, Iterable, Mapping
from functools import reduce

import torch
from torch import Tensor, nn


class Slot:
    """Where a module holds the tensor of that name. `forward` may write to it, or put another in its place."""

    def __init__(self, module: nn.Module, name: str) -> None:
        *path, self._attribute = name.split(".")
        self._owner: nn.Module = reduce(getattr, path, module)  # a scripted module has no `get_submodule`
        self._tensor: Tensor = getattr(self._owner, self._attribute)

    def read(self) -> Tensor | None:
        """The tensor that is there now, or None if it has another shape or kind than the first."""
        held, tensor = getattr(self._owner, self._attribute, None), self._tensor
        if isinstance(held, Tensor) and held.shape == tensor.shape and torch.can_cast(held.dtype, tensor.dtype):
            return held
        return None

    @torch.no_grad()
    def write(self, values: Tensor) -> None:
        self._tensor.copy_(values)
        if getattr(self._owner, self._attribute, None) is not self._tensor:
            setattr(self._owner, self._attribute, self._tensor)


class Saved:
    """Copies of the module's tensors of these names, to compare with later and to put back."""

    def __init__(self, module: nn.Module, names: Iterable[str]) -> None:
        self._slots = {name: Slot(module, name) for name in names}
        self._values = {name: held.detach().clone() for name, held in self._held().items() if held is not None}

    def changed(self) -> set[str]:
        """The names of those that have kept their shape, but have other values."""
        now = {name: held for name, held in self._held().items() if held is not None}
        return {name for name, values in self._values.items() if name in now and _differs(now[name], values)}

    def reshaped(self) -> set[str]:
        """The names of those that have another shape or kind."""
        now = self._held()
        return {name for name, values in self._values.items() if getattr(now[name], "shape", None) != values.shape}

    def restore(self, names: Collection[str]) -> None:
        for name in names:
            self._slots[name].write(self._values[name])

    def _held(self) -> Mapping[str, Tensor | None]:
        return {name: slot.read() for name, slot in self._slots.items()}


def untrained(module: nn.Module) -> dict[str, Tensor]:
    """The buffers and the frozen parameters, apart from sparse ones and those of lazy layers that have not yet run."""
    frozen = {name: parameter for name, parameter in module.named_parameters() if not parameter.requires_grad}
    return {
        name: tensor
        for name, tensor in (dict(module.named_buffers()) | frozen).items()
        if not nn.parameter.is_lazy(tensor) and tensor.layout == torch.strided
    }


def _differs(now: Tensor, then: Tensor) -> bool:
    if now.shape != then.shape or torch.equal(now, then):
        return False
    both_nan = now.isnan() & then.isnan()
    return bool(((now != then) & ~both_nan).any())
