"""Sorting and selection along an axis."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxops._core.arguments import (
    as_array,
    as_static_int,
    as_static_size,
    canonicalize_axis,
    canonicalize_dtype,
    check_choice,
    check_length,
    check_real,
    check_unused,
    convert_array_and_axis,
    get_axis_length,
    get_index_dtype,
    to_inexact_dtype,
)
from jaxops._core.key_encoding import to_key_columns, to_orderable
from jaxops._core.op import jit_op
from jaxops._core.promotion import match_weak_type
from jaxops._primitives.ordering.lexicographic import argsort_by_keys, lexsort_p
from jaxops._primitives.ordering.sort import sort_p
from jaxops._primitives.ordering.top_k import top_k_p


def sort_rows(rows: jax.Array, output_name: str, descending: bool = False) -> jax.Array:
    """The "values" or the "indices" of a stable sort along the last axis, for every dtype."""
    if rows.dtype.kind == "c":
        return lexsort_p(rows, output_names=[output_name], descending=descending)[0]
    return sort_p(to_orderable(rows), output_names=[output_name], descending=descending)[0]


@jit_op()
def _sort_along_axis(
    a: jax.Array, *, axis: int | None, descending: bool, output_name: str, dtype: np.dtype
) -> jax.Array:
    if axis is None:
        a, axis = a.ravel(), 0
    result = jnp.moveaxis(sort_rows(jnp.moveaxis(a, axis, -1), output_name, descending), -1, axis).astype(dtype)
    return match_weak_type(result, a) if output_name == "values" else result


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> jax.Array:
    """Sort along an axis, or all elements if `axis` is None. The sort is always stable.

    NaNs come after +inf, -0.0 ties with 0.0, and complex values are ordered by real part, then imaginary part.

    >>> jaxops.sort(jnp.array([2.0, jnp.nan, -1.0]))
    Array([-1.,  2., nan], dtype=float32)
    """
    check_unused("sort", TypeError, kind=kind, order=order)
    array, axis = convert_array_and_axis("sort", "a", a, axis)
    return _sort_along_axis(array, axis=axis, descending=bool(descending), output_name="values", dtype=array.dtype)


@jit_op()
def _compute_sort_complex(a: jax.Array) -> jax.Array:
    return sort_rows(a, "values").astype(jnp.promote_types(to_inexact_dtype(a.dtype), np.complex64))


def sort_complex(a: ArrayLike) -> jax.Array:
    """`jaxops.sort` along the last axis, converted to a complex dtype."""
    return _compute_sort_complex(convert_array_and_axis("sort_complex", "a", a, -1)[0])


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """The indices that `sort` takes its values from. Ties keep the lowest index first, in descending order too.

    >>> jaxops.argsort(jnp.array([5, 1, 5, 3]), descending=True)
    Array([0, 2, 3, 1], dtype=int32)
    """
    check_unused("argsort", TypeError, kind=kind, order=order)
    array, axis = convert_array_and_axis("argsort", "a", a, axis)
    if dtype is None:
        dtype = get_index_dtype()
    else:
        dtype, length = canonicalize_dtype(dtype), get_axis_length(array, axis)
        if dtype.kind not in "iu" or np.iinfo(dtype).max < length - 1:
            raise ValueError(
                f"argsort: `dtype` {dtype} cannot hold indices below {length}. Pass a wider integer dtype."
            )
    return _sort_along_axis(array, axis=axis, descending=bool(descending), output_name="indices", dtype=dtype)


@jit_op()
def _compute_lexsort(keys: Any, *, axis: int) -> jax.Array:
    if isinstance(keys, jax.Array):
        columns = jax.lax.collapse(jnp.stack(to_key_columns(jnp.moveaxis(keys[::-1], axis + 1, -1)), axis=1), 0, 2)
        order = argsort_by_keys(columns)
    else:
        rows = [to_orderable(jnp.moveaxis(key, axis, -1)) for key in keys[::-1]]
        (order,) = lexsort_p(*rows, output_names=["indices"], descending=False)
    return jnp.moveaxis(order, -1, axis).astype(get_index_dtype())


def lexsort(keys: jax.Array | np.ndarray | Sequence[ArrayLike], axis: int = -1, *, batch_size: int = 16) -> jax.Array:
    """The stable order by several keys of one shape, the last of which is the primary key. `batch_size` has no effect.

    >>> jaxops.lexsort([jnp.array([3, 2, 1]), jnp.array([0, 1, 0])])
    Array([2, 0, 1], dtype=int32)
    """
    is_stacked = isinstance(keys, (jax.Array, np.ndarray))
    arrays: Any = (
        as_array("lexsort", "keys", keys) if is_stacked else [as_array("lexsort", "keys", key) for key in keys]
    )
    if (is_stacked and not arrays.ndim) or not len(arrays):
        raise TypeError(f"lexsort: `keys` has no keys, got {keys!r:.80}. Pass a sequence of at least one array.")
    shapes = {arrays.shape[1:]} if is_stacked else {key.shape for key in arrays}
    if len(shapes) > 1:
        raise ValueError(f"lexsort: all `keys` must have one shape, got {sorted(shapes)}. Broadcast them first.")
    shape = shapes.pop()
    if not shape:
        return jnp.zeros((), get_index_dtype())
    axis = canonicalize_axis("lexsort", axis, len(shape))
    check_length("lexsort", shape[axis])
    return _compute_lexsort(arrays, axis=axis)


def _partition_along_axis(op: str, a: ArrayLike, kth: int, axis: int, output_name: str) -> jax.Array:
    array, canonical_axis = convert_array_and_axis(op, "a", a, axis)
    length = get_axis_length(array, canonical_axis)
    if not -length <= as_static_int(op, "kth", kth) < length:
        raise ValueError(
            f"{op}: `kth` {kth} is out of bounds for an axis of length {length}. Pass one in [{-length}, {length})."
        )
    dtype = array.dtype if output_name == "values" else np.dtype(np.int32)
    return _sort_along_axis(array, axis=canonical_axis, descending=False, output_name=output_name, dtype=dtype)


def partition(a: ArrayLike, kth: int, axis: int = -1) -> jax.Array:
    """Put the element of rank `kth` at its sorted index, with none greater before it and none smaller after it.

    The order within the two sides is unspecified.

    >>> int(jaxops.partition(jnp.array([7, 1, 9, 3]), 2)[2])
    7
    """
    return _partition_along_axis("partition", a, kth, axis, "values")


def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> jax.Array:
    """The indices that `partition` takes its values from.

    >>> int(jaxops.argpartition(jnp.array([7, 1, 9, 3]), 2)[2])
    0
    """
    return _partition_along_axis("argpartition", a, kth, axis, "indices")


@jit_op()
def _compute_top_k(a: jax.Array, *, k: int, axis: int, descending: bool) -> tuple[jax.Array, jax.Array]:
    values, indices = top_k_p(
        to_orderable(jnp.moveaxis(a, axis, -1)), output_names=["values", "indices"], k=k, descending=descending
    )
    return match_weak_type(jnp.moveaxis(values, -1, axis).astype(a.dtype), a), jnp.moveaxis(indices, -1, axis)


def top_k(
    operand: ArrayLike, k: int, *, axis: int = -1, mode: str = "largest", sorted: bool = True, is_stable: bool = True
) -> tuple[jax.Array, jax.Array]:
    """The `k` largest or smallest values along an axis, and their int32 indices, always in order.

    NaN is the largest value, and ties keep the lowest index first. It takes the arguments of both `jax.numpy.top_k` and
    `jax.lax.top_k`; `sorted` and `is_stable` have no effect.

    >>> jaxops.top_k(jnp.array([1, 2, 5, 4, 5]), 3)
    (Array([5, 5, 4], dtype=int32), Array([2, 4, 3], dtype=int32))
    """
    array, canonical_axis = convert_array_and_axis("top_k", "operand", operand, as_static_int("top_k", "axis", axis))
    check_real("top_k", "operand", array)
    check_choice("top_k", "mode", mode, ("largest", "smallest"))
    k, length = as_static_size("top_k", "k", k), array.shape[canonical_axis]
    if k > length:
        raise ValueError(f"top_k: `k` is {k}, but axis {axis} has length {length}. Pass a `k` of at most {length}.")
    return _compute_top_k(array, k=k, axis=canonical_axis, descending=mode == "largest")
