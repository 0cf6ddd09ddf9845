"""Vectors of uint32 that span several registers, for hashes.

A hash is one long chain of dependent instructions. LLVM splits a wide vector into interleaved chains, which keep all
of the processor's vector units busy. The operators of `simd` apply.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from jaxops._kernels.cpu import simd

REGISTER_COUNT = 4
LANE_COUNT = REGISTER_COUNT * simd.get_lane_count("uint32")

_WIDE_VECTOR = simd.Vector(types.uint32, LANE_COUNT)


@intrinsic
def make_lane_indices(context: Any) -> Any:
    """The vector 0, 1, 2, ..."""
    return _WIDE_VECTOR(), lambda context, *_: ir.Constant(
        context.get_value_type(_WIDE_VECTOR), list(range(LANE_COUNT))
    )


@intrinsic
def store_vector(context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a wide vector into an array of uint32, starting at a flat offset."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # Computing the last register's address too checks its bounds under NUMBA_BOUNDSCHECK=1.
        last = builder.add(args[1], args[1].type(LANE_COUNT - LANE_COUNT // REGISTER_COUNT))
        pointer, _ = (simd.get_vector_pointer(context, builder, array, args[0], start) for start in (args[1], last))
        builder.store(args[2], builder.bitcast(pointer, args[2].type.as_pointer()), align=1)

    return types.none(array, types.int64, _WIDE_VECTOR), emit_code
