"""The compiled part of the quantile ops: selecting the values at given ranks, and interpolating between them."""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.arguments import get_accumulator_dtype, is_x64_enabled
from jaxops._core.key_encoding import is_float, to_orderable, view_as_bits
from jaxops._core.op import jit_op
from jaxops._core.padding import take_rows
from jaxops._ops.ordering.emulated_float64 import Float64, convert_float64
from jaxops._ops.ordering.quantile_ranks import Levels, compute_median_ranks, compute_ranks, convert_traced_levels
from jaxops._ops.ordering.weighted_quantiles import select_by_weight
from jaxops._ops.statistics_common import attach_derivative, get_value_dtype
from jaxops._primitives.ordering.select import select_p

# Each operand adds a third to the time of a small call, so the host encodes `q` as one array.
Encoding = Literal["traced", "ranks", "float32_levels", "float64_levels"]

_RANK_RADIX = 1 << 16  # float32 holds both digits of a rank


def encode_ranks(levels: Levels, count: int, method: str) -> np.ndarray:
    """The "ranks" encoding of concrete levels: a last axis with the rank's two digits and the fraction."""
    rank, fraction = compute_ranks(levels, np.int32(count), method)
    dtype = np.float64 if is_x64_enabled() and not levels.is_float32 else np.float32
    return np.stack([*np.divmod(rank, _RANK_RADIX), fraction], -1, dtype=dtype)


def encode_levels(levels: Levels) -> np.ndarray:
    """The "float32_levels" or "float64_levels" encoding: a last axis with the float64 or the fields of a `Float64`."""
    if is_x64_enabled() and not levels.is_float32:
        return np.asarray(levels.value)[..., None]
    return np.stack(convert_float64(levels.value), -1, dtype=np.uint32, casting="unsafe")


def _decode_levels(q: jax.Array, encoding: Encoding, scale: int, max_count: Any) -> Levels:
    if encoding == "traced":
        return convert_traced_levels(q.ravel(), scale, max_count)
    if q.dtype == np.float64:
        return Levels(q.ravel(), False)
    high, low, exponent = q.reshape(-1, 3).T
    return Levels(Float64(high, low, exponent.astype(np.int32)), encoding == "float32_levels")


def _compute_row_ranks(levels: Levels, counts: jax.Array, max_count: Any, method: str) -> list[jax.Array]:
    """`compute_ranks` for each row's count, through a table where there are more rows than possible counts."""
    uses_table = isinstance(max_count, int) and isinstance(counts.size, int) and max_count < counts.size
    distinct_counts = jnp.arange(max_count + 1, dtype=np.int32)[:, None] if uses_table else counts
    # XLA would repeat this long computation in each loop that reads its results, and not vectorise it.
    results = map(lax.optimization_barrier, compute_ranks(levels, distinct_counts, method))
    return [take_rows(result, counts[..., 0]) if uses_table else result for result in results]


def _interpolate_floats(low: jax.Array, high: jax.Array, fraction: jax.Array) -> jax.Array:
    gap = high - low
    # The first form is exact for equal neighbours; the second neither overflows nor subtracts infinities.
    finite = low + jnp.where(jnp.isfinite(gap), gap, 0) * fraction
    result = jnp.where(jnp.isfinite(gap), finite, low * (1 - fraction) + high * fraction)
    # Denormals and the sign of zero are preserved only where no arithmetic is applied.
    return attach_derivative(
        jnp.where((fraction == 0) | (view_as_bits(low) == view_as_bits(high)), low, result), result
    )


def _interpolate_integers(low: jax.Array, high: jax.Array, fraction: jax.Array) -> jax.Array:
    """Interpolate in the dtype of `fraction` without first rounding `low` and `high` to it."""
    gap, dtype = view_as_bits(high) - view_as_bits(low), fraction.dtype
    offset, is_midpoint = gap.astype(dtype) * fraction, fraction == 0.5
    start = low + jnp.where(is_midpoint, gap >> 1, 0).astype(low.dtype)
    # The float holds `start - remainder` exactly. XLA takes time proportional to the array's size to compile `lax.rem`.
    remainder = jnp.sign(start) * (jnp.abs(start) & low.dtype.type((1 << 11) - 1))
    residual = remainder.astype(dtype) + jnp.where(is_midpoint, (gap & 1).astype(dtype) / 2, offset)
    return attach_derivative((start - remainder).astype(dtype) + residual, offset)


