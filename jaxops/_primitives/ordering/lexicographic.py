"""Lexicographic ordering by several keys, built on the sort primitive: for complex values, `lexsort` and rows."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.key_encoding import get_namespace, is_nan, to_key_columns
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.indexing import define_gather_jvp, gather_last_axis, invert_gather, make_indices
from jaxops._primitives.ordering.comparator_sort import sort_by_comparator
from jaxops._primitives.ordering.radix_sort import avoids_comparison_sort
from jaxops._primitives.ordering.sort import sort_p
from jaxops._primitives.scans import count_prefixes

# Wider rows are ranked in parallel groups of this many columns, and then by the ranks of those groups.
_MAX_GROUP_COLUMN_COUNT = 64


def _reorder_by_column(order: jax.Array, column: jax.Array) -> jax.Array:
    """The indices in `order`, stably sorted by their keys in `column`."""
    (permutation,) = sort_p(gather_last_axis(column, order), output_names=["indices"], descending=False)
    return gather_last_axis(order, permutation)


def argsort_by_keys(columns: Sequence[jax.Array] | jax.Array) -> jax.Array:
    """The stable order along the last axis by `columns`, most significant first. A stacked array compiles one loop."""
    (order,) = sort_p(columns[-1], output_names=["indices"], descending=False)
    if isinstance(columns, jax.Array):
        return lax.scan(lambda *args: (_reorder_by_column(*args), None), order, columns[:-1], reverse=True)[0]
    for column in reversed(columns[:-1]):
        order = _reorder_by_column(order, column)
    return order


def _get_output_types(first: Any, *others: Any, descending: bool) -> OutputTypes:
    return {"values": (first.shape[-1:], first.dtype), "indices": (first.shape[-1:], np.int32)}


def _sort_by_each_key(context: LoweringContext, *columns: jax.Array, descending: bool) -> Outputs:
    keys = [key for column in columns for key in to_key_columns(column, descending)]
    order = argsort_by_keys(keys)
    order = jnp.broadcast_to(order, (*context.batch_shape, order.shape[-1]))
    return {"values": gather_last_axis(columns[0], order), "indices": order}


def _get_comparator_unsupported_reason(context: LoweringContext, *columns: Any, descending: bool) -> str | None:
    return None if all(x.shape[:-1] == context.batch_shape for x in columns) else "a column broadcasts"


def _get_comparator_unprofitable_reason(context: LoweringContext, *columns: Any, descending: bool) -> str | None:
    key_types = [key for x in columns for key in jax.eval_shape(to_key_columns, x)]
    return "each key gets a radix sort" if all(avoids_comparison_sort(context, key) for key in key_types) else None


# The stable order by several columns of any dtypes, most significant first. `values` are those of the first column.
lexsort_p = Primitive(
    "lexsort",
    1,
    _get_output_types,
    [
        define_jax_implementation(
            "comparator",
            sort_by_comparator,
            platforms=("gpu",),
            get_unsupported_reason=_get_comparator_unsupported_reason,
            get_unprofitable_reason=_get_comparator_unprofitable_reason,
        ),
        define_reference(_sort_by_each_key),
    ],
)
define_gather_jvp(lexsort_p)


def _compute_dense_ranks(columns: jax.Array) -> jax.Array:
    """The dense rank of each row. `columns` has the shape `(column_count, row_count)`."""
    column_count, row_count = columns.shape
    if column_count > _MAX_GROUP_COLUMN_COUNT:
        padded = jnp.pad(columns, ((0, -column_count % _MAX_GROUP_COLUMN_COUNT), (0, 0)))
        group_ranks = jax.vmap(_compute_dense_ranks)(padded.reshape(-1, _MAX_GROUP_COLUMN_COUNT, row_count))
        return _compute_dense_ranks(group_ranks)
    order = argsort_by_keys(columns)
    sorted_columns = columns[:, order]
    is_new_rank = jnp.any(sorted_columns != jnp.roll(sorted_columns, 1, axis=1), axis=0) & (make_indices(order) > 0)
    return invert_gather(count_prefixes(is_new_rank), order)


def rank_rows(rows: Any, equal_nan: bool = True) -> Any:
    """Integers with the same order and equality as the entries along the first axis of `rows`."""
    xp, row_count = get_namespace(rows), len(rows)
    if rows.size == 0:
        return xp.zeros(row_count, np.int32)
    rows = rows.reshape(row_count, -1)
    keys = xp.stack(to_key_columns(rows), axis=-1).reshape(row_count, -1)
    if not equal_nan and jnp.issubdtype(rows.dtype, jnp.inexact):
        # Extra columns contain the index of each row that has a NaN, which makes that row unique.
        nan_row_indices = xp.where(is_nan(rows).any(axis=1), xp.arange(row_count, dtype=np.uint32), np.uint32(0))
        shifts = np.arange(0, 32, 8 * keys.itemsize, dtype=np.uint32)[::-1]
        keys = xp.concatenate([keys, (nan_row_indices[:, None] >> shifts).astype(keys.dtype)], axis=1)
    if xp is jnp:
        return _compute_dense_ranks(keys.T)
    row_bytes = keys[0].nbytes
    row_dtype = f"{'>u' if 8 % row_bytes == 0 else 'V'}{row_bytes}"  # NumPy sorts integers much faster than raw bytes
    packed_rows = np.ascontiguousarray(keys, keys.dtype.newbyteorder(">")).view(row_dtype)
    return np.unique(packed_rows.ravel(), return_inverse=True)[1].astype(np.int32)


def rank_jointly(a: Any, b: Any) -> tuple[Any, Any]:
    """Integers that compare as the elements of the vectors `a` and `b` do, within and between them."""
    ranks = rank_rows(get_namespace(a, b).concatenate([a, b]))
    return ranks[: len(a)], ranks[len(a) :]
