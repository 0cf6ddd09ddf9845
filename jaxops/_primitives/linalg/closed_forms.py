"""Determinants and cofactors of the smallest matrices, in closed form wherever that is as accurate as pivoting.

In float64, products of float32 neither round nor overflow, so the cancellation in the formulas loses no accuracy.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation
from jaxops._primitives.linalg.small_matrices import Elements, stack_elements, unstack_elements

_RELATIVE_ROUNDING_ERROR = 2.0**-51


def get_max_closed_form_order(dtype: Any) -> int:
    """The maximum order of a matrix whose determinant and cofactors have an accurate closed form."""
    return 3 if dtype == np.float32 else 2


def _get_unsupported_reason(context: LoweringContext, a: Any) -> str | None:
    order, limit = a.shape[-1], get_max_closed_form_order(a.dtype)
    max_orders = {"det": limit, "cofactors": limit, "sign": limit - 1, "logabsdet": limit - 1}
    for name in context.output_names:
        if not isinstance(order, int) or not 1 <= order <= max_orders.get(name, 0):
            return f"`{name}` has no closed form at order {order}"
    return None


def _compute_outputs(context: LoweringContext, a: jax.Array) -> Outputs:
    n = a.shape[-1]
    is_widened = a.dtype == np.float32 and n > 1
    with jax.enable_x64(True):
        # Converting `a` as a whole would be a separate pass over memory.
        rows = [[x.astype(np.float64) if is_widened else x for x in row] for row in unstack_elements(a)]
        cofactors = [[_compute_cofactor(rows, i, j) for j in range(n)] for i in range(n)]
        terms = [x * cofactor for x, cofactor in zip(rows[0], cofactors[0])]
        det = sum(terms[1:], terms[0]) if is_widened or n == 1 else _compute_pivoted_det(*rows[0], *rows[1])
        # For a singular matrix the sum is rounding error, where pivoting would give 0.
        error_bound: Any = 0
        if n == 3:
            error_bound = jnp.minimum(_RELATIVE_ROUNDING_ERROR * sum(map(jnp.abs, terms)), np.finfo(np.float64).max)
        det = jnp.where(jnp.abs(det) <= error_bound, 0, det)
        return {
            "det": det.astype(a.dtype),
            "sign": jnp.sign(det).astype(a.dtype),
            "logabsdet": _compute_float32_log(jnp.abs(det)) if is_widened else jnp.log(jnp.abs(det)),
            "cofactors": stack_elements([[x.astype(a.dtype) for x in row] for row in cofactors]),
        }


def _compute_float32_log(magnitude: jax.Array) -> jax.Array:
    """For a float64 between 2^-300 and 2^260. XLA does not vectorise the logarithm of a float64."""
    is_large, is_small = magnitude > 2.0**100, magnitude < 2.0**-100
    scaled = magnitude * jnp.where(is_large, 2.0**-180, jnp.where(is_small, 2.0**180, 1))
    return jnp.log(scaled.astype(np.float32)) + (is_large.astype(np.float32) - is_small) * (180 * math.log(2))


def _compute_pivoted_det(a: jax.Array, b: jax.Array, c: jax.Array, d: jax.Array) -> jax.Array:
    """The determinant of [[a, b], [c, d]], with partial pivoting."""
    should_swap = jnp.abs(c) > jnp.abs(a)
    a, b, c, d = (jnp.where(should_swap, *pair) for pair in ((c, a), (d, b), (-a, c), (-b, d)))
    return a * (d - c / jnp.where(a == 0, 1, a) * b)


def _compute_cofactor(a: Elements, i: int, j: int) -> jax.Array:
    if len(a) == 1:
        return jnp.ones_like(a[0][0])
    if len(a) == 2:
        return a[1 - i][1 - j] if i == j else -a[1 - i][1 - j]
    return a[i - 2][j - 2] * a[i - 1][j - 1] - a[i - 2][j - 1] * a[i - 1][j - 2]


# An implementation of the primitive `lu`. Float64 is emulated on a TPU.
CLOSED_FORM = define_jax_implementation(
    "closed_form", _compute_outputs, platforms=("cpu", "gpu"), get_unsupported_reason=_get_unsupported_reason
)
