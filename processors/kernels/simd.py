"""Fixed-width vectors for kernels.

LLVM vectorises only loops much longer than ours, and keeps their sums in memory. A `load`ed vector stays in
registers, and has `+`, `-`, `*`, `minimum` and `maximum` with another vector or a number, in its own element type.
With plain loops in their place, the first stage took twice the CPU time on the `busy` town. In plain Python a vector
is an array.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

from femtowatch.processors.kernels.compiler import PLAIN_PYTHON


def intrinsic(plain: Callable[..., Any]) -> Callable[[Any], Any]:
    """Callers leave out an intrinsic's first parameter. `plain` does the same without the compiler."""
    return (lambda _: plain) if PLAIN_PYTHON else extending.intrinsic


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Lanes) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = builder.mul(arguments[1], arguments[1].type(lanes.count))
    return builder.bitcast(builder.gep(array.data, [row]), context.get_value_type(lanes).as_pointer())


@intrinsic(lambda array, row: np.array(array[row] if array.ndim > 1 else array))
def load(_: Any, array: Any, row: Any) -> Any:
    """A row of an array that is a record's field, and so has a known width. Row 0 of a flat one is all of it."""
    lanes = Lanes(array.dtype, array.shape[-1])

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, lanes), align=1)

    return lanes(array, types.intp), emit


@intrinsic(lambda array, row, lanes: np.copyto(array[row] if array.ndim > 1 else array, lanes, "unsafe"))
def store(_: Any, array: Any, row: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments, lanes), align=1)

    return (types.none(array, types.intp, lanes), emit) if lanes == Lanes(array.dtype, array.shape[-1]) else None


@intrinsic(lambda lanes: lanes.astype(np.uint16))
def widen(_: Any, lanes: Any) -> Any:
    """Bytes as 16-bit numbers."""
    wide = Lanes(types.uint16, lanes.count)
    return wide(lanes), lambda context, builder, _, arguments: builder.zext(arguments[0], context.get_value_type(wide))


@intrinsic(lambda text, at: np.uint64(int.from_bytes(text[at : at + 8].tobytes(), "little")))
def eight_bytes(_: Any, text: Any, at: Any) -> Any:
    """Those from `at` on as one number, in which the first is the lowest."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.gep(context.make_array(text)(context, builder, arguments[0]).data, [arguments[1]])
        number = builder.load(builder.bitcast(first, ir.IntType(64).as_pointer()), align=1)
        return number if sys.byteorder == "little" else builder.bswap(number)

    return types.uint64(text, types.intp), emit


@intrinsic(np.sum)
def total(_: Any, lanes: Any) -> Any:
    """The sum of 2ⁿ 32-bit floats. The upper half is added to the lower, so every processor rounds alike."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while half := vector.type.count // 2:
            places = ir.VectorType(ir.IntType(32), half)
            lower = builder.shuffle_vector(vector, vector, places(list(range(half))))
            upper = builder.shuffle_vector(vector, vector, places(list(range(half, 2 * half))))
            vector = builder.fadd(lower, upper)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return (types.float32(lanes), emit) if lanes.dtype == types.float32 else None


def minimum(lanes: Any, other: Any) -> Any:
    return np.minimum(lanes, other)


def maximum(lanes: Any, other: Any) -> Any:
    return np.maximum(lanes, other)


def _define(function: Any, on_floats: Callable[..., Any], on_unsigned: Callable[..., Any]) -> None:
    @type_callable(function)
    def _typing(_: Any) -> Any:
        return lambda lanes, other: lanes if isinstance(lanes, Lanes) else None

    @lower_builtin(function, Lanes, Lanes)
    @lower_builtin(function, Lanes, types.Number)
    def _emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (lanes, other_type) = signature.args
        (vector, other) = arguments
        if not isinstance(other_type, Lanes):
            number = context.cast(builder, other, other_type, lanes.dtype)
            first = builder.insert_element(vector, number, ir.IntType(32)(0))
            other = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes.count)(None))
        return (on_floats if isinstance(lanes.dtype, types.Float) else on_unsigned)(builder, vector, other)


_define(operator.add, lambda b, x, y: b.fadd(x, y), lambda b, x, y: b.add(x, y))
_define(operator.sub, lambda b, x, y: b.fsub(x, y), lambda b, x, y: b.sub(x, y))
_define(operator.mul, lambda b, x, y: b.fmul(x, y), lambda b, x, y: b.mul(x, y))
for _function, _sign in ((minimum, "<"), (maximum, ">")):
    _define(
        _function,
        lambda b, x, y, sign=_sign: b.select(b.fcmp_ordered(sign, x, y), x, y),
        lambda b, x, y, sign=_sign: b.select(b.icmp_unsigned(sign, x, y), x, y),
    )
