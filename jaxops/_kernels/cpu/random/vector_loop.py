"""A Numba intrinsic that applies a scalar program to arrays."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.random.vector_program import VectorEvaluator
from jaxops._primitives.random.scalar_program import trace_program

# A program is a long chain of dependent instructions. A wide vector interleaves one chain for each of its registers.
_REGISTER_COUNT = 4
MAX_LANE_COUNT = _REGISTER_COUNT * simd.get_lane_count(np.uint32)


def define_vector_loop(function: Callable[..., Any], dtypes: tuple[np.dtype, ...], *, is_strict: bool = True) -> Any:
    """An intrinsic `(count, output, operands)` that sets `output[i] = function(operands[0][i], ...)` up to `count`.

    It processes whole vectors, so each array must extend to a multiple of `MAX_LANE_COUNT`. An operand is a vector, an
    integer for all lanes or, at the end, a matrix with a row for each remaining parameter of `function`. Arrays are
    reinterpreted as `dtypes`, and `output` as the type of the result.
    """
    lane_count = _REGISTER_COUNT * min(map(simd.get_lane_count, dtypes))

    def emit_loop(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (count, output, operands), (_, output_type, operand_types) = arguments, signature.args
        evaluator, index_type = VectorEvaluator(builder, lane_count, is_strict), count.type
        operands = list(zip(operand_types, cgutils.unpack_tuple(builder, operands)))

        def get_pointer(array_type: Any, array: Any, row: int, column: Any, vector_type: Any) -> Any:
            array = context.make_array(array_type)(context, builder, array)
            offset = builder.add(
                builder.mul(builder.extract_value(array.shape, array_type.ndim - 1), index_type(row)), column
            )
            if numba.config.BOUNDSCHECK:
                cgutils.do_boundscheck(context, builder, builder.add(offset, index_type(lane_count - 1)), array.nitems)
            return builder.bitcast(builder.gep(array.data, [offset]), vector_type.as_pointer())

        def load_operand(position: int, column: Any) -> Any:
            row = max(position - len(operands) + 1, 0)
            (operand_type, operand), vector_type = operands[position - row], evaluator.get_vector_type(dtypes[position])
            if not isinstance(operand_type, types.Array):
                scalar = context.cast(builder, operand, operand_type, numba.from_dtype(dtypes[position]))
                return evaluator.broadcast_scalar(scalar)
            return builder.load(get_pointer(operand_type, operand, row, column, vector_type), align=1)

        with cgutils.for_range_slice(builder, index_type(0), count, index_type(lane_count)) as (column, _):
            vectors = (load_operand(position, column) for position in range(len(dtypes)))
            (result,) = evaluator.evaluate_program(trace_program(function, dtypes), *vectors)
            if result.type.element == ir.IntType(1):
                result = builder.zext(result, evaluator.get_vector_type(np.dtype(np.uint8)))
            builder.store(result, get_pointer(output_type, output, 0, column, result.type), align=1)

    @intrinsic
    def run_vector_loop(context: Any, count: Any, output: Any, operands: Any) -> Any:
        return types.none(types.int64, output, operands), emit_loop

    return run_vector_loop
