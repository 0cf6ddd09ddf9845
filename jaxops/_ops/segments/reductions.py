"""Reductions over the rows that share an id."""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxops._core.arguments import as_array, as_static_size, check_length, get_accumulator_dtype, to_inexact_dtype
from jaxops._core.concrete import evaluate_concrete, is_traced
from jaxops._core.op import jit_op
from jaxops._core.padding import as_concrete_length
from jaxops._core.sharding import apply_out_sharding
from jaxops._primitives.segments.reduction import count_ids, reduce_segments
from jaxops._primitives.segments.softmax import compute_softmax

Mode = lax.GatherScatterMode | str | None
Reduction = Literal["add", "multiply", "max", "min", "mean", "softmax"]


def infer_segment_count(op: str, ids: Any, argument: str) -> int:
    """One more than the largest id, which must be concrete. `argument` names the static alternative."""
    if ids.size == 0:
        return 0
    max_id = ids.max() if is_traced(ids) else evaluate_concrete(lambda x: x.max(), ids)
    return max(as_concrete_length(op, max_id, argument) + 1, 0)


@jit_op()
def _reduce_by_id(data: jax.Array, ids: jax.Array, *, reduction: Reduction, segment_count: int, clip: bool) -> Any:
    dtype = to_inexact_dtype(data.dtype) if reduction in ("mean", "softmax") else data.dtype
    row_shape = data.shape[ids.ndim :]
    rows, ids = data.reshape(ids.size, math.prod(row_shape)).astype(get_accumulator_dtype(dtype)), ids.ravel()
    if clip:
        ids = jnp.clip(ids, 0, min(max(segment_count - 1, 0), np.iinfo(ids.dtype).max))
    if reduction == "softmax":
        return compute_softmax(ids, rows, segment_count).reshape(data.shape).astype(dtype)
    reduced = reduce_segments(ids, rows, segment_count, "add" if reduction == "mean" else reduction)
    if reduction == "mean":
        reduced /= jnp.maximum(count_ids(ids, segment_count), 1)[:, None].astype(reduced.dtype)
    return reduced.reshape(segment_count, *row_shape).astype(dtype)


def _apply_reduction(
    op: str, reduction: Reduction, data: Any, segment_ids: Any, num_segments: Any, mode: Mode, out_sharding: Any
) -> jax.Array:
    data, ids = as_array(op, "data", data), as_array(op, "segment_ids", segment_ids)
    if ids.dtype.kind not in "iu":
        if ids.size:
            raise TypeError(f"{op}: `segment_ids` must be integers, got {ids.dtype}. Convert them with astype(int).")
        ids = ids.astype(np.int32)
    if data.shape[: ids.ndim] != ids.shape:
        raise ValueError(f"{op}: `segment_ids` has shape {ids.shape} and `data` {data.shape}. Give each row one id.")
    if data.dtype == bool and reduction in ("add", "multiply"):
        raise TypeError(f"{op}: `data` is bool. Convert it with astype(int), or use segment_max or segment_min.")
    check_length(op, ids.size)
    if num_segments is None:
        num_segments = infer_segment_count(op, ids, "num_segments")
    segment_count = as_static_size(op, "num_segments", num_segments)
    clip = mode is not None and lax.GatherScatterMode.from_any(mode) == lax.GatherScatterMode.CLIP
    result = _reduce_by_id(data, ids, reduction=reduction, segment_count=segment_count, clip=clip)
    return apply_out_sharding(result, out_sharding)


def segment_sum(
    data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, bucket_size: int | None = None, mode: Mode = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """The sum of the rows of `data` that have each id, from 0 to `num_segments`, which must be static under `jit`.

    Ids out of range are dropped, or clipped with `mode="clip"`. Half precision accumulates in float32, and
    the rounding error does not grow with a segment's length.
    `indices_are_sorted`, `unique_indices` and `bucket_size` have no effect.

    >>> jaxops.segment_sum(jnp.array([2.0, 0.0, 3.0]), jnp.array([0, 2, 0]))
    Array([5., 0., 0.], dtype=float32)
    """
    return _apply_reduction("segment_sum", "add", data, segment_ids, num_segments, mode, out_sharding)


def segment_mean(
    data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, bucket_size: int | None = None, mode: Mode = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """`segment_sum` divided by each segment's size. An empty segment gives 0.

    >>> jaxops.segment_mean(jnp.array([2.0, 0.0, 3.0]), jnp.array([0, 2, 0]))
    Array([2.5, 0. , 0. ], dtype=float32)
    """
    return _apply_reduction("segment_mean", "mean", data, segment_ids, num_segments, mode, out_sharding)


def segment_max(
    data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, bucket_size: int | None = None, mode: Mode = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """As `segment_sum`, for maxima. An empty segment gives -inf or the lowest integer; ties share the gradient.

    >>> jaxops.segment_max(jnp.array([2.0, 0.0, 3.0]), jnp.array([0, 2, 0]))
    Array([  3., -inf,   0.], dtype=float32)
    """
    return _apply_reduction("segment_max", "max", data, segment_ids, num_segments, mode, out_sharding)


def segment_min(
    data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, bucket_size: int | None = None, mode: Mode = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """As `segment_sum`, for minima. An empty segment gives inf or the highest integer; ties share the gradient.

    >>> jaxops.segment_min(jnp.array([2.0, 0.0, 3.0]), jnp.array([0, 2, 0]))
    Array([ 2., inf,  0.], dtype=float32)
    """
    return _apply_reduction("segment_min", "min", data, segment_ids, num_segments, mode, out_sharding)


def segment_prod(
    data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, bucket_size: int | None = None, mode: Mode = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """As `segment_sum`, for products. An empty segment gives 1, and derivatives are correct at zeros and on underflow.

    >>> jaxops.segment_prod(jnp.array([2.0, 0.0, 3.0]), jnp.array([0, 2, 0]))
    Array([6., 1., 0.], dtype=float32)
    """
    return _apply_reduction("segment_prod", "multiply", data, segment_ids, num_segments, mode, out_sharding)


def segment_softmax(
    data: ArrayLike, segment_ids: ArrayLike, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, bucket_size: int | None = None, mode: Mode = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """The softmax of each row among those with its id, in the shape of `data`.

    A row whose id is dropped gets 0, and so do the rows of a segment that holds only -inf.

    >>> jaxops.segment_softmax(jnp.array([3.0, 0.0, 3.0]), jnp.array([0, 2, 0]))
    Array([0.5, 1. , 0.5], dtype=float32)
    """
    return _apply_reduction("segment_softmax", "softmax", data, segment_ids, num_segments, mode, out_sharding)
