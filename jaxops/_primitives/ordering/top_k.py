"""The first `k` elements of a stable sort along the last axis: `values` and `indices`."""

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
)
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.key_encoding import to_keys
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.indexing import (
    define_gather_jvp,
    gather_bits,
    gather_last_axis,
    get_uneven_shards_reason,
    make_indices,
    split_into_shards,
)
from jaxops._primitives.ordering.counting import find_by_rank
from jaxops._primitives.ordering.sort import sort_p
from jaxops._primitives.summation import split_axis


def _get_output_types(x: Any, *, k: int, descending: bool) -> OutputTypes:
    return {"values": ((k,), x.dtype), "indices": ((k,), np.int32)}


def _argsort_and_slice(x: jax.Array, k: int, descending: bool = True) -> jax.Array:
    return sort_p(x, output_names=["indices"], descending=descending)[0][..., :k]


def _compute_reference(context: LoweringContext, x: jax.Array, *, k: int, descending: bool) -> Outputs:
    indices = _argsort_and_slice(x, k, descending)
    return {"values": gather_bits(x, indices), "indices": indices}


def _select_from_shards(context: LoweringContext, x: jax.Array, *, k: int, descending: bool) -> Outputs:
    """Each device sorts its shard, so only `k` candidates from each are communicated."""

    def sort_and_slice(rows: jax.Array) -> list[jax.Array]:
        return [output[..., :k] for output in sort_p(rows, output_names=["values", "indices"], descending=descending)]

    shard_count = context.shard_count
    local_values, local_indices = sort_and_slice(split_into_shards(x, shard_count))
    offsets = jnp.arange(shard_count, dtype=np.int32)[:, None] * (x.shape[-1] // shard_count)
    values, order = sort_and_slice(lax.collapse(local_values, x.ndim - 1))
    return {"values": values, "indices": gather_last_axis(lax.collapse(local_indices + offsets, x.ndim - 1), order)}


def _get_shards_unsupported_reason(context: LoweringContext, x: Any, *, k: int, descending: bool) -> str | None:
    return get_uneven_shards_reason(context, x) if isinstance(x.shape[-1], int) else "the row length is symbolic"


def _get_unsharded_unsupported_reason(context: LoweringContext, x: Any, k: int) -> str | None:
    """The conditions of the implementations below, which gather floats from the whole row."""
    if not isinstance(x.shape[-1], int):
        return "the row length is symbolic"
    if context.is_partitioned:
        return "a gather from a sharded axis would lose -0.0 and denormals"
    return "`k` is 0" if k == 0 else None


_MIN_FLOAT32_LENGTH_PER_K = 8


def _find_largest_as_float32(keys: jax.Array, k: int) -> jax.Array:
    """XLA's `top_k` is fast only for float32. It orders all bit patterns, so each 32-bit key maps to a float."""
    keys, sign_bit = keys.astype(np.uint32), np.uint32(1 << 31)
    return lax.top_k(jnp.where(keys >= sign_bit, keys ^ sign_bit, ~keys).view(np.float32), k)[1]


def _select_as_float32(context: LoweringContext, x: jax.Array, *, k: int, descending: bool) -> Outputs:
    indices = _find_largest_as_float32(to_keys(x, not descending), k)
    return {"values": gather_last_axis(x, indices), "indices": indices}


def _get_float32_unsupported_reason(context: LoweringContext, x: Any, *, k: int, descending: bool) -> str | None:
    return "the keys have 64 bits" if x.dtype.itemsize > 4 else _get_unsharded_unsupported_reason(context, x, k)


def _get_float32_unprofitable_reason(context: LoweringContext, x: Any, *, k: int, descending: bool) -> str | None:
    is_short = x.shape[-1] < _MIN_FLOAT32_LENGTH_PER_K * k
    return f"`k` exceeds 1/{_MIN_FLOAT32_LENGTH_PER_K} of the row length" if is_short else None


_MIN_GROUP_LENGTH = 16


def _get_group_length(length: int, k: int) -> int:
    """A power of two for which the group count is close to the element count of `k` groups."""
    return 1 << math.isqrt(length // k).bit_length()


def _select_by_group_maxima(
    find_largest: Callable[[jax.Array, int], jax.Array], context: LoweringContext, x: jax.Array, *, k: int,
    descending: bool,
) -> Outputs:  # fmt: skip
    """The top `k` elements are in the `k` groups with the largest maxima, or in the remainder after the last group.

    `find_largest(keys, k)` returns the indices of the `k` largest keys.
    """
    length = x.shape[-1]
    group_length = _get_group_length(length, k)
    aligned_length = length - length % group_length
    maxima = to_keys(split_into_shards(x[..., :aligned_length], length // group_length), not descending).max(-1)
    group_starts = lax.sort(find_largest(maxima, k))[..., None] * group_length
    members = lax.collapse(group_starts + jnp.arange(group_length, dtype=np.int32), x.ndim - 1)
    remainder = jnp.arange(aligned_length, length, dtype=np.int32)
    candidates = jnp.concatenate([members, jnp.broadcast_to(remainder, (*context.batch_shape, len(remainder)))], -1)
    indices = gather_last_axis(candidates, find_largest(to_keys(gather_last_axis(x, candidates), not descending), k))
    return {"values": gather_last_axis(x, indices), "indices": indices}


def _find_largest_on_cpu(keys: jax.Array, k: int) -> jax.Array:
    is_short = keys.shape[-1] < _MIN_FLOAT32_LENGTH_PER_K * k
    return _argsort_and_slice(keys, k) if is_short else _find_largest_as_float32(keys, k)


def _get_groups_unsupported_reason(context: LoweringContext, x: Any, *, k: int, descending: bool) -> str | None:
    if reason := _get_unsharded_unsupported_reason(context, x, k):
        return reason
    return "a row has fewer than `k` groups" if x.shape[-1] // _get_group_length(x.shape[-1], k) < k else None


def _get_float32_groups_unsupported_reason(context: LoweringContext, x: Any, **params: Any) -> str | None:
    reason = _get_float32_unsupported_reason(context, x, **params)
    return reason or _get_groups_unsupported_reason(context, x, **params)


def _get_groups_unprofitable_reason(context: LoweringContext, x: Any, *, k: int, descending: bool) -> str | None:
    is_short = _get_group_length(x.shape[-1], k) < _MIN_GROUP_LENGTH
    return f"a group would have fewer than {_MIN_GROUP_LENGTH} elements" if is_short else None


# On a GPU, XLA's `top_k` is a dedicated call for any shape up to this `k`, and otherwise it may be a sort.
_MAX_SMALL_K = 48
# Above this length XLA makes the call up to `_MAX_CALL_K`, or else a sort so long that writing the keys adds little.
_MAX_SHORT_LENGTH, _MAX_CALL_K = 4608, 1024
# With at most this many rows, it makes the call up to `_MAX_GROUPED_K` at any length.
_MAX_FEW_ROW_COUNT, _MAX_GROUPED_K = 24, 96
# The call has one thread block for each row, so a longer row is reduced to group maxima again.
_MAX_UNGROUPED_LENGTH = 1 << 15
_MAX_PAIRWISE_LENGTH = 128
# Up to this `k` the call reads its operand once. Above it, XLA first packs each key and its index into a word.
_MAX_DIRECT_K = 16
# Without the call, the levels of groups take about 30 launches, which only this many elements amortise.
_MIN_CALL_FREE_SIZE = 1 << 22


def _has_call_at_any_length(x: Any, k: int) -> bool:
    row_count = math.prod(x.shape[:-1])
    has_few_rows = isinstance(row_count, int) and row_count <= _MAX_FEW_ROW_COUNT
    return x.dtype.itemsize <= 4 and k <= (_MAX_GROUPED_K if has_few_rows else _MAX_SMALL_K)


def _get_call_unprofitable_reason(context: LoweringContext, x: Any, *, k: int, descending: bool) -> str | None:
    has_call = _has_call_at_any_length(x, k) or (k <= _MAX_CALL_K and x.shape[-1] > _MAX_SHORT_LENGTH)
    return None if has_call and k < 0.85 * x.shape[-1] else "XLA would sort the rows"


def _find_by_unsorted_groups(x: jax.Array, k: int, descending: bool) -> jax.Array:
    """As `_select_by_group_maxima`, but the last group is padded, so that a gather reads whole groups."""
    group_length = _get_group_length(x.shape[-1], k)

    def split_into_key_groups(x: jax.Array) -> jax.Array:
        return split_axis(to_keys(x, not descending), -1, group_length)  # the padding loses every comparison and tie

    groups = _find_largest_without_sort(split_into_key_groups(x).max(-1), k)
    groups = gather_last_axis(groups, find_by_rank(groups, make_indices(groups)))
    # The barrier keeps XLA from writing the keys out, to share them with the first pass.
    x, groups = lax.optimization_barrier((x, groups))
    candidates = jnp.take_along_axis(split_into_key_groups(x), groups[..., None], -2, mode="clip")
    offsets = _find_largest_without_sort(lax.collapse(candidates, x.ndim - 1), k)
    return gather_last_axis(groups, offsets // group_length) * group_length + offsets % group_length


def _find_largest_without_sort(keys: jax.Array, k: int) -> jax.Array:
    length, has_call = keys.shape[-1], _has_call_at_any_length(keys, k)
    if length <= max(_MAX_PAIRWISE_LENGTH, 0 if has_call else 8 * k):
        return find_by_rank(~keys, make_indices(keys)[..., :k])
    if has_call and length <= _MAX_UNGROUPED_LENGTH:
        return _find_largest_as_float32(keys, k)
    return _find_by_unsorted_groups(keys, k, True)


def _select_by_unsorted_groups(context: LoweringContext, x: jax.Array, *, k: int, descending: bool) -> Outputs:
    """Group maxima, with no sort at any level. The row is read once, and its keys are never written."""
    indices = _find_by_unsorted_groups(x, k, descending)
    return {"values": gather_last_axis(x, indices), "indices": indices}


def _get_unsorted_unsupported_reason(context: LoweringContext, x: Any, *, k: int, descending: bool) -> str | None:
    reason = _get_groups_unsupported_reason(context, x, k=k, descending=descending)
    return reason or (f"`k` exceeds {_MAX_GROUPED_K}" if k > _MAX_GROUPED_K else None)


def _get_unsorted_unprofitable_reason(context: LoweringContext, x: Any, *, k: int, descending: bool) -> str | None:
    if not _has_call_at_any_length(x, k) and isinstance(x.size, int) and x.size < _MIN_CALL_FREE_SIZE:
        return f"there are fewer than {_MIN_CALL_FREE_SIZE} elements"
    min_length_per_k = 256 if k <= _MAX_DIRECT_K else 64
    return f"`k` exceeds 1/{min_length_per_k} of the row length" if x.shape[-1] < min_length_per_k * k else None


def _select_by_reduction(context: LoweringContext, x: jax.Array, *, k: int, descending: bool) -> Outputs:
    indices = lax.argmin(to_keys(x, descending), x.ndim - 1, np.int32)[..., None]
    return {"values": gather_bits(x, indices), "indices": indices}


top_k_p = Primitive(
    "top_k",
    1,
    _get_output_types,
    [
        define_cpu_kernel("cpu:top_k", "ordering.top_k"),
        define_sharded_implementation(_select_from_shards, _get_shards_unsupported_reason),
        define_jax_implementation(
            "float32_group_maxima",
            functools.partial(_select_by_group_maxima, _find_largest_on_cpu),
            platforms=("cpu",),
            get_unsupported_reason=_get_float32_groups_unsupported_reason,
            get_unprofitable_reason=_get_groups_unprofitable_reason,
        ),
        define_jax_implementation(
            "group_maxima",
            functools.partial(_select_by_group_maxima, _argsort_and_slice),
            platforms=("cpu", "tpu"),
            get_unsupported_reason=_get_groups_unsupported_reason,
            get_unprofitable_reason=_get_groups_unprofitable_reason,
        ),
        define_jax_implementation(
            "float32_top_k",
            _select_as_float32,
            platforms=("cpu",),
            get_unsupported_reason=_get_float32_unsupported_reason,
            get_unprofitable_reason=_get_float32_unprofitable_reason,
        ),
        define_jax_implementation(
            "argmin",
            _select_by_reduction,
            platforms=("gpu",),
            get_unsupported_reason=lambda context, x, k, descending: None if k == 1 else "`k` is not 1",
        ),
        define_jax_implementation(
            "unsorted_groups",
            _select_by_unsorted_groups,
            platforms=("gpu",),
            get_unsupported_reason=_get_unsorted_unsupported_reason,
            get_unprofitable_reason=_get_unsorted_unprofitable_reason,
        ),
        define_jax_implementation(
            "top_k_call",
            _select_as_float32,
            platforms=("gpu",),
            get_unsupported_reason=_get_float32_unsupported_reason,
            get_unprofitable_reason=_get_call_unprofitable_reason,
        ),
        define_reference(_compute_reference),
    ],
)
define_gather_jvp(top_k_p)
