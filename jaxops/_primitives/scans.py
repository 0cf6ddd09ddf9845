"""Prefix `sums` along the rows of a matrix, or suffix sums with `reverse`. A vector is a matrix of one column."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import (
    LoweringContext,
    Outputs,
    define_jax_implementation,
    define_numpy_implementation,
    define_reference,
    define_sharded_implementation,
)
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.summation import MAX_SEQUENTIAL_TERM_COUNT, add_compensated


def _get_output_types(x: Any, *, reverse: bool) -> OutputTypes:
    return {"sums": (x.shape[-2:], x.dtype)}


def get_matrix_shape(x: Any, axis: int) -> tuple[int, ...]:
    """The shape in which `axis` of `x` indexes the rows of matrices."""
    return (*x.shape[: axis + 1], math.prod(x.shape[axis + 1 :]))


def reverse_rows_if(reverse: bool, x: Any) -> Any:
    return jnp.flip(x, -2) if reverse else x


def _get_indivisible_reason(context: LoweringContext, x: jax.Array, *, reverse: bool) -> str | None:
    n = x.shape[-2]
    return None if n != 0 and n % context.shard_count == 0 else "the shard count does not divide the axis"


def _sum_by_shard(context: LoweringContext, x: jax.Array, *, reverse: bool) -> Outputs:
    """Each device scans its own shard, and only the shards' totals cross devices."""
    *batch_shape, n, width = x.shape
    shards = reverse_rows_if(reverse, x).reshape(*batch_shape, context.shard_count, n // context.shard_count, width)
    local_sums = lax.cumsum(shards, shards.ndim - 2)
    shard_ends = lax.cumsum(local_sums[..., -1, :], x.ndim - 2)
    shard_starts = lax.pad(shard_ends, jnp.zeros((), x.dtype), [(0, 0, 0)] * (x.ndim - 2) + [(1, -1, 0), (0, 0, 0)])
    return {"sums": reverse_rows_if(reverse, (local_sums + shard_starts[..., None, :]).reshape(x.shape))}


_LOOPED_LENGTHS = range(8, 4097)
_MIN_LOOPED_WIDTH = 32


def _get_loop_unsupported_reason(context: LoweringContext, x: jax.Array, *, reverse: bool) -> str | None:
    return "the program is exported, or the axis is empty" if context.is_exported or not x.shape[-2] else None


def _get_loop_unprofitable_reason(context: LoweringContext, x: jax.Array, *, reverse: bool) -> str | None:
    if x.shape[-1] < _MIN_LOOPED_WIDTH:
        return f"there are fewer than {_MIN_LOOPED_WIDTH} columns"
    return None if x.shape[-2] in _LOOPED_LENGTHS else f"the row count is outside {_LOOPED_LENGTHS}"


def _sum_in_row_loop(context: LoweringContext, x: jax.Array, *, reverse: bool) -> Outputs:
    """Each iteration adds a whole row, which XLA's CPU backend runs far faster than its own `cumsum`."""
    rows = jnp.moveaxis(x, -2, 0)
    zeros = jnp.zeros_like(rows[0])

    def add_row(total: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (total + row,) * 2

    def add_row_with_compensation(state: tuple[jax.Array, jax.Array], row: jax.Array) -> Any:
        total, error = add_compensated(state[0], state[1], row)
        return (total, error), total

    def add_row_in_float64(total: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        total += row.astype(np.float64)
        return total, total.astype(row.dtype)

    is_long = len(rows) > MAX_SEQUENTIAL_TERM_COUNT
    if is_long and x.dtype == np.float32:
        with jax.enable_x64(True):
            sums = lax.scan(add_row_in_float64, zeros.astype(np.float64), rows, reverse=reverse)[1]
    elif is_long and jnp.issubdtype(x.dtype, jnp.inexact):
        sums = lax.scan(add_row_with_compensation, (zeros, zeros), rows, reverse=reverse)[1]
    else:
        sums = lax.scan(add_row, zeros, rows, reverse=reverse)[1]
    return {"sums": jnp.moveaxis(sums, 0, -2)}


_BLOCK_LENGTH = 4
_MAX_SINGLE_BLOCK_LENGTH = 16
_MIN_BLOCKED_SIZE = 1 << 12


def _sum_masked_rows(x: jax.Array, reverse: bool) -> jax.Array:
    """The sums of a few rows, in one elementwise loop."""
    indices = lax.broadcasted_iota(np.int32, x.shape, x.ndim - 2)
    is_included = jnp.less_equal if reverse else jnp.greater_equal
    terms = (jnp.where(is_included(indices, i), x[..., i, None, :], 0) for i in range(x.shape[-2]))
    return functools.reduce(lax.add, terms)


def _scan_blocks(x: jax.Array, reverse: bool) -> jax.Array:
    *batch_shape, n, width = x.shape
    if n <= _MAX_SINGLE_BLOCK_LENGTH:
        return _sum_masked_rows(x, reverse)

    def pad_rows(rows: jax.Array, before: int, after: int) -> jax.Array:
        return lax.pad(rows, np.zeros((), x.dtype), [*[(0, 0, 0)] * len(batch_shape), (before, after, 0), (0, 0, 0)])

    blocks = pad_rows(x, 0, -n % _BLOCK_LENGTH).reshape(*batch_shape, -1, _BLOCK_LENGTH, width)
    totals = functools.reduce(lax.add, (blocks[..., i, :] for i in range(_BLOCK_LENGTH)))
    # Without the barriers, XLA would recompute each level for every element of the next.
    ends, shift = _scan_blocks(lax.optimization_barrier(totals), reverse), -1 if reverse else 1
    starts = lax.optimization_barrier(pad_rows(ends, shift, -shift))
    return (_sum_masked_rows(blocks, reverse) + starts[..., None, :]).reshape(*batch_shape, -1, width)[..., :n, :]


def _sum_in_blocks(context: LoweringContext, x: jax.Array, *, reverse: bool) -> Outputs:
    """A tree of elementwise loops. XLA's `cumsum` is a tree too, of windowed reductions that it does not vectorise."""
    return {"sums": _scan_blocks(lax.optimization_barrier(x), reverse)}


def _get_blocks_unsupported_reason(context: LoweringContext, x: jax.Array, *, reverse: bool) -> str | None:
    return "the program is exported, or the array is empty" if context.is_exported or not x.size else None


def _get_blocks_unprofitable_reason(context: LoweringContext, x: jax.Array, *, reverse: bool) -> str | None:
    if context.is_partitioned:
        return "the program is partitioned"
    is_small = x.size < _MIN_BLOCKED_SIZE or x.shape[-2] <= _BLOCK_LENGTH
    return f"there are fewer than {_MIN_BLOCKED_SIZE} elements, or few rows" if is_small else None


def _sum_in_numpy(context: LoweringContext, x: np.ndarray, *, reverse: bool) -> Outputs:
    assert not reverse  # only the transpose rule sets it
    return {"sums": np.cumsum(x, axis=0, dtype=x.dtype)}


def _sum_in_xla(context: LoweringContext, x: jax.Array, *, reverse: bool) -> Outputs:
    if x.shape[-1] == 1:  # XLA's GPU backend has a fusion for a scan, but only of the last axis
        return {"sums": lax.cumsum(x[..., 0], x.ndim - 2, reverse)[..., None]}
    return {"sums": lax.cumsum(x, x.ndim - 2, reverse)}


prefix_sum_p = Primitive(
    "prefix_sum",
    2,
    _get_output_types,
    [
        define_cpu_kernel("cpu:prefix_sum", "scans", accepts_numpy=True),
        define_numpy_implementation(_sum_in_numpy),
        define_sharded_implementation(_sum_by_shard, _get_indivisible_reason),
        define_jax_implementation(
            "row_loop",
            _sum_in_row_loop,
            platforms=("cpu",),
            get_unsupported_reason=_get_loop_unsupported_reason,
            get_unprofitable_reason=_get_loop_unprofitable_reason,
        ),
        define_jax_implementation(
            "blocks",
            _sum_in_blocks,
            platforms=("cpu",),
            get_unsupported_reason=_get_blocks_unsupported_reason,
            get_unprofitable_reason=_get_blocks_unprofitable_reason,
        ),
        define_reference(_sum_in_xla),
    ],
)


def compute_prefix_sum(x: Any, reverse: bool = False) -> Any:
    return prefix_sum_p(x, output_names=["sums"], reverse=reverse)[0]


def _compute_jvp(output_names: Any, primals: Any, tangents: Any, *, reverse: bool) -> tuple[Outputs, Outputs]:
    return {"sums": compute_prefix_sum(primals[0], reverse)}, {"sums": compute_prefix_sum(tangents[0], reverse)}


prefix_sum_p.define_jvp(_compute_jvp)
prefix_sum_p.define_transpose(lambda cotangent, x, reverse: [compute_prefix_sum(cotangent, not reverse)])


def accumulate_last_axis(x: Any) -> Any:
    """Prefix sums along the last axis."""
    return compute_prefix_sum(x[..., None])[..., 0]


def count_prefixes(mask: Any) -> Any:
    """The number of true elements up to and including each index of the last axis."""
    return accumulate_last_axis(mask.astype(np.int32))
