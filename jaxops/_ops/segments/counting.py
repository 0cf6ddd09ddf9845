"""Counting integers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxops._core.arguments import as_array, as_static_size, check_vector, get_accumulator_dtype, get_index_dtype
from jaxops._core.op import jit_op
from jaxops._core.sharding import apply_out_sharding
from jaxops._ops.segments.bin_arguments import validate_weights
from jaxops._ops.segments.reductions import infer_segment_count
from jaxops._primitives.segments.reduction import count_ids, reduce_segments


def accumulate_bins(ids: jax.Array, weights: jax.Array | None, length: int) -> jax.Array:
    if weights is None:
        return count_ids(ids, length).astype(get_index_dtype())
    return reduce_segments(ids, weights.ravel()[:, None].astype(get_accumulator_dtype(weights.dtype)), length)[:, 0]


@jit_op()
def _compute_bincount(x: jax.Array, weights: jax.Array | None, *, length: int, clip: bool) -> jax.Array:
    if weights is not None and not jnp.issubdtype(weights.dtype, jnp.inexact):
        weights = weights.astype(jax.eval_shape(jnp.sum, weights).dtype)
    sums = accumulate_bins(jnp.maximum(x, 0) if clip else x, weights, length)
    return sums if weights is None else sums.astype(weights.dtype)


def run_bincount(
    x: Any, weights: Any, minlength: int, length: int | None, out_sharding: Any, *, clip: bool
) -> jax.Array:
    """`bincount`, with negative values counted in bin 0 if `clip`."""
    x = as_array("bincount", "x", x)
    if x.dtype.kind not in "biu" and x.size:
        raise TypeError(f"bincount: `x` must contain integers, got {x.dtype}. Use `histogram` for floats.")
    x = x if x.dtype.kind in "iu" else x.astype(np.int32)
    check_vector("bincount", "x", x)
    minlength = as_static_size("bincount", "minlength", minlength)
    if length is None:
        length = max(minlength, infer_segment_count("bincount", x, "length"), int(clip and x.size > 0))
    weights, length = validate_weights("bincount", weights, x), as_static_size("bincount", "length", length)
    return apply_out_sharding(_compute_bincount(x, weights, length=length, clip=clip), out_sharding)


def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """The number of occurrences of each nonnegative integer in a vector, or the sum of its `weights`.

    Under `jit` it needs a static `length`. Negative values and values of at least `length` are ignored. Integer
    weights are summed in the dtype that `jnp.sum` gives them, so narrow ones do not wrap.

    >>> jaxops.bincount(jnp.array([2, -1, 2, 0]))
    Array([1, 0, 2], dtype=int32)
    """
    return run_bincount(x, weights, minlength, length, out_sharding, clip=False)
