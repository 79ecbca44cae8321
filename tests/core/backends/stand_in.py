"""A device that computes with the CPU's numbers, and is as strict as CUDA about where they lie.

Its tensors refuse NumPy, and refuse to meet CPU tensors wherever CUDA's do. It takes the path that a GPU takes through
the simulator. It shows nothing of a GPU's speed, rounding or libraries.
"""

import warnings
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

DEVICE = torch.device("lazy", 0)
"""A name that every build of torch knows, and whose autograd needs no driver."""

aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_PRODUCTS = {aten.mm, aten.bmm, aten.mv, aten.dot, aten.addmm, aten.baddbmm}
_TAKE_CPU_SCALARS = {aten.fill_, aten.masked_fill_, aten.index_fill, aten.index_fill_, aten.where}
_MEDIANS = {aten.median.dim, aten.nanmedian.dim}


class OnDevice(Tensor):
    """`numbers` is a CPU tensor of the same shape and strides."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, numbers):
        layout = {"strides": numbers.stride(), "storage_offset": numbers.storage_offset(), "dtype": numbers.dtype}
        tensor = Tensor._make_wrapper_subclass(cls, numbers.shape, device=DEVICE, **layout)
        tensor.numbers = numbers
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        return _run(operation, arguments, keywords or {})

    # With these two, a module that moves here keeps its parameters' identity, and so its tied weights, as on CUDA.

    def __tensor_flatten__(self):
        return ["numbers"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnDevice(inner["numbers"])

    def __repr__(self):
        return f"OnDevice({self.numbers})"

    def tolist(self):
        return self.numbers.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.numbers.numpy().copy()

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        Tensor.data.__set__(self, other)
        self.numbers = other.numbers


@contextmanager
def plugged_in():
    """Within this, tensors can be made on `DEVICE`."""
    # Otherwise `torch.tensor(..., device=DEVICE)` would look for the device's own kernels.
    torch._C._set_only_lift_cpu_tensors(True)
    try:
        with _Factories():
            yield DEVICE
    finally:
        torch._C._set_only_lift_cpu_tensors(False)


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        return _run(operation, arguments, keywords or {})


def _run(operation, arguments, keywords):
    given = {}

    def unwrapped(value):
        if isinstance(value, OnDevice):
            given[id(value.numbers)] = value
            return value.numbers
        return type(value)(map(unwrapped, value)) if type(value) in (list, tuple) else value

    def wrapped(value):
        if isinstance(value, Tensor):
            return given[id(value)] if id(value) in given else OnDevice(value)
        return type(value)(map(wrapped, value)) if type(value) in (list, tuple) else value

    bare_arguments, bare_keywords = unwrapped(arguments), {key: unwrapped(each) for key, each in keywords.items()}
    ends_on_device = bool(given)
    if given:
        _check(operation, arguments, keywords)
    if target := keywords.get("device"):
        ends_on_device = target.type == DEVICE.type
        bare_keywords["device"] = torch.device("cpu") if ends_on_device else target
    if operation is aten.copy_.default:
        ends_on_device = isinstance(arguments[0], OnDevice)

    result = operation(*bare_arguments, **bare_keywords)
    if not ends_on_device:
        return result
    result = wrapped(result)
    if torch.Tag.inplace_view in operation.tags:
        return return_and_correct_aliasing(operation, arguments, keywords, result)
    return result


def _check(operation, arguments, keywords):
    """Fail or warn as CUDA would, for an operation that has a tensor of the device."""
    kind = operation.overloadpacket
    if kind is aten.copy_:
        return
    if kind in _INDEXING:  # Indices may come from the CPU, and so may a single value to put.
        strays = _on_cpu([arguments[0], *(each for each in arguments[2:3] if each.numel() != 1)])
    else:
        strays = _on_cpu([*arguments, *keywords.values()])
        if strays and (torch.Tag.pointwise in operation.tags or kind in _TAKE_CPU_SCALARS):
            written = [arguments[0] if kind.__name__.endswith("_") else None, keywords.get("out")]
            strays = [each for each in strays if each.ndim] + _on_cpu(written)
    if strays:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} found {DEVICE} and cpu.")
    if kind in _PRODUCTS and not (arguments[0].is_floating_point() or arguments[0].is_complex()):
        raise RuntimeError(f"{operation} is not implemented for {arguments[0].dtype} on a GPU.")
    if operation in _MEDIANS and torch.are_deterministic_algorithms_enabled():
        warnings.warn("median CUDA with indices output does not have a deterministic implementation", stacklevel=1)


def _on_cpu(values):
    found = []
    for value in values:
        if type(value) in (list, tuple):
            found += _on_cpu(value)
        elif isinstance(value, Tensor) and not isinstance(value, OnDevice):
            found.append(value)
    return found
