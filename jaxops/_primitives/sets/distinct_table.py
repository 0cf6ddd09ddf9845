"""Implementations of the `distinct` primitive that scatter a row into a table indexed by key."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation
from jaxops._core.key_encoding import is_float, to_keys
from jaxops._core.padding import take_rows
from jaxops._core.primitive import map_over_batch
from jaxops._primitives.indexing import make_indices
from jaxops._primitives.scans import count_prefixes
from jaxops._primitives.search.compact import compact_mask
from jaxops._primitives.segments.scatter import scatter_into_replicas
from jaxops._primitives.sets.distinct_sort import deduplicate_by_sort

# XLA materialises the indices of a scatter, so a long row is scattered in chunks.
_CHUNK_LENGTH = 1 << 20


def _to_slots(x: jax.Array, min_key: Any) -> jax.Array:
    return (to_keys(x) - min_key).astype(np.int32)


def _fill_tables_in_chunks(x: jax.Array, min_key: Any, slot_count: int) -> tuple[jax.Array, jax.Array]:
    """For each slot, the first index of its key, or at least `len(x)` if there is none; and the key's count."""
    length = len(x)

    def scatter_chunk(tables: Any, start: Any, chunk_length: int) -> Any:
        slots = _to_slots(lax.dynamic_slice(x, [start], [chunk_length]), min_key)
        options: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
        first_indices, counts = tables
        return first_indices.at[slots].min(start + make_indices(slots), **options), counts.at[slots].add(1, **options)

    chunk_count, tail_length = divmod(length, _CHUNK_LENGTH)
    tables = jnp.full(slot_count, length, np.int32), jnp.zeros(slot_count, np.int32)
    tables = scatter_chunk(tables, length - tail_length, tail_length)
    if chunk_count:
        tables = lax.fori_loop(
            np.int32(0), np.int32(chunk_count), lambda i, t: scatter_chunk(t, i * _CHUNK_LENGTH, _CHUNK_LENGTH), tables
        )
    return tables


def _fill_replicated_tables(x: jax.Array, min_key: Any, slot_count: int) -> tuple[jax.Array, jax.Array]:
    first_indices = scatter_into_replicas(_to_slots(x, min_key), make_indices(x), slot_count, "min")
    slots = _to_slots(lax.optimization_barrier(x), min_key)  # XLA would write shared slots out
    return first_indices, scatter_into_replicas(slots, jnp.ones_like(slots), slot_count)


def _deduplicate_by_table(
    x: jax.Array, output_names: tuple[str, ...], size: int, min_key: Any, slot_count: int,
    fill_tables: Callable[..., tuple[jax.Array, jax.Array]] = _fill_tables_in_chunks,
) -> Outputs:  # fmt: skip
    """Exactly the outputs in `output_names`, for one row whose keys are in `[min_key, min_key + slot_count)`."""
    length = len(x)
    first_indices, counts = fill_tables(x, min_key, slot_count)
    used_slots, count = compact_mask(first_indices < length, size)
    used_slots = jnp.pad(used_slots, (0, size - len(used_slots)))
    indices = take_rows(first_indices, used_slots)
    outputs = {"values": take_rows(x, indices), "indices": indices, "counts": take_rows(counts, used_slots)}
    outputs["count"] = count
    if "inverse" in output_names:
        outputs["inverse"] = take_rows(count_prefixes(first_indices < length) - 1, _to_slots(x, min_key))
    return {name: outputs[name] for name in output_names}


def _get_table_unsupported_reason(x: Any, equal_nan: bool) -> str | None:
    if is_float(x.dtype) and not equal_nan:
        return "a table merges NaNs, and `equal_nan` is false"
    return None if isinstance(x.shape[-1], int) and x.shape[-1] else "the rows are empty, or their length is symbolic"


_MAX_FULL_TABLE_SLOT_COUNT = 1 << 16
_MAX_FULL_TABLE_SLOTS_PER_ELEMENT = 8


def _count_keys(dtype: np.dtype) -> int:
    return 256**dtype.itemsize


