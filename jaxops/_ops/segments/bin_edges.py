"""The edges of a histogram's bins, and the exact assignment of values to them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.arguments import get_accumulator_dtype
from jaxops._core.comparison import convert_to_common_dtype
from jaxops._core.key_encoding import from_keys, is_float, to_keys, to_orderable, view_as_bits
from jaxops._ops.statistics_common import attach_derivative
from jaxops._primitives.search.binary_search import search_sorted_row
from jaxops._primitives.segments.linspace import clip_exactly, linspace_p

_MAX_RATIONAL_BIN_COUNT = 1 << 26  # above it, the error of a float32 quotient times the bin count overflows int32


class Bins(NamedTuple):
    """The bins of one histogram."""

    edges: Any
    """The edges to return, before their conversion to the result's dtype."""
    widths: Any
    thresholds: Any
    """The edges to compare with. No value lies strictly between a threshold and its exact edge."""
    residual_signs: Any = None
    """The sign of each exact edge minus its threshold, or None if they are equal. If set, `thresholds` are integers."""


def is_ascending(edges: Any) -> Any:
    """Whether no edge is NaN or below its predecessor."""
    keys = to_keys(to_orderable(edges)) if isinstance(edges, jax.Array) else edges  # NumPy does not flush denormals
    return (keys[:-1] <= keys[1:]).all() & (edges[-1] == edges[-1])


def _is_empty_range(limits: jax.Array) -> jax.Array:
    low, high = to_keys(limits)
    return low == high


def _subtract_exactly(high: jax.Array, low: jax.Array, dtype: np.dtype) -> jax.Array:
    """`high - low` in the float `dtype`, for `high >= low`. Integers neither wrap nor round before the subtraction."""
    if is_float(high.dtype):
        common_dtype = jnp.promote_types(get_accumulator_dtype(high.dtype), dtype)
        return (high.astype(common_dtype) - low.astype(common_dtype)).astype(dtype)
    return (view_as_bits(high) - view_as_bits(low)).astype(dtype)


def make_explicit_bins(edges: jax.Array, dtype: np.dtype) -> Bins:
    edges = to_orderable(edges)
    return Bins(edges, _subtract_exactly(edges[1:], edges[:-1], dtype), edges)


def make_float64_bins(edges: np.ndarray, integer_dtype: np.dtype) -> Bins:
    """Bins for integer values of at most 32 bits, from host edges that would be rounded on a device without x64."""
    limits = np.iinfo(integer_dtype)
    thresholds = np.clip(np.floor(edges), limits.min, limits.max)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded_edges, widths = edges.astype(np.float32), np.diff(edges).astype(np.float32)
    return Bins(rounded_edges, widths, thresholds.astype(integer_dtype), np.sign(edges - thresholds).astype(np.int8))


def round_directed(x: jax.Array, dtype: np.dtype, directions: Any) -> jax.Array:
    """Convert `x` to the float `dtype`, rounding up where `directions` is 1 and down where it is -1."""
    nearest = x.astype(dtype)
    # The barrier keeps XLA from removing a conversion to a narrower float and back.
    constant = lax.optimization_barrier(lax.stop_gradient(nearest))
    converted, exact, residual_signs = convert_to_common_dtype(constant, lax.stop_gradient(x))
    if residual_signs is None:
        residual_signs = (exact > converted).astype(np.int8) - (exact < converted)
    keys = to_keys(constant)
    adjacent = from_keys(jnp.where(directions > 0, keys + 1, keys - 1), dtype)
    return attach_derivative(jnp.where(residual_signs == directions, adjacent, constant), nearest)


