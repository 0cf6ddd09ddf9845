"""`lax.cumsum`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import primitives

from jaxops._core.arguments import get_accumulator_dtype
from jaxops._install.override import Override, get_reference_reason, get_small_size_reason
from jaxops._primitives.scans import compute_prefix_sum, get_matrix_shape, prefix_sum_p

_MIN_SIZE = 1 << 14
# XLA is fast on a short axis, the more so in reverse or if it is not the last.
_MIN_LENGTH = 8
_MIN_REVERSED_LENGTH = 9
_MIN_STRIDED_LENGTH = 16


def _get_sum_dtype(x: Any) -> Any:
    return get_accumulator_dtype(x.dtype) if jnp.issubdtype(x.dtype, jnp.inexact) else x.dtype


def _compute_cumsum(x: jax.Array, *, axis: int, reverse: bool) -> list[jax.Array]:
    terms = x.astype(_get_sum_dtype(x)).reshape(get_matrix_shape(x, axis))
    return [compute_prefix_sum(terms, reverse).reshape(x.shape).astype(x.dtype)]


def _get_unsupported_reason(x: Any, **_: Any) -> str | None:
    return None if x.dtype.kind in "iu" or x.dtype.itemsize > 1 else f"the data is {x.dtype}"


def _get_unprofitable_reason(x: Any, *, axis: int, reverse: bool) -> str | None:
    matrices = ShapedArray(get_matrix_shape(x, axis), _get_sum_dtype(x))
    min_length = _MIN_STRIDED_LENGTH if matrices.shape[-1] > 1 else _MIN_REVERSED_LENGTH if reverse else _MIN_LENGTH
    if reason := get_small_size_reason(x.size, _MIN_SIZE) or get_small_size_reason(x.shape[axis], min_length, "terms"):
        return reason
    return get_reference_reason(prefix_sum_p.select_for_cpu(matrices, output_names=["sums"], reverse=reverse))


OVERRIDES = (Override(primitives.cumsum_p, _compute_cumsum, _get_unsupported_reason, _get_unprofitable_reason),)
