"""Sixteen numbers in one vector, for kernels that the compiler does not vectorise by itself.

LLVM maps them onto the processor's registers. Offsets count elements in memory from an array's first.
Numba's cache does not notice edits to this file: delete this folder's __pycache__ after one.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

from monna.backends.cpu.compiling import kernel

LANES = 16
# Callers leave out the typing context, which the declared type does not show.
intrinsic: Any = extending.intrinsic


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


@kernel
def aligned_empty(shape: tuple[int, ...], like: np.ndarray) -> np.ndarray:
    """A new array that starts on a cache line, so that no whole vector straddles two. LANES spare zeros follow it."""
    size = 1
    for length in shape:
        size *= length
    space = np.empty(size + 2 * LANES, like.dtype)
    start = -np.int64(space.ctypes.data) % 64 // space.itemsize
    for at in range(start + size, len(space)):
        space[at] = 0
    return space[start : start + size].reshape(shape)


@kernel
def aligned_zeros(shape: tuple[int, ...], like: np.ndarray) -> np.ndarray:
    array = aligned_empty(shape, like)
    for at in range(array.size):
        array.flat[at] = 0
    return array


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), context.get_value_type(_Lanes(array.dtype)).as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return _Lanes(array.dtype)(array, offset), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    return types.void(array, offset, lanes), generate


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """The number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        blank, index = context.get_value_type(signature.return_type)(ir.Undefined), ir.IntType(32)
        first = builder.insert_element(blank, arguments[0], index(0))
        return builder.shuffle_vector(first, blank, ir.VectorType(index, LANES)([0] * LANES))

    return _Lanes(number)(number), generate


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, by halves."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (rest,), index = arguments, ir.IntType(32)
        while half := rest.type.count // 2:
            halves = (ir.VectorType(index, half)(list(range(start, start + half))) for start in (0, half))
            rest = builder.fadd(*(builder.shuffle_vector(rest, rest, places) for places in halves))
        return builder.extract_element(rest, index(0))

    return lanes.dtype(lanes), generate


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if left < right else otherwise`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return then(left, right, then, otherwise), generate


def _arithmetic(symbols: tuple[Callable[..., Any], ...], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])  # lets a + b * c fuse

        return left(left, right), generate

    def for_lanes(left, right):  # type: ignore[no-untyped-def]  # Numba matches this signature with the lambda's
        return (lambda left, right: apply(left, right)) if isinstance(left, _Lanes) and left == right else None

    for symbol in symbols:
        overload(symbol)(for_lanes)


_arithmetic((operator.add, operator.iadd), "fadd")
_arithmetic((operator.sub,), "fsub")
_arithmetic((operator.mul,), "fmul")
_arithmetic((operator.truediv,), "fdiv")


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Starts to fetch that place into the second cache, while the arithmetic goes on. It may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), ir.IntType(8).as_pointer())
        to_read, second_cache, of_data = map(ir.IntType(32), (0, 2, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[ir.IntType(32)] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, to_read, second_cache, of_data])

    return types.void(array, offset), generate
