"""Software prefetching, for loops whose access order defeats the hardware prefetcher."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_CACHE_LINE_BYTES = 64
_I8, _I32 = ir.IntType(8), ir.IntType(32)


@intrinsic(prefer_literal=True)
def prefetch_bytes(context: Any, array: Any, offset: Any, byte_count: Any) -> Any:
    """Prefetch a constant `byte_count` from the flat element `offset` on. An invalid address does not fault."""
    if not isinstance(byte_count, types.IntegerLiteral):
        return None

    def emit_prefetches(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        start = builder.bitcast(builder.gep(data, [args[1]]), _I8.as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [start.type, _I32, _I32, _I32])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for byte_offset in range(0, byte_count.literal_value, _CACHE_LINE_BYTES):
            # The constants select a read, into all cache levels, of data.
            builder.call(prefetch, [builder.gep(start, [_I32(byte_offset)]), _I32(0), _I32(3), _I32(1)])

    return types.none(array, types.int64, byte_count), emit_prefetches
