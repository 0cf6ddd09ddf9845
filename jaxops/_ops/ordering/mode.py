"""The most frequent value."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jaxops._core.arguments import (
    as_array,
    canonicalize_axis,
    check_length,
    get_axis_length,
    get_index_dtype,
)
from jaxops._core.key_encoding import to_key_columns
from jaxops._core.op import jit_op
from jaxops._core.promotion import match_weak_type
from jaxops._ops.ordering.sorting import sort_rows
from jaxops._primitives.indexing import gather_last_axis, make_indices


@jit_op()
def _compute_mode(a: jax.Array, *, axis: int | None, keepdims: bool) -> tuple[jax.Array, jax.Array]:
    sorted_values = sort_rows(a.ravel() if axis is None else jnp.moveaxis(a, axis, -1), "values")
    indices = make_indices(sorted_values)
    is_run_start = jnp.stack([keys != jnp.roll(keys, 1, axis=-1) for keys in to_key_columns(sorted_values)]).any(axis=0)
    run_lengths = indices + 1 - lax.cummax(jnp.where(is_run_start, indices, 0), indices.ndim - 1)
    counts = run_lengths.max(axis=-1, keepdims=True)
    run_ends = jnp.min(jnp.where(run_lengths == counts, indices, indices.shape[-1]), axis=-1, keepdims=True)
    mode_indices = run_ends + 1 - counts
    shape = [1 if axis in (i, None) else length for i, length in enumerate(a.shape)] if keepdims else counts.shape[:-1]
    modes = match_weak_type(gather_last_axis(sorted_values, mode_indices).astype(a.dtype).reshape(shape), a)
    return modes, counts.astype(get_index_dtype()).reshape(shape)


def mode(a: ArrayLike, axis: int | None = -1, keepdims: bool = False) -> tuple[jax.Array, jax.Array]:
    """The most frequent value along an axis, and how often it occurs. A tie gives the smallest; NaNs count as equal.

    >>> jaxops.mode(jnp.array([3, 1, 3, 1, 2]))
    (Array(1, dtype=int32), Array(2, dtype=int32))
    """
    array = as_array("mode", "a", a)
    axis = (
        None if axis is None or (array.ndim == 0 and axis in (0, -1)) else canonicalize_axis("mode", axis, array.ndim)
    )
    length = get_axis_length(array, axis)
    check_length("mode", length)
    if length == 0:
        raise ValueError(f"mode: there are no values along `axis` {axis} of shape {array.shape}. Pass a nonempty axis.")
    return _compute_mode(array, axis=axis, keepdims=bool(keepdims))
