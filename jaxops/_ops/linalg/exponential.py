"""The matrix exponential."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxops._core.arguments import as_array, as_static_size
from jaxops._core.op import jit_op
from jaxops._ops.linalg.arguments import as_square_matrices, as_static_bool, get_result_dtype, invalidate_where
from jaxops._primitives.linalg.exponential import exponentiate_matrices
from jaxops._primitives.linalg.small_matrices import extract_triangle

# By the bits of a real number: JAX squares floor(log2(1-norm / this)) times.
_JAX_NORM_UNITS = {32: 3.925724783138660, 64: 5.371920351148152}


def expm(A: Any, *, upper_triangular: bool = False, max_squarings: int | None = None) -> jax.Array:
    """The exponential of each matrix, by scaling and squaring.

    The scaling keeps the slow modes of a stiff matrix, and the relative accuracy of elements that decay. In float32, an
    element below 1e-38 times the matrix's norm may be read as 0. The time grows with the logarithm of the norm.

    Args:
        A: shape `(..., n, n)`. Integers become floats, and half precision is computed in float32.
        upper_triangular: read the upper triangle alone. Only that gets a gradient.
        max_squarings: if given, the result is NaN where it is in JAX: for a 1-norm of at least
            `7.85 * 2**max_squarings`, or `10.74 * 2**max_squarings` in double precision. By default there is no limit.

    Returns:
        The exponentials, of `A`'s shape. A matrix that holds NaN or inf gives NaN, for that matrix alone. One whose
        exponential overflows gives infinities or NaN.

    Examples:
        >>> import jaxops
        >>> print(jaxops.linalg.expm([[0.0, 2.0], [0.0, 0.0]]))
        [[1. 2.]
         [0. 1.]]
        >>> print(f"{jaxops.linalg.expm([[-1e6, 1.0], [0.0, -1.0]])[1, 1]:.5f}")
        0.36788
    """
    upper_triangular = as_static_bool("expm", "upper_triangular", upper_triangular)
    if max_squarings is not None:
        max_squarings = as_static_size("expm", "max_squarings", max_squarings)
    return _compute_expm(as_array("expm", "A", A), upper_triangular=upper_triangular, max_squarings=max_squarings)


@jit_op(handles_sharding=True)
def _compute_expm(a: jax.Array, *, upper_triangular: bool, max_squarings: int | None) -> jax.Array:
    dtype = get_result_dtype(a)
    a = as_square_matrices("expm", a, dtype, "A")
    if a.shape[-1] == 0:
        return a.astype(dtype)
    if upper_triangular:
        a = extract_triangle(a, lower=False)
    if max_squarings is not None:
        norm = jnp.abs(jax.lax.stop_gradient(a)).sum(-2, keepdims=True).max(-1, keepdims=True)
        a = invalidate_where(a, jnp.log2(norm / _JAX_NORM_UNITS[jnp.finfo(a.dtype).bits]) >= max_squarings + 1.0)
    if a.shape[-1] == 1:
        return jnp.exp(invalidate_where(a, jnp.isinf(a))).astype(dtype)
    return exponentiate_matrices(a).astype(dtype)