def _select_by_rank(
    rows: jax.Array, rank: jax.Array, fraction: jax.Array | None, skip_nan: bool, dtype: np.dtype
) -> jax.Array:
    """Each row's values at `rank`, interpolated by `fraction` towards the next rank unless it is None."""
    last_rank, level_count = rows.shape[-1] - 1, rank.shape[-1]
    ranks = [rank] if fraction is None else [rank, rank + (fraction > 0)]
    propagates_nan = is_float(rows.dtype) and not skip_nan
    if propagates_nan:
        ranks.append(jnp.full((1,), last_rank, np.int32))  # a NaN sorts last
    all_ranks = lax.expand_dims(jnp.concatenate(ranks, axis=-1), range(rows.ndim - rank.ndim))
    if isinstance(last_rank, int) and last_rank == 0:
        values = jnp.broadcast_to(rows, (*rows.shape[:-1], all_ranks.shape[-1]))
    else:
        (values,) = select_p(rows, all_ranks, output_names=["values"])
    if is_float(rows.dtype):
        values = jnp.where(jnp.isnan(values[..., -1:] if propagates_nan else values), np.nan, values)
    low, high = values[..., :level_count], values[..., level_count : 2 * level_count]
    if fraction is None:
        return low.astype(dtype)
    if is_float(rows.dtype) or rows.dtype.itemsize < 4:
        return _interpolate_floats(low.astype(dtype), high.astype(dtype), fraction.astype(dtype))
    return _interpolate_integers(low, high, fraction.astype(dtype))


def _flatten_axes(a: jax.Array, axis: tuple[int, ...]) -> jax.Array:
    """Merge the axes in `axis` into one last axis."""
    moved = jnp.moveaxis(a, axis, tuple(range(-len(axis), 0)))
    return moved.reshape(*moved.shape[: a.ndim - len(axis)], math.prod(a.shape[i] for i in axis))


@jit_op()
def compute_quantiles(
    a: jax.Array,
    q: jax.Array | None,
    weights: jax.Array | None,
    *,
    encoding: Encoding,
    scale: int,
    axis: tuple[int, ...],
    method: str,
    keepdims: bool,
    skip_nan: bool,
) -> jax.Array:
    """The quantiles of validated arguments, or the median if `q` is None. `scale` applies to a traced `q`."""
    dtype, rows = get_value_dtype(a, weights), to_orderable(_flatten_axes(a, axis))
    q_shape = () if q is None else q.shape if encoding == "traced" else q.shape[:-1]
    shape = (*q_shape, *(1 if i in axis else n for i, n in enumerate(a.shape) if keepdims or i not in axis))
    if rows.shape[-1] == 0 or 0 in shape:
        return jnp.full(shape, np.nan, dtype)

    max_count = rows.shape[-1] if weights is None else None
    levels = None if q is None or encoding == "ranks" else _decode_levels(q, encoding, scale, max_count)
    if weights is not None and levels is not None:
        has_full_shape = weights.shape == a.shape
        weights = _flatten_axes(weights, axis) if has_full_shape else weights.reshape(*[1] * (rows.ndim - 1), -1)
        result, is_valid = select_by_weight(rows, weights, levels, skip_nan)
        result = jnp.where(is_valid, result.astype(dtype), np.nan)
    else:
        count = jnp.sum(~jnp.isnan(rows), axis=-1, keepdims=True, dtype=np.int32) if skip_nan else rows.shape[-1]
        if levels is not None:
            rank, fraction = _compute_row_ranks(levels, jnp.asarray(count, np.int32), rows.shape[-1], method)
        elif q is None:
            rank, fraction = compute_median_ranks(jnp.asarray(count, np.int32))
        else:
            high_digit, low_digit, fraction = q.reshape(-1, 3).T
            rank = high_digit.astype(np.int32) * _RANK_RADIX + low_digit.astype(np.int32)
        interpolates = method in ("linear", "midpoint")
        result = _select_by_rank(rows, rank, fraction if interpolates else None, skip_nan, get_accumulator_dtype(dtype))
    if levels is not None and encoding == "traced":
        result = jnp.where(levels.is_valid, result, np.nan)
    return (jnp.moveaxis(result, -1, 0) if q_shape else result).reshape(shape).astype(dtype)
