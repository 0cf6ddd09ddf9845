"""For each query, the number of elements of a sorted row that are less than it, or with `right` not greater."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.implementation import (
    LoweringContext,
    Outputs,
    define_jax_implementation,
    define_numpy_implementation,
    define_reference,
)
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.key_encoding import to_key_columns, to_keys
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives import cpu_vectorization
from jaxops._primitives.indexing import gather_last_axis
from jaxops._primitives.ordering.lexicographic import rank_jointly


def _get_output_types(row: Any, queries: Any, *, right: bool) -> OutputTypes:
    return {"indices": (queries.shape[-1:], np.int32)}


def _compute_strides(row_length: Any) -> Any:
    """Half of the number of candidate indices before each iteration. For a symbolic length they end in zeros."""
    if isinstance(row_length, int):
        lengths: Any = row_length >> np.arange(row_length.bit_length(), dtype=np.int32)
    else:
        lengths = jnp.asarray(row_length, np.int32) >> np.arange(31, dtype=np.int32)
    return lengths - lengths // 2


def _bisect_row(context: LoweringContext, row: jax.Array, queries: jax.Array, *, right: bool, unroll: bool) -> Outputs:
    query_keys, row_keys = to_key_columns(queries), to_key_columns(row)
    # For a few queries, encoding the probes is cheaper than encoding the row. Sharded gathers are exact only for keys.
    gathers_keys = context.is_exported or context.is_partitioned or queries.size >= row.size // 8

    def bisect_range(lower_bounds: jax.Array, stride: Any) -> tuple[jax.Array, None]:
        probe_indices = lower_bounds + (stride - 1)
        if gathers_keys:
            probes = [gather_last_axis(keys, probe_indices) for keys in row_keys]
        else:
            probes = to_key_columns(gather_last_axis(row, probe_indices))
        is_before = probes[-1] <= query_keys[-1] if right else probes[-1] < query_keys[-1]
        if len(probes) == 2:  # the imaginary parts only break ties
            is_before = jnp.where(probes[0] == query_keys[0], is_before, probes[0] < query_keys[0])
        return lower_bounds + stride * is_before, None

    # Unrolling 31 iterations with symbolic strides takes XLA's CPU backend minutes to compile.
    unroll = unroll and isinstance(row.shape[-1], int)
    lower_bounds = jnp.zeros((*context.batch_shape, queries.shape[-1]), np.int32)
    return {"indices": jax.lax.scan(bisect_range, lower_bounds, _compute_strides(row.shape[-1]), unroll=unroll)[0]}


# XLA's CPU backend vectorises one iteration at a time, but not the fusion of all of them.
_MIN_LOOP_QUERY_COUNT = 256


def _get_loop_unprofitable_reason(context: LoweringContext, row: Any, queries: Any, *, right: bool) -> str | None:
    if context.is_exported:
        return "an exported program is not tuned for one platform"
    if queries.size < _MIN_LOOP_QUERY_COUNT:
        return f"an unrolled loop is faster for fewer than {_MIN_LOOP_QUERY_COUNT} queries"
    return None


def _bisect_padded(context: LoweringContext, row: jax.Array, queries: jax.Array, *, right: bool) -> Outputs:
    outputs = _bisect_row(context, row, cpu_vectorization.pad_to_multiple(queries, 0), right=right, unroll=False)
    return {"indices": outputs["indices"][..., : queries.shape[-1]]}


def _search_with_numpy(context: LoweringContext, row: np.ndarray, queries: np.ndarray, *, right: bool) -> Outputs:
    if row.dtype.kind == "c":
        row, queries = rank_jointly(row, queries)
    return {"indices": np.searchsorted(to_keys(row), to_keys(queries), "right" if right else "left").astype(np.int32)}


search_p = Primitive(
    "search",
    1,
    _get_output_types,
    [
        define_cpu_kernel("cpu:search", "search.binary_search", accepts_numpy=True),
        define_numpy_implementation(_search_with_numpy),
        define_jax_implementation(
            "padded_loop",
            _bisect_padded,
            platforms=("cpu",),
            get_unsupported_reason=lambda context, *_, **__: cpu_vectorization.get_unsupported_reason(context),
            get_unprofitable_reason=_get_loop_unprofitable_reason,
        ),
        define_jax_implementation(
            "loop",
            functools.partial(_bisect_row, unroll=False),
            platforms=("cpu",),
            get_unprofitable_reason=_get_loop_unprofitable_reason,
        ),
        define_reference(functools.partial(_bisect_row, unroll=True)),
    ],
)
search_p.define_zero_jvp()


def search_sorted_row(row: Any, queries: Any, *, right: bool) -> Any:
    """The insertion indices of `queries` in `row`, which must have the same dtype."""
    return search_p(row, queries, output_names=["indices"], right=right)[0]
