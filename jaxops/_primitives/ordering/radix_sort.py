"""Implementations of the `sort` primitive in the forms that XLA hands to CUB's radix sort on a GPU.

Those are one operand, or unsigned keys with one payload, under a plain comparator and at the shapes below.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation
from jaxops._core.key_encoding import from_keys, get_key_encoding, is_float, to_keys, view_as_bits
from jaxops._primitives.indexing import gather_bits, gather_last_axis, make_indices


def _list_doubling_limits(first_length: int, min_row_counts: tuple[int, ...]) -> list[tuple[int, int, float]]:
    return [(first_length << i, row_count, math.inf) for i, row_count in enumerate(min_row_counts)]


# Where XLA selects the radix sort on an H100, by the bytes of a key: the length that rows must exceed, and their
# minimum and maximum count. Another card has other limits, which changes only the speed near them.
_RADIX_SORTED_SHAPES: dict[int, list[tuple[int, int, float]]] = {
    1: [(1, 1, 1), (1300, 2, math.inf)],
    2: [(512, 1, 1), *_list_doubling_limits(2048, (67, 34, 19, 17, 15, 13))],
    4: [(22_000, 1, 1), (4096, 89, 132), *_list_doubling_limits(8192, (53, 45, 39, 32, 27))],
    8: [(1 << 17, 1, 1), (16_384, 161, 264), *_list_doubling_limits(16_384, (355, 93, 71, 56))],
}


def _is_radix_sorted(row_count: int, length: int, key_bytes: int) -> bool:
    return any(length > limit and low <= row_count <= high for limit, low, high in _RADIX_SORTED_SHAPES[key_bytes])


def get_comparison_sort_reason(context: LoweringContext, x: Any, **params: Any) -> str | None:
    if not isinstance(x.size, int) or _is_radix_sorted(context.batch_size, x.shape[-1], x.dtype.itemsize):
        return None
    return "XLA uses a comparison sort at this shape"


def _sort_pairs(keys: jax.Array, payload: jax.Array) -> tuple[jax.Array, ...]:
    return lax.sort((keys, payload), num_keys=1, is_stable=True)


def _decode_sorted_keys(x: jax.Array, keys: jax.Array, order: jax.Array, descending: bool) -> jax.Array:
    """The sorted values. Only zeros and NaNs, whose keys are lossy, cost a random access to `x`."""
    values = from_keys(keys, x.dtype, descending)
    if not is_float(x.dtype):
        return values
    encoding = get_key_encoding(x.dtype, descending)
    is_lossy = (keys == encoding.bias ^ encoding.order_mask) | (keys == encoding.max_key ^ encoding.order_mask)
    original_bits = gather_last_axis(view_as_bits(x), jnp.where(is_lossy, order, 0))
    return jnp.where(is_lossy, original_bits, view_as_bits(values)).view(x.dtype)


def _sort_each_row(context: LoweringContext, x: jax.Array, *, descending: bool) -> Outputs:
    if "indices" not in context.output_names:
        if x.dtype.kind in "iu":
            return {"values": ~lax.sort(~x, is_stable=False) if descending else lax.sort(x, is_stable=False)}
        if is_float(x.dtype) and x.dtype.itemsize <= 4:  # the values are no wider than their indices
            return {"values": _sort_pairs(to_keys(x, descending), view_as_bits(x))[1].view(x.dtype)}
        if x.dtype == bool:
            return {"values": from_keys(lax.sort(to_keys(x, descending), is_stable=False), x.dtype, descending)}
    if x.dtype == np.int32 and not descending:  # the only signed keys that CUB takes with a payload
        return dict(zip(("values", "indices"), _sort_pairs(x, make_indices(x))))
    keys, order = _sort_pairs(to_keys(x, descending), make_indices(x))
    return {"values": _decode_sorted_keys(x, keys, order, descending), "indices": order}


RADIX = define_jax_implementation(
    "radix", _sort_each_row, platforms=("gpu",), get_unprofitable_reason=get_comparison_sort_reason
)

_MAX_FLAT_ROW_COUNT = 256
# Above this length a comparison sort makes 15 passes or more, which move more bytes than the two radix sorts.
_MIN_FLAT_LENGTH = 32_769


def _sort_all_rows_at_once(context: LoweringContext, x: jax.Array, *, descending: bool) -> Outputs:
    """Sort all elements as one row, and then stably by the index of their row, which takes one more pass."""
    keys, length = to_keys(x, descending).ravel(), np.uint32(x.shape[-1])
    flat_order = _sort_pairs(keys, lax.iota(np.uint32, x.size))[1]
    flat_order = _sort_pairs((flat_order // length).astype(np.uint8), flat_order)[1]
    order = (flat_order % length).astype(np.int32).reshape(x.shape)
    return {"values": gather_bits(x, order), "indices": order}


def _get_flat_unsupported_reason(context: LoweringContext, x: Any, **params: Any) -> str | None:
    if context.is_partitioned or not isinstance(x.size, int):
        return "the program is partitioned, or the shape is symbolic"
    if not 2 <= context.batch_size <= _MAX_FLAT_ROW_COUNT:
        return f"the row count is not between 2 and {_MAX_FLAT_ROW_COUNT}"
    return None if 0 < x.size < 1 << 31 else "the array is empty, or too large for 32-bit indices"


def _get_flat_unprofitable_reason(context: LoweringContext, x: Any, **params: Any) -> str | None:
    if x.shape[-1] < _MIN_FLAT_LENGTH or not _is_radix_sorted(1, x.size, x.dtype.itemsize):
        return "a comparison sort moves fewer bytes at this shape"
    # XLA's limit for 8-bit keys also has a gap, at a few long rows.
    has_radix_sort = x.dtype.itemsize > 1 or context.batch_size > 8
    return "XLA sorts each row by radix" if has_radix_sort and not get_comparison_sort_reason(context, x) else None


FLAT_RADIX = define_jax_implementation(
    "flat_radix",
    _sort_all_rows_at_once,
    platforms=("gpu",),
    get_unsupported_reason=_get_flat_unsupported_reason,
    get_unprofitable_reason=_get_flat_unprofitable_reason,
)


def avoids_comparison_sort(context: LoweringContext, keys: Any) -> bool:
    """Whether one of this module's implementations is selected for `keys` on a GPU."""
    flat_reason = _get_flat_unsupported_reason(context, keys) or _get_flat_unprofitable_reason(context, keys)
    return not (flat_reason and get_comparison_sort_reason(context, keys))
