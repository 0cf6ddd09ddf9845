"""The linear algebra ops whose `jax.numpy.linalg` conventions differ from jaxops'."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp

from jaxops._core.arguments import as_array
from jaxops._core.op import jit_op
from jaxops._ops.linalg.arguments import as_static_bool
from jaxops._ops.linalg.cholesky import cholesky as compute_cholesky
from jaxops._ops.linalg.decompositions import EighResult, run_eigh
from jaxops._ops.linalg.lu import inv


def cholesky(a: Any, *, upper: bool = False, symmetrize_input: bool = True) -> jax.Array:
    """The Cholesky factor of each matrix, as `jax.numpy.linalg.cholesky` defines it.

    Args:
        a: shape `(..., n, n)`.
        upper: return the conjugate transpose of the lower factor.
        symmetrize_input: factor the mean of `a` and its conjugate transpose. Otherwise only the lower triangle is
            read and gets a gradient, whatever `upper` is.

    Returns:
        The factors, of `a`'s shape. A matrix that is not positive definite gets NaN in its whole triangle.

    Examples:
        >>> import jaxops.numpy.linalg
        >>> print(jaxops.numpy.linalg.cholesky([[4.0, 0.0], [4.0, 5.0]]))
        [[2. 0.]
         [1. 2.]]
    """
    symmetrize_input = as_static_bool("cholesky", "symmetrize_input", symmetrize_input)
    return compute_cholesky(a, upper=upper, symmetrize_input=symmetrize_input)


def eigh(a: Any, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """`jaxops.linalg.eigh`, with JAX's derivative: without `symmetrize_input`, it assumes a Hermitian tangent."""
    return EighResult(*run_eigh("eigh", a, UPLO, symmetrize_input, ("values", "vectors"), mirrors_tangent=False))


def eigvalsh(a: Any, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> jax.Array:
    """`jaxops.linalg.eigvalsh`, with the derivative of `eigh` in this module."""
    return run_eigh("eigvalsh", a, UPLO, symmetrize_input, ("values",), mirrors_tangent=False)[0]


@jit_op(handles_sharding=True)
def _compute_inverse_power(a: jax.Array, *, n: int) -> jax.Array:
    return jnp.linalg.matrix_power(inv(a), n)


def matrix_power(a: Any, n: int) -> jax.Array:
    """`jax.numpy.linalg.matrix_power`, with `jaxops.linalg.inv` for a negative `n`."""
    a = as_array("matrix_power", "a", a)
    if isinstance(n, numbers.Integral) and n < 0 and a.ndim >= 2 and a.shape[-1] == a.shape[-2]:
        return _compute_inverse_power(a, n=-int(n))
    return jnp.linalg.matrix_power(a, n)
