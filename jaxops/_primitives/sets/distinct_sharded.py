"""The `distinct` primitive on a sharded row: each device deduplicates its shard, and only the results are merged."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import (
    LoweringContext,
    Outputs,
    define_sharded_implementation,
)
from jaxops._core.key_encoding import from_keys, get_key_encoding, is_nan, to_keys
from jaxops._primitives.indexing import gather_bits, gather_last_axis, invert_gather, make_indices, split_into_shards
from jaxops._primitives.ordering.sort import sort_p
from jaxops._primitives.scans import count_prefixes
from jaxops._primitives.search.binary_search import search_sorted_row
from jaxops._primitives.search.compact import compact_mask
from jaxops._primitives.segments.reduction import reduce_segments
from jaxops._primitives.sets.distinct_sort import OUTPUT_NAMES, deduplicate_by_sort


def _rank_by_ring_exchange(shards: jax.Array, equal_nan: bool) -> Outputs:
    """The exact `count` and `inverse` for any `size`. Each iteration rotates the sorted shards by one device."""
    values, order = sort_p(shards, output_names=["values", "indices"], descending=False)
    keys, is_distinct_nan = to_keys(values), is_nan(values) & (not equal_nan)
    shard_indices = jnp.arange(len(shards), dtype=np.int32)[:, None]

    def drop_duplicates(shift: Any, state: Any) -> Any:
        is_first, remote_keys = state[0], jnp.roll(state[1], 1, axis=0)
        is_in_remote = gather_last_axis(remote_keys, search_sorted_row(remote_keys, keys, right=False)) == keys
        return is_first & ~(is_in_remote & (shift <= shard_indices) & ~is_distinct_nan), remote_keys

    # `is_first` marks the first occurrence of each value in the lowest shard that contains it.
    is_run_start = (keys != jnp.roll(keys, 1, axis=1)) | (make_indices(keys) == 0) | is_distinct_nan
    is_first = lax.fori_loop(1, len(shards), drop_duplicates, (is_run_start, keys))[0]
    prefix_counts = jnp.pad(count_prefixes(is_first), ((0, 0), (1, 0)))

    def add_remote_ranks(shift: Any, state: Any) -> Any:
        remote_keys, remote_counts = (jnp.roll(x, 1, axis=0) for x in state[1:])
        is_after_remote = is_distinct_nan & (shift <= shard_indices)
        indices = jnp.where(is_after_remote, keys.shape[1], search_sorted_row(remote_keys, keys, right=False))
        return state[0] + gather_last_axis(remote_counts, indices), remote_keys, remote_counts

    local_indices = jnp.where(is_distinct_nan, make_indices(keys), search_sorted_row(keys, keys, right=False))
    local_ranks = gather_last_axis(prefix_counts, local_indices)
    ranks = lax.fori_loop(1, len(shards), add_remote_ranks, (local_ranks, keys, prefix_counts))[0]
    return {"count": is_first.sum(dtype=np.int32), "inverse": jax.vmap(invert_gather)(ranks, order).ravel()}


def _merge_shards(context: LoweringContext, x: jax.Array, *, size: int, equal_nan: bool) -> Outputs:
    deduplicate_row = functools.partial(deduplicate_by_sort, output_names=OUTPUT_NAMES, size=size, equal_nan=equal_nan)
    shard_count = context.shard_count
    shards = split_into_shards(x, shard_count)
    local = jax.vmap(deduplicate_row)(shards)
    is_valid = (make_indices(local["counts"]) < local["count"][:, None]).ravel()
    valid_indices, valid_count = compact_mask(is_valid, None)
    # The padding after the compacted values has the maximum key, so that a stable sort leaves it last.
    padding = from_keys(jnp.asarray(get_key_encoding(x.dtype).max_key), x.dtype)
    valid_values = gather_bits(local["values"].ravel(), valid_indices)
    merged = deduplicate_row(jnp.where(make_indices(valid_indices) < valid_count, valid_values, padding))
    ranks = jnp.where(is_valid, gather_last_axis(merged["inverse"], count_prefixes(is_valid) - 1), -1)
    first_indices = local["indices"] + shards.shape[1] * jnp.arange(shard_count, dtype=np.int32)[:, None]

    def gather_merged_ranks() -> Outputs:
        inverse = gather_last_axis(ranks.reshape(shard_count, size), local["inverse"]).ravel()
        return {"count": ranks.max() + 1, "inverse": inverse}

    def select_requested(outputs: Outputs) -> Outputs:
        return {name: output for name, output in outputs.items() if name in context.output_names}

    return {
        "values": merged["values"],
        "indices": gather_last_axis(first_indices.ravel(), gather_last_axis(valid_indices, merged["indices"])),
        "counts": reduce_segments(ranks, local["counts"].reshape(-1, 1), size)[:, 0],
        **lax.cond(
            jnp.any(local["count"] > size),
            lambda: select_requested(_rank_by_ring_exchange(shards, equal_nan)),
            lambda: select_requested(gather_merged_ranks()),
        ),
    }


def _get_unsupported_reason(context: LoweringContext, x: Any, *, size: int, equal_nan: bool) -> str | None:
    if context.batch_shape:
        return "the operand is batched"
    shard_count = context.shard_count
    if x.shape[-1] % shard_count != 0:
        return f"the row length is not a multiple of {shard_count} shards"
    return None if 0 < size < x.shape[-1] // shard_count else "`size` is zero, or at least the shard length"


SHARDED = define_sharded_implementation(_merge_shards, _get_unsupported_reason)
