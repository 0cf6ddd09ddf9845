"""`lax.sort` and `lax.top_k`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import primitives

from jaxops._core.key_encoding import is_float, to_orderable
from jaxops._install.override import NO_KERNEL, Override, get_small_size_reason
from jaxops._primitives.indexing import gather_last_axis
from jaxops._primitives.ordering.lexicographic import argsort_by_keys
from jaxops._primitives.ordering.sort import sort_p
from jaxops._primitives.ordering.top_k import top_k_p

_MIN_SIZE = 1 << 12
# XLA has fast paths for sorting one operand of integers, and for `top_k` of float32.
_MIN_FAST_PATH_SIZE = 1 << 15
_MIN_PORTABLE_ROW_LENGTH = 4
_MIN_PORTABLE_LENGTH_PER_K = 16
_MIN_PORTABLE_FLOAT32_LENGTH_PER_K = 512
_UNSTABLE = "it is unstable, and its ties would be ordered differently"


def _get_row_type(x: Any, axis: int) -> ShapedArray:
    """The kernels take every dtype, so the shape alone decides whether one applies."""
    return ShapedArray((x.size // x.shape[axis], x.shape[axis]), np.int32)


def _sort_operands(*operands: jax.Array, dimension: int, is_stable: bool, num_keys: int) -> list[jax.Array]:
    rows = [jnp.moveaxis(x, dimension, -1) for x in operands]
    keys = [part for x in rows[:num_keys] for part in ((x.real, x.imag) if jnp.iscomplexobj(x) else (to_orderable(x),))]
    if len(keys) > 1 or keys[0].dtype != rows[0].dtype:
        order = argsort_by_keys(keys)
        outputs = [gather_last_axis(x, order) for x in rows]
    elif len(rows) > 1:
        values, order = sort_p(rows[0], output_names=["values", "indices"], descending=False)
        outputs = [values, *(gather_last_axis(x, order) for x in rows[1:])]
    else:
        outputs = sort_p(rows[0], output_names=["values"], descending=False)
    return [jnp.moveaxis(x, -1, dimension) for x in outputs]


def _get_sort_unsupported_reason(*operands: Any, dimension: int, is_stable: bool, num_keys: int) -> str | None:
    return None if is_stable or num_keys == len(operands) else _UNSTABLE


def _get_sort_unprofitable_reason(x: Any, *others: Any, dimension: int, **_: Any) -> str | None:
    has_fast_path = not others and not jnp.issubdtype(x.dtype, jnp.inexact)
    if reason := get_small_size_reason(x.size, _MIN_FAST_PATH_SIZE if has_fast_path else _MIN_SIZE):
        return reason
    if not has_fast_path and x.shape[dimension] >= _MIN_PORTABLE_ROW_LENGTH:
        return None
    rows = _get_row_type(x, dimension)
    return None if sort_p.select_for_cpu(rows, output_names=["values"], descending=False).is_kernel else NO_KERNEL


def _flip_negative_magnitudes(bits: jax.Array) -> jax.Array:
    """Map the bits of floats to signed integers in IEEE total order, or back."""
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _select_top_k(x: jax.Array, *, k: int, axis: int, **_: Any) -> list[jax.Array]:
    """`lax.top_k` has the total order, in which -0.0 is below 0.0 and a NaN's sign counts."""
    rows = jnp.moveaxis(x, axis, -1)
    keys = _flip_negative_magnitudes(rows.view(f"i{x.dtype.itemsize}")) if is_float(x.dtype) else rows
    values, indices = top_k_p(keys, output_names=["values", "indices"], k=k, descending=True)
    values = _flip_negative_magnitudes(values).view(x.dtype) if is_float(x.dtype) else values
    return [jnp.moveaxis(output, -1, axis) for output in (values, indices)]


def _get_top_k_unsupported_reason(x: Any, *, is_stable: bool, **_: Any) -> str | None:
    if not is_stable:
        return _UNSTABLE
    return None if x.dtype.kind in "biu" or x.dtype.itemsize > 1 else f"the data is {x.dtype}"


def _get_top_k_unprofitable_reason(x: Any, *, k: int, axis: int, **_: Any) -> str | None:
    has_fast_path = x.dtype == np.float32
    if reason := get_small_size_reason(x.size, _MIN_FAST_PATH_SIZE if has_fast_path else _MIN_SIZE):
        return reason
    if x.shape[axis] >= k * (_MIN_PORTABLE_FLOAT32_LENGTH_PER_K if has_fast_path else _MIN_PORTABLE_LENGTH_PER_K):
        return None
    rows = _get_row_type(x, axis)
    return None if top_k_p.select_for_cpu(rows, output_names=["values"], k=k, descending=True).is_kernel else NO_KERNEL


OVERRIDES = (
    Override(primitives.sort_p, _sort_operands, _get_sort_unsupported_reason, _get_sort_unprofitable_reason),
    Override(primitives.top_k_p, _select_top_k, _get_top_k_unsupported_reason, _get_top_k_unprofitable_reason),
)
