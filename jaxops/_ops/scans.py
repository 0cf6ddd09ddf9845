"""Prefix sums, and the ops that index by one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxops._core.arguments import (
    as_array,
    canonicalize_axis,
    canonicalize_dtype,
    check_length,
    check_unused,
    get_accumulator_dtype,
    get_index_dtype,
)
from jaxops._core.key_encoding import is_nan, is_nonzero, to_orderable
from jaxops._core.op import jit_op
from jaxops._core.padding import take_rows
from jaxops._core.promotion import match_weak_type
from jaxops._primitives.scans import compute_prefix_sum, count_prefixes, get_matrix_shape


def _sum_prefixes(a: jax.Array, axis: int | None, dtype: np.dtype) -> jax.Array:
    if axis is None:
        a, axis = a.ravel(), 0
    if dtype == np.bool_:
        terms = is_nonzero(a).astype(np.int32)
    else:
        terms = (
            a.astype(get_accumulator_dtype(dtype))
            if jnp.issubdtype(dtype, jnp.inexact)
            else to_orderable(a.astype(dtype))
        )
    matrices = terms.reshape(get_matrix_shape(a, axis))
    return compute_prefix_sum(matrices).reshape(a.shape).astype(dtype)


@jit_op()
def _compute_cumsum(a: jax.Array, *, axis: int | None, dtype: np.dtype, skips_nan: bool) -> jax.Array:
    return _sum_prefixes(jnp.where(is_nan(a), jnp.zeros((), a.dtype), a) if skips_nan else a, axis, dtype)


def _run_cumsum(op: str, a: Any, axis: Any, dtype: DTypeLike | None, out: None, *, skips_nan: bool) -> jax.Array:
    check_unused(op, NotImplementedError, out=out)
    array = as_array(op, "a", a)
    axis = None if axis is None else canonicalize_axis(op, axis, max(array.ndim, 1))
    default = get_index_dtype() if array.dtype == bool else array.dtype
    dtype = default if dtype is None else canonicalize_dtype(dtype)
    return _compute_cumsum(array, axis=axis if array.ndim else None, dtype=dtype, skips_nan=skips_nan)


def cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None) -> jax.Array:
    """Prefix sums along an axis, or over all elements. Half precision accumulates in float32.

    >>> jaxops.cumsum(jnp.array([[1, 2], [3, 4]]), axis=0)
    Array([[1, 2],
           [4, 6]], dtype=int32)
    """
    return _run_cumsum("cumsum", a, axis, dtype, out, skips_nan=False)


def nancumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None) -> jax.Array:
    """`jaxops.cumsum`, with NaN counted as 0."""
    return _run_cumsum("nancumsum", a, axis, dtype, out, skips_nan=True)


@jit_op()
def _compute_cumulative_sum(x: jax.Array, *, axis: int, dtype: np.dtype | None, include_initial: bool) -> jax.Array:
    sums = _sum_prefixes(x, axis, jax.eval_shape(jnp.sum, x).dtype if dtype is None else dtype)
    return jnp.pad(sums, [(int(i == axis), 0) for i in range(x.ndim)]) if include_initial else sums


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> jax.Array:
    """`jaxops.cumsum` with the array API's conventions: narrow integers widen, and `include_initial` prepends 0."""
    array = as_array("cumulative_sum", "x", x)
    if axis is None and array.ndim > 1:
        raise ValueError(
            f"cumulative_sum: `x` has shape {array.shape}, so `axis` is required. Pass one, or flatten it."
        )
    return _compute_cumulative_sum(
        array,
        axis=canonicalize_axis("cumulative_sum", 0 if axis is None else axis, array.ndim),
        dtype=None if dtype is None else canonicalize_dtype(dtype),
        include_initial=bool(include_initial),
    )


@jit_op()
def _compute_place(arr: jax.Array, mask: jax.Array, vals: jax.Array) -> jax.Array:
    mask = is_nonzero(mask).ravel()
    indices = jax.lax.rem(count_prefixes(mask) - 1, jnp.int32(vals.size))
    replacements = take_rows(vals.ravel(), indices).astype(arr.dtype)
    return match_weak_type(jnp.where(mask, replacements, arr.ravel()).reshape(arr.shape), arr)


def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> jax.Array:
    """`arr` with successive elements of `vals`, repeated as needed, where `mask` is true. It needs `inplace=False`."""
    arr, mask, vals = as_array("place", "arr", arr), as_array("place", "mask", mask), as_array("place", "vals", vals)
    if inplace:
        raise ValueError("place: `inplace` is True, but JAX arrays are immutable. Pass inplace=False for a new array.")
    if np.size(arr) != np.size(mask):
        raise ValueError(f"place: `mask` has shape {np.shape(mask)}, but `arr` has {np.shape(arr)}. Pass equal sizes.")
    if np.size(vals) == 0:
        raise ValueError("place: `vals` is empty. Pass at least one value.")
    check_length("place", np.size(arr))
    return _compute_place(arr, mask, vals)
