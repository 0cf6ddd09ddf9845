"""`lax.dot_general` on a batch of small matrices, of which one is transposed, as in most derivatives of `a @ b`."""

from typing import Any

import jax
import numpy as np
from jax.extend.core import primitives

from jaxops._install.override import Override, count_matrices, get_small_size_reason
from jaxops._primitives.linalg.matrix_product import get_product_dimensions, multiply_matrices

# XLA inlines smaller products, and batches larger ones. In between it calls Eigen per matrix, at 0.7 µs each.
_SLOW_LENGTHS = range(4, 8)
_MIN_BATCH_SIZE = 16


def _find_transposes(a: Any, b: Any, dimension_numbers: Any) -> tuple[bool, bool]:
    (a_axis,), (b_axis,) = dimension_numbers[0]
    return a_axis == a.ndim - 2, b_axis == b.ndim - 1


def _multiply_operands(a: jax.Array, b: jax.Array, *, dimension_numbers: Any, **_: Any) -> list[jax.Array]:
    return [multiply_matrices(a, b, transposed=_find_transposes(a, b, dimension_numbers))]


def _get_unsupported_reason(
    a: Any, b: Any, *, dimension_numbers: Any, precision: Any, preferred_element_type: Any, **_: Any
) -> str | None:
    contracted_axes, batch_axes = dimension_numbers
    leading_axes = tuple(range(a.ndim - 2))
    if not (a.ndim == b.ndim > 2 and len(contracted_axes[0]) == 1 and batch_axes == (leading_axes, leading_axes)):
        return "the operands are not batches of matrices"
    dtypes = {a.dtype, b.dtype, a.dtype if preferred_element_type is None else np.dtype(preferred_element_type)}
    if len(dtypes) > 1 or a.dtype not in (np.float32, np.float64):
        return "the operands and the product are not all float32 or all float64"
    return None if precision is None or isinstance(precision, tuple) else "`precision` names an algorithm"


def _get_unprofitable_reason(a: Any, b: Any, *, dimension_numbers: Any, **_: Any) -> str | None:
    transposed = _find_transposes(a, b, dimension_numbers)
    row_count, term_count, column_count = get_product_dimensions(a, b, transposed)
    min_side, max_side = sorted((row_count, column_count))
    if not (any(transposed) and term_count in _SLOW_LENGTHS and max_side in _SLOW_LENGTHS and min_side > 1):
        return "XLA is fast at this size and layout"
    return get_small_size_reason(count_matrices(a), _MIN_BATCH_SIZE, "matrices")


OVERRIDES = (Override(primitives.dot_general_p, _multiply_operands, _get_unsupported_reason, _get_unprofitable_reason),)
