"""Asks the processor for memory that a kernel will soon read.

The state of a large network does not fit its caches. Asked for a report ahead, the loads overlap
with each other and with the work on the report at hand. No result depends on it.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from femtowatch.processors.kernels.simd import intrinsic

_LINE_BYTES = 64
_READ, _ALL_LEVELS, _DATA = map(ir.IntType(32), (0, 3, 1))


@intrinsic(lambda array, index, size: None)
def prefetch(_: Any, array: Any, index: Any, size: Any) -> Any:
    """The first `size` bytes of `array[index]`. An index that is out of bounds does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        held = context.make_array(array)(context, builder, arguments[0])
        (index, size) = arguments[1:]
        offset = builder.mul(index, builder.extract_value(held.strides, 0))
        first = builder.gep(builder.bitcast(held.data, cgutils.voidptr_t), [offset])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[ir.IntType(32)] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        end = builder.add(size, size.type(_LINE_BYTES - 1))  # they may begin anywhere in a line
        with cgutils.for_range_slice(builder, size.type(0), end, size.type(_LINE_BYTES)) as (at, _):
            builder.call(hint, [builder.gep(first, [at]), _READ, _ALL_LEVELS, _DATA])
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp), emit
