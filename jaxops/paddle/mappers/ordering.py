"""Sorting, selection and unique values."""

from typing import Any

import jax.numpy as jnp

import jaxops
from jaxops.paddle.attributes import DType, Ints
from jaxops.paddle.dtypes import INT64
from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.values import Tensor, cast_to, is_traced


def _register_index_reduction(op_type: str, find_index: Any) -> None:
    @register_mapper(op_type)
    def reduce_to_index(
        x: Tensor, *, axis: int = -1, keepdims: bool = False, flatten: bool = False, dtype: DType = INT64
    ) -> Tensor:
        return cast_to(find_index(x, None if flatten or x.ndim == 0 else axis, keepdims=keepdims), dtype)


_register_index_reduction("arg_max", jnp.argmax)
_register_index_reduction("arg_min", jnp.argmin)


@register_mapper("argsort", "X", "Out Indices")
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False, stable: bool = False) -> tuple[Tensor, Tensor]:
    del stable  # a stable order is also a valid unstable one
    rows = jnp.atleast_1d(x)
    indices = jaxops.argsort(rows, axis=axis, descending=descending)
    return jnp.take_along_axis(rows, indices, axis).reshape(x.shape), cast_to(indices, INT64).reshape(x.shape)


@register_mapper("top_k top_k_v2", "X", "Out Indices", k="K")
def top_k(x: Tensor, *, k: int = 1, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    mode = "largest" if largest else "smallest"
    values, indices = jaxops.top_k(jnp.atleast_1d(x), k, axis=axis, mode=mode, sorted=sorted)
    shape = values.shape if x.ndim else ()
    return values.reshape(shape), cast_to(indices, INT64).reshape(shape)


@register_mapper("unique", "X", "Out Indices Index Counts", traceable=False)
def unique(
    x: Tensor,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Ints = (),
    dtype: DType = INT64,
    is_sorted: bool = False,
) -> tuple[Tensor, ...]:
    """Without `is_sorted`, Paddle orders values by first occurrence, and always returns the inverse."""
    if is_traced(x):
        raise ValueError("the output's shape depends on traced data; call without jit, or use jaxops.unique_padded")
    if len(axis) > 1:
        raise ValueError(f"`axis` must have at most one element, but is {list(axis)}")
    unique_axis = axis[0] if axis else None
    values, first_indices, inverse, counts = jaxops.unique(x, True, True, True, unique_axis, equal_nan=False)
    inverse = inverse.reshape(-1)
    if not is_sorted:
        order = jaxops.argsort(first_indices)
        values, first_indices, counts = jnp.take(values, order, unique_axis), first_indices[order], counts[order]
        inverse = jaxops.argsort(order)[inverse]
    optional_outputs = (
        (first_indices, return_index),
        (inverse, return_inverse or not is_sorted),
        (counts, return_counts),
    )
    return values, *(cast_to(output, dtype) if is_requested else None for output, is_requested in optional_outputs)
