"""Two primitives: the reduction of a matrix's rows by segment id, and the gather that transposes their sum.

The reduction gives `reduced` for ids and data, and `counts` for ids alone. Ids that are out of range are dropped.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from jaxops._core.implementation import (
    LoweringContext,
    Outputs,
    define_jax_implementation,
    define_reference,
    define_sharded_implementation,
)
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.padding import take_rows
from jaxops._core.primitive import OutputTypes, Primitive, map_over_batch
from jaxops._primitives.segments import float_sum
from jaxops._primitives.segments.product_derivative import multiply_other_factors
from jaxops._primitives.segments.scatter import (
    convert_ids,
    is_in_range,
    scatter_counts,
    scatter_into_replicas,
    scatter_rows,
)
from jaxops._primitives.summation import MAX_SEQUENTIAL_TERM_COUNT


def _get_output_types(ids: Any, data: Any = None, *, segment_count: int, reduction: str) -> OutputTypes:
    if data is None:
        return {"counts": ((segment_count,), np.int32)}
    return {"reduced": ((segment_count, data.shape[-1]), data.dtype)}


def _is_long_float_sum(ids: Any, data: Any = None, *, segment_count: int, reduction: str) -> bool:
    """Whether the rounding error of a plain scatter could exceed that of `jnp.sum`."""
    is_short = isinstance(ids.shape[-1], int) and ids.shape[-1] <= MAX_SEQUENTIAL_TERM_COUNT
    is_float_sum = data is not None and reduction == "add" and jnp.issubdtype(data.dtype, jnp.inexact)
    return is_float_sum and segment_count > 0 and not is_short


def _compute_reduction(
    sum_floats: Callable[..., jax.Array], context: LoweringContext, ids: jax.Array, data: Any = None, **params: Any
) -> Outputs:
    segment_count = params["segment_count"]
    ids = convert_ids(ids, segment_count)
    if data is None:
        return {"counts": map_over_batch(context, functools.partial(scatter_counts, segment_count=segment_count), ids)}
    is_column = data.shape[-1] == 1
    rows = data[..., 0] if is_column else data  # XLA scatters scalars faster than rows of one element
    if _is_long_float_sum(ids, data, **params):
        reduced = sum_floats(context, ids, rows, segment_count)
    else:
        reduced = map_over_batch(context, functools.partial(scatter_rows, **params), ids, rows)
    return {"reduced": reduced[..., None] if is_column else reduced}


def _get_plain_scatter_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
    return None if _is_long_float_sum(*operands, **params) else "a plain scatter is accurate"


def _get_float64_unsupported_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
    reason = _get_plain_scatter_reason(context, *operands, **params)
    return reason or (None if operands[1].dtype == np.float32 else f"the data is {operands[1].dtype}")


def _get_chunks_unsupported_reason(context: LoweringContext, ids: Any, *data: Any, **params: Any) -> str | None:
    if context.is_partitioned or not isinstance(ids.shape[-1], int):
        return "the program is partitioned, or the row count is symbolic"
    return _get_float64_unsupported_reason(context, ids, *data, **params)


# From this many columns on, counting the ids costs less than converting the data to float64.
_MIN_COUNTED_WIDTH = 4
# With fewer rows than this for each segment, a table in float64 costs more than counting the ids.
_MIN_ROWS_PER_FLOAT64_SEGMENT = 8


def _get_float64_unprofitable_reason(context: LoweringContext, ids: Any, data: Any, **params: Any) -> str | None:
    is_narrow = isinstance(data.shape[-1], int) and data.shape[-1] < _MIN_COUNTED_WIDTH
    return None if is_narrow else f"there are {_MIN_COUNTED_WIDTH} columns or more"


def _get_conditional_unprofitable_reason(context: LoweringContext, ids: Any, data: Any, **params: Any) -> str | None:
    if context.is_partitioned:
        return "the condition would need a collective"
    n = ids.shape[-1]
    is_sparse = isinstance(n, int) and n < _MIN_ROWS_PER_FLOAT64_SEGMENT * params["segment_count"]
    prefers_float64 = data.dtype == np.float32 and not _get_float64_unprofitable_reason(context, ids, data)
    return "a scatter in float64 is faster" if prefers_float64 and not is_sparse else None


def _get_sharded_unsupported_reason(context: LoweringContext, ids: Any, *data: Any, **params: Any) -> str | None:
    if context.batch_shape or ids.shape[-1] % context.shard_count != 0:
        return "there is a batch, or the shard count does not divide the rows"
    return _get_plain_scatter_reason(context, ids, *data, **params)


def _reduce_into_replicas(context: LoweringContext, ids: jax.Array, data: Any = None, **params: Any) -> Outputs:
    """A GPU fuses the conversion to float64 into the scatter, so that it adds no pass over the data."""
    ids = convert_ids(ids, params["segment_count"])
    scatter: Callable[..., jax.Array] = functools.partial(scatter_into_replicas, **params)
    if data is None:
        return {"counts": map_over_batch(context, lambda ids: scatter(ids, jnp.ones_like(ids)), ids)}
    dtype = np.float64 if _is_long_float_sum(ids, data, **params) else data.dtype
    with jax.enable_x64(True):
        return {"reduced": map_over_batch(context, scatter, ids, data.astype(dtype)).astype(data.dtype)}


def _get_replicas_unsupported_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
    if context.is_partitioned:
        return "the program is partitioned"
    is_long_sum = _is_long_float_sum(*operands, **params)
    return _get_float64_unsupported_reason(context, *operands, **params) if is_long_sum else None


segment_p = Primitive(
    "segment",
    1,
    _get_output_types,
    [
        define_cpu_kernel("cpu:segment", "segments.reduction"),
        define_jax_implementation(
            "conditional_tree",
            functools.partial(_compute_reduction, float_sum.sum_by_tree_if_needed),
            platforms=("cpu",),  # elsewhere a condition synchronises with the host
            get_unsupported_reason=_get_plain_scatter_reason,
            get_unprofitable_reason=_get_conditional_unprofitable_reason,
        ),
        define_jax_implementation(
            "float64_chunks",
            functools.partial(_compute_reduction, functools.partial(float_sum.sum_in_float64, is_chunked=True)),
            platforms=("cpu",),
            get_unsupported_reason=_get_chunks_unsupported_reason,
            get_unprofitable_reason=_get_float64_unprofitable_reason,
        ),
        define_jax_implementation(
            "replicas",
            _reduce_into_replicas,
            platforms=("gpu",),
            get_unsupported_reason=_get_replicas_unsupported_reason,
        ),
        define_jax_implementation(
            "float64",
            functools.partial(_compute_reduction, float_sum.sum_in_float64),
            platforms=("cpu", "gpu"),
            get_unsupported_reason=_get_float64_unsupported_reason,
            get_unprofitable_reason=_get_float64_unprofitable_reason,
        ),
        define_sharded_implementation(
            functools.partial(_compute_reduction, float_sum.sum_by_shard), _get_sharded_unsupported_reason
        ),
        define_reference(functools.partial(_compute_reduction, float_sum.sum_by_tree)),
    ],
)


def count_ids(ids: jax.Array, segment_count: int) -> jax.Array:
    return segment_p(ids, output_names=["counts"], segment_count=segment_count, reduction="add")[0]


def reduce_segments(ids: jax.Array, data: jax.Array, segment_count: int, reduction: str = "add") -> jax.Array:
    """`reduction` is "add", "multiply", "max" or "min"."""
    return segment_p(ids, data, output_names=["reduced"], segment_count=segment_count, reduction=reduction)[0]


def _gather_rows(context: LoweringContext, ids: jax.Array, table: jax.Array) -> Outputs:
    segment_count = table.shape[-2]
    if segment_count == 0:
        return {"rows": jnp.zeros((*context.batch_shape, ids.shape[-1], table.shape[-1]), table.dtype)}
    rows = map_over_batch(context, lambda ids, table: take_rows(table, ids.astype(np.int32)), ids, table)
    return {"rows": jnp.where(is_in_range(ids, segment_count)[..., None], rows, jnp.zeros((), table.dtype))}


segment_gather_p = Primitive(
    "spread",
    1,
    lambda ids, table: {"rows": ((ids.shape[-1], table.shape[-1]), table.dtype)},
    [define_cpu_kernel("cpu:spread", "segments.gather"), define_reference(_gather_rows)],
)


def gather_by_segment(ids: jax.Array, table: jax.Array) -> jax.Array:
    """The row of `table` for each id, or zeros if the id is out of range."""
    return segment_gather_p(ids, table, output_names=["rows"])[0]


def _compute_product_tangent(ids: jax.Array, data: jax.Array, tangent: jax.Array, segment_count: int) -> jax.Array:
    def reduce_by_row(ids: jax.Array, data: jax.Array, reduction: str) -> jax.Array:
        return gather_by_segment(ids, reduce_segments(ids, data, segment_count, reduction))

    multiply_others = functools.partial(multiply_other_factors, reduce_by_row)
    # A dropped NaN must not reach the gradient.
    factors = jnp.where(is_in_range(ids, segment_count)[..., None], data, 1)
    other_products = jnp.vectorize(multiply_others, signature="(n),(n,k)->(n,k)")(ids, factors)
    return reduce_segments(ids, tangent * other_products, segment_count)


def _compute_reduction_jvp(
    output_names: Any, primals: Any, tangents: Any, *, segment_count: int, reduction: str
) -> Any:
    (ids, data), tangent_in = primals, tangents[1]
    reduced = reduce_segments(ids, data, segment_count, reduction)
    if reduction == "add":
        tangent_out = reduce_segments(ids, tangent_in, segment_count)
    elif reduction == "multiply":
        tangent_out = _compute_product_tangent(ids, data, tangent_in, segment_count)
    else:  # the mean over the rows that tie for the extremum
        is_tied = data == gather_by_segment(ids, reduced)
        tie_counts = jnp.maximum(reduce_segments(ids, is_tied.astype(np.int32), segment_count), 1).astype(data.dtype)
        tangent_out = reduce_segments(ids, jnp.where(is_tied, tangent_in, 0), segment_count) / tie_counts
    return {"reduced": reduced}, {"reduced": tangent_out}


def _transpose_sum(cotangent: jax.Array, ids: jax.Array, data: ad.UndefinedPrimal, **params: Any) -> Any:
    return None, gather_by_segment(ids, cotangent)


def _compute_gather_jvp(output_names: Any, primals: Any, tangents: Any) -> Any:
    return {"rows": gather_by_segment(*primals)}, {"rows": gather_by_segment(primals[0], tangents[1])}


def _transpose_gather(cotangent: jax.Array, ids: jax.Array, table: ad.UndefinedPrimal) -> Any:
    return None, reduce_segments(ids, cotangent, table.aval.shape[-2])


segment_p.define_jvp(_compute_reduction_jvp)
segment_p.define_transpose(_transpose_sum)
segment_gather_p.define_jvp(_compute_gather_jvp)
segment_gather_p.define_transpose(_transpose_gather)