def _compute_with_full_table(context: LoweringContext, x: jax.Array, *, size: int, equal_nan: bool) -> Outputs:
    """The table has a slot for every key of the dtype."""
    slot_count = _count_keys(x.dtype)
    return map_over_batch(context, lambda row: _deduplicate_by_table(row, context.output_names, size, 0, slot_count), x)


def _get_full_table_unsupported_reason(context: LoweringContext, x: Any, *, size: int, equal_nan: bool) -> str | None:
    if _count_keys(x.dtype) > _MAX_FULL_TABLE_SLOT_COUNT:
        return f"the dtype has more than {_MAX_FULL_TABLE_SLOT_COUNT} keys"
    return _get_table_unsupported_reason(x, equal_nan)


def _get_full_table_unprofitable_reason(context: LoweringContext, x: Any, *, size: int, equal_nan: bool) -> str | None:
    if _count_keys(x.dtype) > _MAX_FULL_TABLE_SLOTS_PER_ELEMENT * x.shape[-1]:
        return f"the table would have more than {_MAX_FULL_TABLE_SLOTS_PER_ELEMENT} slots for each element"
    return None


FULL_TABLE = define_jax_implementation(
    "full_table",
    _compute_with_full_table,
    get_unsupported_reason=_get_full_table_unsupported_reason,
    get_unprofitable_reason=_get_full_table_unprofitable_reason,
)


def _compute_with_replicas(context: LoweringContext, x: jax.Array, *, size: int, equal_nan: bool) -> Outputs:
    arguments = context.output_names, size, 0, _count_keys(x.dtype), _fill_replicated_tables
    return map_over_batch(context, lambda row: _deduplicate_by_table(row, *arguments), x)


def _get_replicas_unprofitable_reason(context: LoweringContext, x: Any, **params: Any) -> str | None:
    if context.is_partitioned:
        return "the row may be sharded"
    return _get_full_table_unprofitable_reason(context, x, **params)


REPLICATED_TABLE = define_jax_implementation(
    "replicated_table",
    _compute_with_replicas,
    platforms=("gpu",),
    get_unsupported_reason=_get_full_table_unsupported_reason,
    get_unprofitable_reason=_get_replicas_unprofitable_reason,
)

_MIN_RANGE_TABLE_ROW_LENGTH = 1 << 12


def _compute_with_range_table(context: LoweringContext, x: jax.Array, *, size: int, equal_nan: bool) -> Outputs:
    """The table has a slot for each element. A row whose key range exceeds it is sorted."""
    keys = to_keys(x)
    min_key, slot_count = keys.min(), min(len(x), np.iinfo(keys.dtype).max)
    return lax.cond(
        keys.max() - min_key < keys.dtype.type(slot_count),
        lambda x: _deduplicate_by_table(x, context.output_names, size, min_key, slot_count),
        lambda x: deduplicate_by_sort(x, context.output_names, size, equal_nan),
        x,
    )


def _get_range_table_unsupported_reason(context: LoweringContext, x: Any, *, size: int, equal_nan: bool) -> str | None:
    if context.batch_shape:
        return "a batched `cond` would index the table out of bounds"
    return _get_table_unsupported_reason(x, equal_nan)


def _get_range_table_unprofitable_reason(context: LoweringContext, x: Any, *, size: int, equal_nan: bool) -> str | None:
    if context.is_partitioned:
        return "the row may be sharded"
    if is_float(x.dtype):
        return "float keys rarely have a small range"
    if x.shape[-1] < _MIN_RANGE_TABLE_ROW_LENGTH:
        return f"a sort is as fast for fewer than {_MIN_RANGE_TABLE_ROW_LENGTH} elements"
    return None


RANGE_TABLE = define_jax_implementation(
    "range_table",
    _compute_with_range_table,
    platforms=("cpu", "tpu"),  # on a GPU a condition synchronises with the host
    get_unsupported_reason=_get_range_table_unsupported_reason,
    get_unprofitable_reason=_get_range_table_unprofitable_reason,
)
