"""Quantiles and medians: the public ops and their argument checks."""

import functools
import math
from collections.abc import Callable
from types import NoneType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxops._core.arguments import (
    as_array,
    canonicalize_axis,
    check_choice,
    check_length,
    check_real,
    check_unused,
    is_x64_enabled,
)
from jaxops._core.concrete import copy_to_host, find_concrete_extremes, is_traced
from jaxops._core.key_encoding import is_float
from jaxops._core.sharding import apply_out_sharding
from jaxops._ops.ordering.quantile_ranks import convert_concrete_levels, has_float32_positions
from jaxops._ops.ordering.quantile_values import Encoding, compute_quantiles, encode_levels, encode_ranks

Axes = int | tuple[int, ...] | None
_METHODS = ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf")


class Variant(NamedTuple):
    """What distinguishes the six ops."""

    name: str
    scale: int | None
    """The `q` of the largest value, or None for an op that takes no `q`."""
    skip_nan: bool
    drops_q_axis_if_empty: bool = False
    """Whether the result for an empty reduction has no axis for a vector `q`, as in NumPy and JAX."""


QUANTILE = Variant("quantile", scale=1, skip_nan=False)
NANQUANTILE = Variant("nanquantile", scale=1, skip_nan=True)
PERCENTILE = Variant("percentile", scale=100, skip_nan=False)
NANPERCENTILE = Variant("nanpercentile", scale=100, skip_nan=True)
MEDIAN = Variant("median", scale=None, skip_nan=False)
NANMEDIAN = Variant("nanmedian", scale=None, skip_nan=True)


@functools.lru_cache  # encoding takes longer than a small call does; the result depends on `is_x64`
def _encode_concrete_q(
    op: str, scale: int, buffer: bytes, dtype: np.dtype, shape: Any, count: int | None, method: str, is_x64: bool
) -> tuple[np.ndarray, Encoding]:
    """Check the range of `q`, and encode its ranks if `count` is known, or else its levels."""
    q = np.frombuffer(buffer, dtype).reshape(shape)
    with np.errstate(invalid="ignore"):  # bfloat16 warns when it compares a NaN
        is_in_range = np.all((q >= 0) & (q <= scale))
    if not is_in_range:
        raise ValueError(f"{op}: `q` must lie in [0, {scale}], got {q}. Scale it to that range.")
    levels = convert_concrete_levels(q, scale)
    if count is not None:
        return encode_ranks(levels, count, method), "ranks"
    return encode_levels(levels), "float32_levels" if levels.is_float32 else "float64_levels"


def _encode_q(op: str, scale: int, q: Any, count: int | None, method: str, is_x64: bool) -> tuple[Any, Encoding]:
    q = q.__jax_array__() if not isinstance(q, jax.Array) and hasattr(q, "__jax_array__") else q
    array = as_array(op, "q", q) if is_traced(q) else copy_to_host(q)
    if array.dtype.kind in "cOSUMm":
        raise TypeError(f"{op}: `q` must be real, got {q!r:.80}. Pass numbers in [0, {scale}].")
    if array.ndim > 1:
        raise ValueError(f"{op}: `q` must be a scalar or a vector, got {array.ndim} dimensions. Flatten it.")
    if isinstance(array, jax.Array):
        return array, "traced"
    encoded = _encode_concrete_q(op, scale, array.tobytes(), array.dtype, array.shape, count, method, is_x64)
    # Transferring the encoding costs a small call more than a float32 product on the device does.
    return (q, "traced") if isinstance(q, jax.Array) and has_float32_positions(q.dtype, scale, count) else encoded


def _validate_weights(op: str, weights: Any, shape: Any, axes: tuple[int, ...], method: str) -> Any:
    weights = as_array(op, "weights", weights)
    check_real(op, "weights", weights)
    if method != "inverted_cdf":
        raise NotImplementedError(f"{op}: `method` {method!r} takes no `weights`. Pass method='inverted_cdf'.")
    reduced_shape = tuple(shape[i] for i in axes)
    if weights.shape not in (shape, reduced_shape):
        raise ValueError(
            f"{op}: `weights` of shape {weights.shape} match neither {shape} nor its reduced axes {reduced_shape}. "
            "Reshape them to one of those."
        )
    for extreme in find_concrete_extremes(weights):
        if not 0 <= extreme < math.inf:
            raise ValueError(
                f"{op}: `weights` must be finite and non-negative in {weights.dtype}, got {extreme}. "
                "Use a weight of 0 to exclude a value."
            )
    return weights


def _canonicalize_axes(op: str, axis: Axes, ndim: int) -> tuple[int, ...]:
    if not isinstance(axis, (tuple, list)):
        return tuple(range(ndim)) if axis is None else (canonicalize_axis(op, axis, ndim),)
    axes = tuple(canonicalize_axis(op, i, ndim) for i in axis)
    if len(set(axes)) < len(axes):
        raise ValueError(f"{op}: `axis` {axis} contains an axis twice. Remove the duplicate.")
    return axes


