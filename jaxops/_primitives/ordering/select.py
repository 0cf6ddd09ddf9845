"""Order statistics: the `values` that a stable sort along the last axis puts at `ranks`, and their `indices`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import (
    LoweringContext,
    Outputs,
    define_jax_implementation,
    define_reference,
    define_sharded_implementation,
    get_unpartitioned_reason,
)
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.key_encoding import to_keys, view_as_bits
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.indexing import (
    define_gather_jvp,
    gather_last_axis,
    get_uneven_shards_reason,
    make_indices,
    split_into_shards,
)
from jaxops._primitives.ordering.counting import HISTOGRAMS, PAIRWISE
from jaxops._primitives.ordering.sort import sort_p
from jaxops._primitives.search.binary_search import search_sorted_row


def _get_output_types(x: Any, ranks: Any) -> OutputTypes:
    return {"values": (ranks.shape[-1:], x.dtype), "indices": (ranks.shape[-1:], np.int32)}


def _compute_reference(context: LoweringContext, x: jax.Array, ranks: jax.Array) -> Outputs:
    sorted_outputs = sort_p.compute_outputs(x, output_names=context.output_names, descending=False)
    return {name: gather_last_axis(rows, ranks) for name, rows in sorted_outputs.items()}


def _bisect_keys(count_below: Callable[[jax.Array], jax.Array], ranks: jax.Array, dtype: np.dtype) -> jax.Array:
    """The key at each rank, from its highest bit to its lowest. `count_below` counts the keys below each candidate."""

    def resolve_bit(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        prefix, bit = state
        return jnp.where(count_below(prefix | bit) <= ranks, prefix | bit, prefix), bit >> 1

    bit_count = 8 * dtype.itemsize
    initial_state = jnp.zeros(ranks.shape, dtype), jnp.asarray(dtype.type(1 << (bit_count - 1)))
    return lax.fori_loop(0, bit_count, resolve_bit, initial_state)[0]


_MAX_BISECTED_RANK_COUNT = 5  # each rank takes a temporary of the size of `x`


def _select_by_bisection(context: LoweringContext, x: jax.Array, ranks: jax.Array) -> Outputs:
    """The only operations along the row are reductions, so a sharded row is not gathered."""

    def count_below(keys: jax.Array, mask: Any, candidates: jax.Array) -> jax.Array:
        return jnp.sum((keys < candidates[..., None]) & mask, axis=-1, dtype=np.int32)

    ranks = jnp.broadcast_to(ranks, (*context.batch_shape, ranks.shape[-1]))
    keys, all_indices = to_keys(x)[..., None, :], make_indices(x).astype(np.uint32)[..., None, :]
    result_keys = _bisect_keys(functools.partial(count_below, keys, True), ranks, keys.dtype)
    tie_ranks = ranks - count_below(keys, True, result_keys)
    count_ties_below = functools.partial(count_below, all_indices, keys == result_keys[..., None])
    indices = _bisect_keys(count_ties_below, tie_ranks, all_indices.dtype)
    bits = jnp.max(jnp.where(all_indices == indices[..., None], view_as_bits(x)[..., None, :], 0), axis=-1)
    return {"values": bits.view(x.dtype), "indices": indices.astype(np.int32)}


def _get_bisection_unsupported_reason(context: LoweringContext, x: Any, ranks: Any) -> str | None:
    # A batch axis along which `x` broadcasts multiplies the ranks of each of its rows.
    broadcast_lengths = [length for length, x_length in zip(context.batch_shape, x.shape) if length != x_length]
    rank_count = math.prod(broadcast_lengths) * ranks.shape[-1]
    if isinstance(rank_count, int) and rank_count <= _MAX_BISECTED_RANK_COUNT:
        return None
    return f"a row has {rank_count} ranks, and the memory limit is {_MAX_BISECTED_RANK_COUNT}"


def _get_bisection_unprofitable_reason(context: LoweringContext, x: Any, ranks: Any) -> str | None:
    return get_unpartitioned_reason(context) or get_uneven_shards_reason(context, x)


def _search_sorted_shards(context: LoweringContext, x: jax.Array, ranks: jax.Array) -> Outputs:
    """Bisection in which each device sorts its shard once, so that each count is a binary search."""
    ranks, shard_count = jnp.broadcast_to(ranks, (*context.batch_shape, ranks.shape[-1])), context.shard_count
    values, order = sort_p(split_into_shards(x, shard_count), output_names=["values", "indices"], descending=False)
    keys = to_keys(values)

    def count_in_shards(candidates: jax.Array, right: bool = False) -> jax.Array:
        return search_sorted_row(keys, candidates[..., None, :], right=right)

    def count_below(candidates: jax.Array) -> jax.Array:
        return count_in_shards(candidates).sum(-2, dtype=np.int32)

    result_keys = _bisect_keys(count_below, ranks, keys.dtype)
    starts = count_in_shards(result_keys)
    tie_counts = count_in_shards(result_keys, right=True) - starts
    # Ties are ordered by shard, so exactly one shard has an offset within its own ties.
    shard_indices = jnp.arange(shard_count, dtype=np.int32)[:, None]
    earlier_tie_counts = jnp.cumsum(tie_counts, axis=-2, dtype=np.int32) - tie_counts
    offsets = (ranks - starts.sum(-2, dtype=np.int32))[..., None, :] - earlier_tie_counts
    is_selected = (offsets >= 0) & (offsets < tie_counts)
    bits = jnp.where(is_selected, gather_last_axis(view_as_bits(values), starts + offsets), 0)
    indices = jnp.where(is_selected, gather_last_axis(order, starts + offsets) + shard_indices * order.shape[-1], 0)
    return {"values": bits.max(-2).view(x.dtype), "indices": indices.max(-2)}


select_p = Primitive(
    "select",
    1,
    _get_output_types,
    [
        define_cpu_kernel("cpu:select", "ordering.select"),
        define_jax_implementation(
            "key_bisection",
            _select_by_bisection,
            get_unsupported_reason=_get_bisection_unsupported_reason,
            get_unprofitable_reason=_get_bisection_unprofitable_reason,
        ),
        define_sharded_implementation(_search_sorted_shards, get_uneven_shards_reason),
        PAIRWISE,
        HISTOGRAMS,
        define_reference(_compute_reference),
    ],
)
define_gather_jvp(select_p)
