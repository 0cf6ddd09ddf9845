"""The ops that use LU with partial pivoting: solutions, inverses and determinants."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxops._core.arguments import as_array, check_choice
from jaxops._core.op import jit_op
from jaxops._core.promotion import match_weak_type
from jaxops._ops.linalg.arguments import apply_solver, as_square_matrices, get_result_dtype
from jaxops._primitives.linalg.lu import lu_p, propagate_singularity
from jaxops._primitives.linalg.solve import solve_systems


class SlogdetResult(NamedTuple):
    """A determinant, as `sign * exp(logabsdet)`."""

    sign: jax.Array
    logabsdet: jax.Array


def solve(a: Any, b: Any) -> jax.Array:
    """Solve `a @ x = b`, by LU with partial pivoting.

    Args:
        a: shape `(..., n, n)`.
        b: a vector `(n,)`, or matrices `(..., n, k)`. Batch axes broadcast, and a matrix that is broadcast over
            many right-hand sides is not factored for each. For one vector per matrix, pass `b[..., None]`.

    Returns:
        `x`, shaped like `b` with the batch axes broadcast. A zero pivot, or a NaN, gives infinities or NaN in that
        system alone.

    Examples:
        >>> import jaxops
        >>> print(jaxops.linalg.solve([[0.0, 2.0], [4.0, 1.0]], [4.0, 6.0]))
        [1. 2.]
    """
    return _compute_solution(as_array("solve", "a", a), as_array("solve", "b", b))


def inv(a: Any) -> jax.Array:
    """The inverse of each matrix. To apply an inverse, `solve` is faster and more accurate.

    Args:
        a: shape `(..., n, n)`.

    Returns:
        The inverses, of `a`'s shape. A zero pivot, or a NaN, gives infinities or NaN in that matrix alone.

    Examples:
        >>> import jaxops
        >>> print(jaxops.linalg.inv([[2.0, 1.0], [1.0, 1.0]]))
        [[ 1. -1.]
         [-1.  2.]]
    """
    return _compute_inverse(as_array("inv", "a", a))


def det(a: Any) -> jax.Array:
    """The determinant of each matrix, by LU with partial pivoting, or as accurately.

    Derivatives of every order are correct at any rank, and also where the determinant underflows or overflows.

    Args:
        a: shape `(..., n, n)`.

    Returns:
        Shape `(...)`; NaN for a matrix that holds one. It overflows only if the determinant does: then use `slogdet`.

    Examples:
        >>> import jaxops
        >>> print(jaxops.linalg.det([[1.0, 2.0], [4.0, 2.0]]))
        -6.0
    """
    return _compute_det(as_array("det", "a", a))


def slogdet(a: Any, *, method: str | None = None) -> SlogdetResult:
    """The sign of each matrix's determinant, and the logarithm of its absolute value.

    Args:
        a: shape `(..., n, n)`.
        method: None or "lu" for LU with partial pivoting; "qr" for JAX's QR.

    Returns:
        `(sign, logabsdet)`, each of shape `(...)`. A complex sign lies on the unit circle. A zero pivot gives
        `(0, -inf)`, and a NaN gives NaN, for that matrix alone.

    Examples:
        >>> import jaxops
        >>> sign, logabsdet = jaxops.linalg.slogdet([[0.0, 1e30], [1e30, 0.0]])
        >>> print(sign, f"{logabsdet:.2f}")
        -1.0 138.16
    """
    check_choice("slogdet", "method", method, (None, "lu", "qr"))
    return _compute_slogdet(as_array("slogdet", "a", a), uses_qr=method == "qr")


@jit_op(handles_sharding=True)
def _compute_solution(a: jax.Array, b: jax.Array) -> jax.Array:
    return apply_solver("solve", solve_systems, a, b, stacked_vectors="reject")


@jit_op(handles_sharding=True)
def _compute_inverse(a: jax.Array) -> jax.Array:
    dtype = get_result_dtype(a)
    return lu_p(as_square_matrices("inv", a, dtype), output_names=["inverse"])[0].astype(dtype)


@jit_op(handles_sharding=True)
def _compute_det(a: jax.Array) -> jax.Array:
    dtype = get_result_dtype(a)
    return match_weak_type(lu_p(as_square_matrices("det", a, dtype), output_names=["det"])[0].astype(dtype), a)


@jit_op(handles_sharding=True)
def _compute_slogdet(a: jax.Array, *, uses_qr: bool) -> SlogdetResult:
    dtype = get_result_dtype(a)
    matrices = as_square_matrices("slogdet", a, dtype)
    if uses_qr:
        sign, logabsdet = jnp.linalg.slogdet(matrices, method="qr")
        logabsdet = propagate_singularity(logabsdet, sign)
    else:
        sign, logabsdet = lu_p(matrices, output_names=["sign", "logabsdet"])
    sign, logabsdet = sign.astype(dtype), logabsdet.astype(jnp.finfo(dtype).dtype)
    return SlogdetResult(match_weak_type(sign, a), match_weak_type(logabsdet, a))