def _bind_arguments(
    variant: Variant, shape: Any, dtype: np.dtype, q: Any, axis: Axes, method: str, keepdims: bool, weights: Any,
    is_x64: bool,
) -> Callable[[Any], jax.Array]:  # fmt: skip
    """Validate the arguments, and return the op as a function of `a` alone."""
    op, scale = variant.name, variant.scale
    check_choice(op, "method", method, _METHODS)
    axes = _canonicalize_axes(op, axis, len(shape))
    count = math.prod(shape[i] for i in axes)
    check_length(op, count)
    if count == 0 and not variant.skip_nan:
        raise ValueError(f"{op}: there are no values along `axis` {axis} of shape {shape}. Use nan{op} to get NaN.")
    skip_nan, encoding = variant.skip_nan and is_float(dtype), None
    if scale is not None:
        has_static_ranks = isinstance(count, int) and not skip_nan and weights is None
        q, encoding = _encode_q(op, scale, q, count if has_static_ranks else None, method, is_x64)
        if variant.drops_q_axis_if_empty and count == 0:
            q, encoding = _encode_q(op, scale, 0, None, method, is_x64)
    if weights is not None:
        weights = _validate_weights(op, weights, shape, axes, method)
    options = {"encoding": encoding, "method": method, "keepdims": keepdims, "skip_nan": skip_nan}
    return lambda a: compute_quantiles(a, q, weights, axis=axes, scale=scale if encoding == "traced" else 1, **options)


_bind_arguments_cached = functools.lru_cache(_bind_arguments)  # validation takes as long as a small call does


def compute_order_statistic(
    variant: Variant, a: Any, q: Any, axis: Axes, out: None, overwrite_input: bool, method: str, keepdims: bool,
    weights: Any = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """Compute the op that `variant` describes."""
    check_unused(variant.name, ValueError, out=out, overwrite_input=overwrite_input)
    a = as_array(variant.name, "a", a)
    check_real(variant.name, "a", a)
    is_hashable = type(q) in (int, float, NoneType) and type(axis) in (int, NoneType) and weights is None
    bind_arguments = _bind_arguments_cached if is_hashable else _bind_arguments
    function = bind_arguments(variant, a.shape, a.dtype, q, axis, method, bool(keepdims), weights, is_x64_enabled())
    return apply_out_sharding(function(a), out_sharding)


def quantile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike | None = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """The `q`-th quantiles, for `q` in [0, 1], over one axis, several, or all. A vector `q` adds a leading axis.

    A NaN among the values gives NaN, and an infinite value is returned as it is. `method` is "linear", "lower",
    "higher", "midpoint", "nearest" or "inverted_cdf", which alone takes `weights`. A value of weight 0 is never
    selected, and a row whose weights are all 0 gives NaN. A `q` out of range, or a negative or non-finite weight,
    raises `ValueError` if it is concrete and gives NaN if it is traced.

    >>> jaxops.quantile(jnp.array([1.0, 2.0, jnp.inf]), jnp.array([0.25, 1.0]))
    Array([1.5, inf], dtype=float32)
    """
    return compute_order_statistic(QUANTILE, a, q, axis, out, overwrite_input, method, keepdims, weights, out_sharding)


def nanquantile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike | None = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """`quantile` of the values that are not NaN, or NaN where there are none.

    >>> jaxops.nanquantile(jnp.array([1.0, jnp.nan, 3.0]), 0.25)
    Array(1.5, dtype=float32)
    """
    return compute_order_statistic(
        NANQUANTILE, a, q, axis, out, overwrite_input, method, keepdims, weights, out_sharding
    )


def percentile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike | None = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """`quantile` with `q` in [0, 100].

    >>> jaxops.percentile(jnp.arange(5), 75)
    Array(3., dtype=float32)
    """
    return compute_order_statistic(
        PERCENTILE, a, q, axis, out, overwrite_input, method, keepdims, weights, out_sharding
    )


def nanpercentile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike | None = None, out_sharding: Any = None,
) -> jax.Array:  # fmt: skip
    """`nanquantile` with `q` in [0, 100].

    >>> jaxops.nanpercentile(jnp.array([1.0, jnp.nan, 3.0]), 100)
    Array(3., dtype=float32)
    """
    return compute_order_statistic(
        NANPERCENTILE, a, q, axis, out, overwrite_input, method, keepdims, weights, out_sharding
    )


def median(
    a: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> jax.Array:
    """The middle value, or the mean of the middle two, over one axis, several, or all. A NaN gives NaN.

    >>> jaxops.median(jnp.array([[1, 9, 3, 5], [2, 2, 2, 8]]), axis=1)
    Array([4., 2.], dtype=float32)
    """
    return compute_order_statistic(MEDIAN, a, None, axis, out, overwrite_input, "midpoint", keepdims)


def nanmedian(
    a: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> jax.Array:
    """`median` of the values that are not NaN, or NaN where there are none.

    >>> jaxops.nanmedian(jnp.array([1.0, jnp.nan, 4.0]))
    Array(2.5, dtype=float32)
    """
    return compute_order_statistic(NANMEDIAN, a, None, axis, out, overwrite_input, "midpoint", keepdims)
