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

from monna.backends.cpu.compiling import has_avx512, kernel

LANES = 16
# How many float32 numbers a register holds.
REGISTER = 16 if has_avx512() else 8
# Six sums of this many numbers fit the registers, beside their operands.
WIDE = 2 * REGISTER
# Callers leave out the typing context, which the declared type does not show.
intrinsic: Any = extending.intrinsic


class _Lanes(types.Type):
    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count))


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


def _address(context: Any, builder: Any, kinds: Any, arguments: Any) -> Any:
    """Of an array and offsets into it. They are added in turn, so that the first can be taken out of a loop."""
    address = context.make_array(kinds[0])(context, builder, arguments[0]).data
    for kind, offset in zip(kinds[1:], arguments[1:], strict=True):
        address = builder.gep(address, [context.cast(builder, offset, kind, types.intp)])
    return address


def _loaded(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _address(context, builder, signature.args[:2], arguments[:2])
    return builder.load(builder.bitcast(address, context.get_value_type(signature.return_type).as_pointer()), align=1)


def _in_every_lane(context: Any, builder: Any, lanes: _Lanes, number: Any) -> Any:
    blank, index = context.get_value_type(lanes)(ir.Undefined), ir.IntType(32)
    first = builder.insert_element(blank, number, index(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(index, lanes.count)([0] * lanes.count))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    return _Lanes(array.dtype)(array, offset), _loaded


@intrinsic
def load_like(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """As many numbers as the vector `like` has."""
    return like(array, offset, like), _loaded


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature.args[:2], arguments[:2])
        builder.store(arguments[2], builder.bitcast(address, arguments[2].type.as_pointer()), align=1)

    return types.void(array, offset, lanes), generate


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """The number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _in_every_lane(context, builder, signature.return_type, arguments[0])

    return _Lanes(number)(number), generate


@intrinsic
def splat_like(_: Any, number: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _in_every_lane(context, builder, like, arguments[0])

    return like(like.dtype, like), generate


@intrinsic
def number_at(_: Any, array: Any, start: Any, offset: Any) -> Any:
    """The number at start + offset, without the checks for a negative index that a slice and an index cost."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, arguments))

    return array.dtype(array, start, offset), generate


@intrinsic(prefer_literal=True)
def zero_lanes(_: Any, array: Any, count: Any) -> Any:
    """A vector of the array's kind of number. `count` is a constant."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return _Lanes(array.dtype, count.literal_value)(array, count), generate


@intrinsic
def width_of(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.intp, lanes.count)

    return types.intp(lanes), generate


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
        address = builder.bitcast(_address(context, builder, signature.args, arguments), ir.IntType(8).as_pointer())
        to_read, second_cache, of_data = map(ir.IntType(32), (0, 2, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[ir.IntType(32)] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, to_read, second_cache, of_data])

    return types.void(array, offset), generate
