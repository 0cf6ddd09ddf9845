"""Reductions and prefix sums."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from jaxops.paddle.attributes import Ints, OptionalDType
from jaxops.paddle.dtypes import FLOAT64, INT32, INT64, is_inexact
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.values import Tensor, cast_to, get_namespace, is_constant, normalize_axis, upcast_half

Reducer = Callable[[Tensor, tuple[int, ...]], Tensor]


def _resolve_axes(axes: Ints, rank: int) -> tuple[int, ...]:
    """Convert `axes` to non-negative indices. An empty tuple means all axes."""
    normalized = tuple(normalize_axis(axis, rank) for axis in axes)
    return normalized if normalized and rank else tuple(range(rank))


def _register_reduction(
    op_type: str, reducer: Reducer, *, skips_nan: bool = False, promotes_integers: bool = False
) -> None:
    """`skips_nan` replaces NaN with 0. `promotes_integers` makes int64 the default result dtype for bool and int32."""

    @register_mapper(op_type, foldable=True, dim="AxisTensor AxisTensorList")
    def reduce_axes(
        x: Tensor,
        *,
        dim: Ints = (0,),
        keep_dim: bool = False,
        reduce_all: bool = False,
        out_dtype: OptionalDType = None,
    ) -> Tensor:
        axes = _resolve_axes(() if reduce_all else dim, x.ndim)
        if skips_nan:
            x = get_namespace(x).where(x == x, x, x.dtype.type(0))
        if out_dtype is None and promotes_integers and x.dtype in (bool, INT32):
            out_dtype = INT64
        result = reducer(x if out_dtype is None else cast_to(x, out_dtype), axes)
        return get_namespace(result).expand_dims(result, axes) if keep_dim else result


def _make_accumulating_reducer(method: str) -> Reducer:
    def accumulate_axes(x: Tensor, axes: tuple[int, ...]) -> Tensor:
        # NumPy adds in sequence along every axis but the last, so constants need a wider accumulator.
        upcast = (
            x.astype(np.promote_types(upcast_half(x).dtype, FLOAT64)) if is_constant(x) and is_inexact(x.dtype) else x
        )
        return cast_to(getattr(upcast_half(upcast), method)(axes), x.dtype)

    return accumulate_axes


_register_reduction("reduce_sum", _make_accumulating_reducer("sum"), promotes_integers=True)
_register_reduction("nansum", _make_accumulating_reducer("sum"), skips_nan=True, promotes_integers=True)
_register_reduction("reduce_mean", _make_accumulating_reducer("mean"))
_register_reduction("reduce_prod", _make_accumulating_reducer("prod"))
_register_reduction("reduce_max", lambda x, axes: x.max(axes))
_register_reduction("reduce_min", lambda x, axes: x.min(axes))
_register_reduction("reduce_all", lambda x, axes: x.all(axes))
_register_reduction("reduce_any", lambda x, axes: x.any(axes))


def _register_dispersion(op_type: str, from_variance: Callable[[Tensor], Tensor]) -> None:
    @register_mapper(op_type)
    def compute_dispersion(
        x: Tensor, *, axis: Ints = (), keepdim: bool = False, unbiased: bool = True, correction: float = 1.0
    ) -> Tensor:
        del unbiased  # Paddle's Python functions have folded it into `correction`
        axes, upcast = _resolve_axes(axis, x.ndim), upcast_half(x)
        squares = jnp.square(upcast - upcast.mean(axes, keepdims=True)).sum(axes, keepdims=keepdim)
        term_count = jnp.asarray(math.prod(x.shape[index] for index in axes), upcast.dtype)
        return from_variance(squares / jnp.maximum(term_count - correction, 0)).astype(x.dtype)


_register_dispersion("var", lambda variance: variance)
_register_dispersion("std", jnp.sqrt)


@register_mapper("cumsum")
def cumsum(
    x: Tensor, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    terms = x.reshape(-1) if flatten or x.ndim == 0 else x
    axis = normalize_axis(axis, terms.ndim)
    terms = jnp.flip(terms, axis) if reverse else terms
    if exclusive:  # shift the terms: subtracting them from the sums would lose precision
        padding = [(1, -1, 0) if index == axis else (0, 0, 0) for index in range(terms.ndim)]
        terms = jax.lax.pad(terms, jnp.zeros((), x.dtype), padding)
    sums = jaxops.cumsum(terms, axis=axis, dtype=x.dtype)
    sums = jnp.flip(sums, axis) if reverse else sums
    return sums if flatten else sums.reshape(x.shape)
