"""Uniform random integers."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jax.typing import ArrayLike, DTypeLike

from jaxops._core.arguments import as_array, canonicalize_dtype, get_accumulator_dtype, get_index_dtype
from jaxops._core.op import jit_op
from jaxops._core.sharding import apply_out_sharding, get_explicit_sharding
from jaxops._ops.random.arguments import can_broadcast, canonicalize_shape, check_key, to_key_words
from jaxops._primitives.random.uniform_integers import sample_integers


class _ExactRange(NamedTuple):
    """The consecutive integers that a dtype represents, and the integer dtype in which they are sampled."""

    min_value: int
    max_value: int
    sample_dtype: np.dtype


def randint(
    key: ArrayLike,
    shape: Sequence[int],
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """Uniform random integers in [minval, maxval).

    No value is more or less likely than it should be by more than one part in 2**32, whatever the range. The values
    depend on the key, the range and the flat index alone: not on the dtype, the platform or the sharding. They are
    not those of `jax.random.randint`.

    Concrete bounds raise `ValueError` if the range is empty or `dtype` does not represent all of it exactly. Traced
    bounds cannot raise: an empty range gives `minval`, and a range that `dtype` does not represent gives NaN. If
    `dtype` has no NaN, that range is clipped to its limits, as in JAX.

    Args:
        key: a typed or raw key.
        shape: the shape of the result.
        minval: the inclusive lower bound: integers that broadcast to `shape`.
        maxval: the exclusive upper bound, likewise. So it may be 256 for uint8.
        dtype: any integer or real floating type, or bool, which is true where the sample is not 0. By default int32,
            or int64 with x64 on.
        out_sharding: the sharding of the result, on a mesh with explicit axes.

    Example:
        >>> import jax, jaxops.random
        >>> jaxops.random.randint(jax.random.key(0), (5,), 1, 7).tolist()
        [3, 2, 6, 4, 4]
    """
    shape, bounds = canonicalize_shape("randint", shape), {"minval": minval, "maxval": maxval}
    return _sample_range("randint", key, shape, bounds, np.int_ if dtype is None else dtype, out_sharding)


def randint_like(
    key: ArrayLike, x: ArrayLike, low: ArrayLike = 0, high: ArrayLike | None = None, dtype: DTypeLike | None = None
) -> jax.Array:
    """Uniform random integers in [low, high), with the shape and sharding of `x`.

    The values and the rules for bounds are those of `jaxops.random.randint`.

    Args:
        key: a typed or raw key.
        x: an array whose values are not read.
        low: the inclusive lower bound; integers that broadcast to the shape of `x`, and may be traced.
        high: the exclusive upper bound, likewise. None means the range [0, low).
        dtype: any integer or real floating type, or bool, which is true where the sample is not 0. By default that
            of `x`.

    Example:
        >>> import jax, jax.numpy as jnp, jaxops
        >>> jaxops.randint_like(jax.random.key(0), jnp.zeros(5), 1, 7).tolist()
        [3.0, 2.0, 6.0, 4.0, 4.0]
    """
    array = x if isinstance(x, np.ndarray) else as_array("randint_like", "x", x)
    low, high = (0, low) if high is None else (low, high)
    dtype = array.dtype if dtype is None else dtype
    return _sample_range(
        "randint_like", key, array.shape, {"low": low, "high": high}, dtype, _get_named_sharding(array)
    )


def _get_named_sharding(x: Any) -> NamedSharding | None:
    if isinstance(x, jax.core.Tracer):
        return get_explicit_sharding(x)
    sharding = getattr(x, "sharding", None)
    return sharding if isinstance(sharding, NamedSharding) and any(sharding.spec) else None


def _sample_range(
    op: str, key: Any, shape: tuple[int, ...], named_bounds: dict[str, Any], dtype: Any, sharding: Any
) -> jax.Array:
    """`named_bounds` has the lower and the exclusive upper bound, by parameter name."""
    check_key(op, key)
    dtype, (low_name, high_name) = canonicalize_dtype(dtype), named_bounds
    limits = _get_exact_range(op, get_index_dtype() if dtype == np.bool_ else dtype)
    low, high = (_canonicalize_bound(op, name, bound, shape) for name, bound in named_bounds.items())

    def convert_bound(name: str, inclusive_bound: Any) -> np.ndarray:
        _check_representable(op, name, inclusive_bound, dtype, limits)
        return np.asarray(inclusive_bound, limits.sample_dtype)

    if isinstance(low, jax.Array) or isinstance(high, jax.Array):
        is_exclusive = isinstance(high, jax.Array)
        low = low if isinstance(low, jax.Array) else convert_bound(low_name, low)
        high = high if is_exclusive else convert_bound(high_name, high - 1)
        return _sample_traced_range(
            key, low, high, is_exclusive=is_exclusive, shape=shape, dtype=dtype, limits=limits, sharding=sharding
        )
    if _is_empty_range(low, high):
        raise ValueError(
            f"{op}: the range [{low}, {high}) is empty. `{low_name}` must be less than `{high_name}`, which is "
            "exclusive; a single bound n means [0, n)."
        )
    is_wide = _get_extrema(high)[1] - _get_extrema(low)[0] > 1 << 32
    bounds: Any = convert_bound(low_name, low), convert_bound(high_name, high - 1)
    if isinstance(low, int) and isinstance(high, int):
        bounds = np.array(bounds)  # one transfer to the device is faster than two
    return _sample_inclusive_range(key, bounds, shape=shape, dtype=dtype, is_wide=is_wide, sharding=sharding)


def _is_empty_range(low: Any, high: Any) -> bool:
    """Whether any element of `low` is not less than its element of `high`."""
    if isinstance(low, int) and isinstance(high, int):
        return low >= high
    # Reducing each bound along the axes that the other lacks avoids an array of their broadcast shape.
    ndim = max(np.ndim(low), np.ndim(high))
    lows, highs = (np.array(bound, copy=None, ndmin=ndim) for bound in (low, high))
    return bool(lows.size and highs.size) and bool(
        np.any(lows.max(_find_unit_axes(highs), keepdims=True) >= highs.min(_find_unit_axes(lows), keepdims=True))
    )


def _find_unit_axes(x: np.ndarray) -> tuple[int, ...]:
    return tuple(axis for axis, length in enumerate(x.shape) if length == 1)


@functools.cache
def _get_exact_range(op: str, dtype: np.dtype) -> _ExactRange:
    itemsize = max(dtype.itemsize, 4)
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        return _ExactRange(int(limits.min), int(limits.max), np.dtype(f"{'i' if limits.min else 'u'}{itemsize}"))
    if jnp.issubdtype(dtype, jnp.floating):
        max_value = min(2 << jnp.finfo(dtype).nmant, int(jnp.finfo(dtype).max))
        min_value = max(-max_value, math.ceil(float(jnp.finfo(dtype).min)))
        return _ExactRange(min_value, max_value, np.dtype(f"i{itemsize}"))
    raise TypeError(f"{op}: `dtype` must be bool, integer or real floating, got {dtype}. Pass one of those.")


def _canonicalize_bound(op: str, name: str, bound: Any, shape: tuple[int, ...]) -> Any:
    """A traced array; or a Python int, or an array of a dtype in which sums and differences cannot wrap."""
    if type(bound) is int:
        return bound
    if isinstance(bound, (list, tuple)) or jax.export.is_symbolic_dim(bound):
        leaves = jax.tree.leaves(bound)
        is_dynamic = any(isinstance(leaf, jax.core.Tracer) or jax.export.is_symbolic_dim(leaf) for leaf in leaves)
        bound = jnp.asarray(bound) if is_dynamic else np.asarray(bound)
    is_traced = isinstance(bound, jax.core.Tracer) or not getattr(bound, "is_fully_addressable", True)
    array = bound if is_traced else np.asarray(bound)
    if not can_broadcast(array.shape, shape):
        raise ValueError(
            f"{op}: `{name}` of shape {array.shape} does not broadcast to the result's shape {shape}. "
            "Pass a scalar, or reshape it."
        )
    if jnp.issubdtype(array.dtype, jnp.floating):
        array = array.astype(get_accumulator_dtype(array.dtype))
        is_integral = is_traced or (np.isfinite(array) & (array == np.floor(array))).all()
    else:
        is_integral = jnp.issubdtype(array.dtype, jnp.integer) or array.dtype == np.bool_
    if not is_integral:
        raise TypeError(
            f"{op}: the values of `{name}` must be integers, got {bound!r:.80}. Round it, or use astype(int)."
        )
    if is_traced or not array.ndim:
        return array if is_traced else int(array)
    min_value, max_value = _get_extrema(array)
    return array.astype(np.int64) if max(-min_value, max_value) < 1 << 62 else np.frompyfunc(int, 1, 1)(array)


def _get_extrema(values: Any) -> tuple[int, int]:
    if isinstance(values, np.ndarray):
        return (int(values.min()), int(values.max())) if values.size else (1, 1)
    return (values, values) if isinstance(values, int) else (min(values), max(values))


def _check_representable(op: str, name: str, inclusive_bound: Any, dtype: np.dtype, limits: _ExactRange) -> None:
    for value in _get_extrema(inclusive_bound):
        if not limits.min_value <= value <= limits.max_value:
            x64_hint = "" if get_index_dtype().itemsize == 8 else " (64-bit types need jax_enable_x64)"
            raise ValueError(
                f"{op}: with this `{name}` the range reaches {value}, but {dtype} represents exactly only the integers "
                f"from {limits.min_value} to {limits.max_value}. Narrow the range, or pass a wider `dtype`{x64_hint}."
            )


@jit_op(handles_sharding=True)
def _sample_inclusive_range(
    key: jax.Array, bounds: Any, *, shape: tuple[int, ...], dtype: np.dtype, is_wide: bool, sharding: Any
) -> jax.Array:
    min_value, max_value = bounds
    return _apply_sharding(sample_integers(to_key_words(key), min_value, max_value, shape, dtype, is_wide), sharding)


def _apply_sharding(values: jax.Array, sharding: Any) -> jax.Array:
    if isinstance(sharding, NamedSharding) and not sharding.mesh.explicit_axes:
        return jax.lax.with_sharding_constraint(values, sharding)
    return apply_out_sharding(values, sharding)


@jit_op(handles_sharding=True)
def _sample_traced_range(
    key: jax.Array,
    low: jax.Array,
    high: jax.Array,
    *,
    is_exclusive: bool,
    shape: tuple[int, ...],
    dtype: np.dtype,
    limits: _ExactRange,
    sharding: Any,
) -> jax.Array:
    min_value, max_value, sample_dtype = limits
    (first, _), (last, is_saturated) = _convert_saturating(low, sample_dtype), _convert_saturating(high, sample_dtype)
    if is_exclusive:  # subtracting only now lets `high` be one more than the dtype's maximum, or an unsigned 0
        last -= (~is_saturated & (last > np.iinfo(sample_dtype).min)).astype(sample_dtype)
    last = jnp.maximum(first, last)
    bounds = [jnp.clip(bound, *np.array([min_value, max_value], sample_dtype)) for bound in (first, last)]
    values = _sample_inclusive_range(
        key, bounds, shape=shape, dtype=dtype, is_wide=sample_dtype.itemsize == 8, sharding=sharding
    )
    if not (jnp.issubdtype(dtype, jnp.floating) and np.isnan(np.array(np.nan).astype(dtype))):
        return values
    is_exact = (first >= min_value) & (last <= max_value) & ~jnp.isnan(low) & ~jnp.isnan(high)
    return _apply_sharding(jnp.where(is_exact, values, np.array(np.nan, dtype)), sharding)


def _convert_saturating(bound: jax.Array, dtype: np.dtype) -> tuple[jax.Array, jax.Array]:
    """`bound` clipped to an integer dtype, and where it exceeds that dtype. Floats are truncated, as in JAX."""
    limits = np.iinfo(dtype)
    if jnp.issubdtype(bound.dtype, jnp.floating):
        return bound.astype(dtype), bound >= float(limits.max + 1)  # XLA's conversion saturates
    bound = bound.astype(np.uint8) if bound.dtype == np.bool_ else bound
    source_limits = jnp.iinfo(bound.dtype)
    min_value, max_value = np.array(
        [max(limits.min, source_limits.min), min(limits.max, source_limits.max)], bound.dtype
    )
    return jnp.clip(bound, min_value, max_value).astype(dtype), bound > max_value
