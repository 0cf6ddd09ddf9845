"""From `q` and a count of values to ranks, with one result on the host and on a device, and with x64 on or off.

The position `q * (count - 1)` is a float64, as in NumPy. A float32 `q` such as 0.7 has a rounding error,
so in a short row its position is rounded to float32, which removes that error as it does in NumPy and JAX.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.arguments import is_x64_enabled
from jaxops._core.key_encoding import from_keys, get_namespace, is_float, to_keys, to_orderable
from jaxops._ops.ordering import emulated_float64
from jaxops._ops.ordering.emulated_float64 import Float64
from jaxops._ops.statistics_common import attach_derivative

MAX_FLOAT32_COUNT = 1 << 17
"""Above this count a float32 position has too few fractional bits."""


class Levels(NamedTuple):
    """A vector of quantile levels in [0, 1]."""

    value: Any
    """A float64 array or its emulation, or a float32 array where that gives the same ranks."""
    is_float32: bool
    """Whether `q` had at most the precision of float32."""
    is_valid: Any = True
    approximation: jax.Array | None = None
    """The differentiable levels, for a traced `q`."""


def has_float32_precision(dtype: np.dtype) -> bool:
    return is_float(dtype) and dtype.itemsize <= 4


def _get_min_positive_q(is_float32: bool) -> float:
    """A positive `q` is raised to at least this, since XLA flushes a denormal level to 0, which has another rank."""
    return 2.0**-119 if is_float32 else 2.0**-1015


def has_float32_positions(dtype: np.dtype, scale: int, max_count: Any) -> bool:
    """Whether a float32 product gives the position of a `q` of `dtype` among at most `max_count` values."""
    return has_float32_precision(dtype) and scale == 1 and isinstance(max_count, int) and max_count <= MAX_FLOAT32_COUNT


def convert_concrete_levels(q: np.ndarray, scale: int) -> Levels:
    """The levels `q / scale`, for `q` in [0, `scale`]."""
    is_float32 = has_float32_precision(q.dtype)
    return Levels(
        np.where(q > 0, np.maximum(q.astype(np.float64), _get_min_positive_q(is_float32)) / scale, 0), is_float32
    )


def convert_traced_levels(q: jax.Array, scale: int, max_count: Any = None) -> Levels:
    """The levels `q / scale`. Those outside [0, 1] are marked invalid and replaced with 0."""
    is_float32, is_float32_sufficient = has_float32_precision(q.dtype), has_float32_positions(q.dtype, scale, max_count)
    q = to_orderable(q).astype(np.float64 if is_x64_enabled() and not is_float32 else np.float32)
    keys = to_keys(lax.stop_gradient(q))
    zero_key, min_key, max_key = to_keys(np.array([0, _get_min_positive_q(is_float32), scale], q.dtype))
    is_valid = (keys >= zero_key) & (keys <= max_key)
    constant = from_keys(jnp.where(is_valid & (keys > zero_key), jnp.maximum(keys, min_key), zero_key), q.dtype)
    value: Any
    if q.dtype == np.float64 or is_float32_sufficient:
        # Without the barrier XLA multiplies by the reciprocal, which rounds differently.
        value = constant if scale == 1 else constant / lax.optimization_barrier(jnp.full_like(constant, scale))
    elif scale == 1:
        value = emulated_float64.convert_float32(constant)
    else:
        value = lax.optimization_barrier(emulated_float64.divide_float32(constant, scale))  # once, not for each row
    return Levels(value, is_float32, is_valid, q / scale)


def _split_position(levels: Levels, factor: Any, is_rounded: Any) -> tuple[Any, Any, Any, Any]:
    """The floor of `levels * factor`, its fraction, and whether the fraction exceeds 0 and 1/2."""
    if isinstance(levels.value, Float64):
        product = emulated_float64.multiply_by_integer(levels.value, factor)
        return emulated_float64.split_fraction(
            emulated_float64.round_to_float32(product, is_rounded) if levels.is_float32 else product
        )
    xp, position = get_namespace(levels.value), levels.value * factor
    if levels.is_float32:
        position = xp.where(is_rounded, position.astype(np.float32), position)
    floor = xp.floor(position)
    # The `where` keeps the compiler from fusing the multiplication and the subtraction, which would skip a rounding.
    fraction = xp.where(position > floor, position, floor) - floor
    return floor.astype(np.int32), fraction, fraction > 0, fraction > 0.5


def compute_ranks(levels: Levels, count: Any, method: str) -> tuple[Any, Any]:
    """The rank at or below each quantile of `count` values, and the interpolation weight of the next rank."""
    xp = get_namespace(count)
    last_rank = xp.maximum(count - 1, 0)
    factor = count if method == "inverted_cdf" else last_rank
    rank, fraction, has_fraction, exceeds_half = _split_position(levels, factor, count <= MAX_FLOAT32_COUNT)
    if method == "linear":
        if levels.approximation is not None:
            fraction = attach_derivative(fraction, (levels.approximation * last_rank).astype(fraction.dtype))
        return rank, fraction
    if method == "midpoint":
        return rank, has_fraction.astype(np.float32) / 2
    increment = {"lower": False, "higher": has_fraction, "nearest": exceeds_half, "inverted_cdf": has_fraction}[method]
    return xp.maximum(rank + increment - (method == "inverted_cdf"), 0), xp.zeros(rank.shape, np.float32)


def compute_median_ranks(count: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`compute_ranks` for the level 1/2."""
    last_rank = jnp.maximum(jnp.atleast_1d(count) - 1, 0)
    return last_rank >> 1, (last_rank & 1).astype(np.float32) / 2