def _compute_rational_thresholds(limits: jax.Array, bin_count: int) -> tuple[jax.Array, jax.Array]:
    """The thresholds and residual signs of equal bins between two integers."""
    low, high = view_as_bits(limits)
    multipliers = jnp.arange(bin_count + 1, dtype=low.dtype)
    width, width_remainder = jnp.divmod(high - low, low.dtype.type(bin_count))
    # `multipliers * width_remainder` may wrap, so its quotient is estimated in floats and then corrected.
    estimate = (multipliers.astype(np.float32) * (width_remainder.astype(np.float32) / bin_count)).astype(low.dtype)
    excess = (multipliers * width_remainder - estimate * bin_count).astype(np.int32)
    correction, remainder = jnp.divmod(excess, np.int32(bin_count))
    thresholds = (low + multipliers * width + estimate + correction.astype(low.dtype)).view(limits.dtype)
    # An empty range extends by 1/2 on both sides.
    return thresholds, jnp.sign(jnp.where(low == high, 2 * multipliers.astype(np.int32) - bin_count, remainder))


def _divide_range(limits: jax.Array, bin_count: int) -> jax.Array:
    """Equally spaced edges between float `limits`. An empty range extends by 1/2 on both sides."""
    extended_limits = limits + np.array([-0.5, 0.5], limits.dtype)
    limits = jnp.where(_is_empty_range(limits), extended_limits, limits)
    return linspace_p(limits, output_names=["edges"], bin_count=bin_count)[0]


def make_automatic_bins(values: jax.Array, bin_count: int, dtype: np.dtype) -> Bins:
    """Equal bins from the smallest to the largest of `values`, which are rounded outwards to the float `dtype`."""
    limits = jnp.stack([values.min(), values.max()]) if values.size else jnp.arange(2, dtype=dtype)
    edges = _divide_range(round_directed(limits, dtype, np.array([-1, 1], np.int8)), bin_count)
    # `min` and `max` may flush a denormal, so the outer bins are unbounded.
    return Bins(edges, jnp.diff(edges), edges.at[0].set(-np.inf).at[-1].set(np.inf))


def make_range_bins(value_dtype: np.dtype, limits: jax.Array, bin_count: int, dtype: np.dtype) -> Bins:
    """Equal bins between `limits`, with edges in at least the float `dtype`."""
    limits, is_empty = to_orderable(limits), _is_empty_range(to_orderable(limits))
    if is_float(limits.dtype) and not is_float(value_dtype):
        dtype = jnp.promote_types(dtype, limits.dtype)
    edges = _divide_range(limits.astype(dtype), bin_count)
    if not (is_float(value_dtype) or is_float(limits.dtype) or bin_count > _MAX_RATIONAL_BIN_COUNT):
        limits = limits.astype(np.int32) if limits.dtype.itemsize < 4 else limits
        width = jnp.where(is_empty, 1, _subtract_exactly(limits[1], limits[0], dtype)) / bin_count
        return Bins(edges, width, *_compute_rational_thresholds(limits, bin_count))
    if limits.dtype == dtype:
        return Bins(edges, jnp.diff(edges), edges)
    # Limits that are rounded inwards admit the same floats as the exact ones.
    low, high = round_directed(limits, dtype, np.array([1, -1], np.int8)) + is_empty * np.array([-0.5, 0.5], dtype)
    thresholds = clip_exactly(*lax.stop_gradient((edges, low, high))).at[-1].set(high)
    return Bins(edges, jnp.diff(edges), thresholds)


def assign_bins(values: jax.Array, bins: Bins) -> jax.Array:
    """Each value's bin counted from 1: 0 below the first edge, and the number of edges above the last or for NaN."""
    values, thresholds, signs = convert_to_common_dtype(*lax.stop_gradient((values, bins.thresholds)))
    signs = jnp.zeros(len(thresholds), np.int8) if signs is None else signs
    if bins.residual_signs is not None:
        signs = jnp.where(signs == 0, bins.residual_signs, signs)
    # A bin starts at the first key at or above its edge. The last edge is inclusive, so the first key above it counts.
    keys, is_incremented = to_keys(thresholds), (signs > 0).at[-1].set(signs[-1] >= 0)
    overflows = is_incremented & (~keys == 0)
    indices = search_sorted_row(from_keys(keys + (is_incremented & ~overflows), thresholds.dtype), values, right=True)
    return indices if is_float(values.dtype) else jnp.minimum(indices, jnp.sum(~overflows, dtype=np.int32))
