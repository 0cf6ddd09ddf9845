"""Floating-point segment sums whose error does not grow with a segment's length, as that of a plain scatter does.

Each function sums `data` (..., n) or (..., n, width) by int32 `ids` (..., n), and drops the ids that are out of range.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext
from jaxops._core.padding import take_rows
from jaxops._core.primitive import map_over_batch
from jaxops._primitives.scans import accumulate_last_axis
from jaxops._primitives.segments.scatter import is_in_range, scatter_counts, scatter_into, scatter_rows
from jaxops._primitives.summation import MAX_SEQUENTIAL_TERM_COUNT


def hash_index(index: Any) -> Any:
    """32 mixed bits of an unsigned index. Kernels compile it too, where the masks undo Numba's widening."""
    mask = np.uint32(0xFFFFFFFF)
    mixed = index * np.uint32(0x9E3779B1) & mask
    return (mixed ^ (mixed >> np.uint32(15))) * np.uint32(0x85EBCA6B) & mask


def _sum_row_by_tree(ids: jax.Array, data: jax.Array, counts: jax.Array) -> jax.Array:
    """Give each long segment a run of partial sums, and then reduce each run as a tree.

    An element's rank in its segment would take a sort, so a hash of its index selects its partial sum.
    """
    n, segment_count, fan_in = ids.shape[0], counts.shape[0], MAX_SEQUENTIAL_TERM_COUNT
    run_lengths = jnp.where(counts > fan_in, counts // fan_in + 1, 0)
    run_ends, capacity = accumulate_last_axis(run_lengths), 2 * (n // fan_in) + 1
    # A table holds the short segments' sums, and then the runs.
    first_slots = jnp.where(run_lengths > 0, segment_count + run_ends - run_lengths, lax.iota(np.int32, segment_count))
    fractions = (hash_index(lax.iota(np.uint32, n)) >> 8).astype(np.int32).astype(np.float32) * 2.0**-24
    offsets = (fractions * take_rows(run_lengths, ids).astype(np.float32)).astype(np.int32)
    slots = jnp.where(is_in_range(ids, segment_count), take_rows(first_slots, ids) + offsets, -1)
    table = scatter_rows(slots, data, segment_count + capacity)

    # Each pass leaves a run's sum in `fan_in` times fewer of its leading slots, and zeros in the others.
    run_starts = accumulate_last_axis(scatter_rows(run_ends, run_lengths, capacity))
    parents = run_starts + (lax.iota(np.int32, capacity) - run_starts) // fan_in
    pass_count = math.ceil(math.log((n if isinstance(n, int) else 1 << 31) // fan_in + 1, fan_in))
    runs = lax.fori_loop(0, pass_count, lambda _, runs: scatter_rows(parents, runs, capacity), table[segment_count:])
    return take_rows(lax.dynamic_update_slice_in_dim(table, runs, segment_count, 0), first_slots)


def _count_and_sum_row(ids: jax.Array, data: jax.Array, segment_count: int) -> jax.Array:
    return _sum_row_by_tree(ids, data, scatter_counts(ids, segment_count))


def sum_by_tree(context: LoweringContext, ids: jax.Array, data: jax.Array, segment_count: int) -> jax.Array:
    return map_over_batch(context, functools.partial(_count_and_sum_row, segment_count=segment_count), ids, data)


def sum_by_shard(context: LoweringContext, ids: jax.Array, data: jax.Array, segment_count: int) -> jax.Array:
    """One tree for each shard, so that only the segments' sums cross devices."""
    shards = (x.reshape(context.shard_count, x.shape[0] // context.shard_count, *x.shape[1:]) for x in (ids, data))
    return jax.vmap(functools.partial(_count_and_sum_row, segment_count=segment_count))(*shards).sum(0)


def sum_by_tree_if_needed(context: LoweringContext, ids: jax.Array, data: jax.Array, segment_count: int) -> jax.Array:
    """A plain scatter, unless the counts show a long segment."""
    counts = jnp.vectorize(lambda ids: scatter_counts(ids, segment_count), signature="(n)->(s)")(ids)
    return lax.cond(
        jnp.any(counts > MAX_SEQUENTIAL_TERM_COUNT),
        lambda: map_over_batch(context, _sum_row_by_tree, ids, data, counts),
        lambda: map_over_batch(context, functools.partial(scatter_rows, segment_count=segment_count), ids, data),
    )


# The float64 copy of a longer row would leave the cache, so that row is converted and scattered in chunks.
_FLOAT64_CHUNK_LENGTH = 1 << 16


def sum_in_float64(
    context: LoweringContext, ids: jax.Array, data: jax.Array, segment_count: int, *, is_chunked: bool = False
) -> jax.Array:
    n, length = ids.shape[-1], _FLOAT64_CHUNK_LENGTH
    chunk_count = n // length if is_chunked else 0

    def sum_row(ids: jax.Array, data: jax.Array) -> jax.Array:
        def add_chunk(index: jax.Array, sums: jax.Array) -> jax.Array:
            chunk_ids, rows = (lax.dynamic_slice_in_dim(x, index * length, length) for x in (ids, data))
            return scatter_into(sums, chunk_ids, rows.astype(np.float64))

        with jax.enable_x64(True):
            tail = chunk_count * length
            sums = scatter_rows(ids[tail:], data[tail:].astype(np.float64), segment_count)
            return (lax.fori_loop(0, chunk_count, add_chunk, sums) if chunk_count else sums).astype(data.dtype)

    return map_over_batch(context, sum_row, ids, data)
