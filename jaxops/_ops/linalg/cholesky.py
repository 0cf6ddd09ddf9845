"""The Cholesky factorization."""

from typing import Any, Literal, overload

import jax

from jaxops._core.arguments import as_array
from jaxops._core.op import jit_op
from jaxops._core.promotion import match_weak_type
from jaxops._ops.linalg.arguments import as_square_matrices, as_static_bool, get_result_dtype
from jaxops._primitives.linalg.cholesky import cholesky_p, restrict_tangent_to_lower


@overload
def cholesky(
    a: Any, *, upper: bool = False, symmetrize_input: bool | None = None, return_info: Literal[False] = False
) -> jax.Array: ...
@overload
def cholesky(
    a: Any, *, upper: bool = False, symmetrize_input: bool | None = None, return_info: Literal[True]
) -> tuple[jax.Array, jax.Array]: ...
def cholesky(
    a: Any, *, upper: bool = False, symmetrize_input: bool | None = None, return_info: bool = False
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """The Cholesky factor of each positive definite matrix: `L` with `a = L @ L.conj().T`.

    By default only one triangle of `a` is read, and it represents a symmetric (or Hermitian) matrix. So the gradient is
    symmetric, as in PyTorch and Paddle: check it with symmetric perturbations.

    Args:
        a: shape `(..., n, n)`. Integers become floats, and half precision is computed in float32.
        upper: read the upper triangle and return `U` with `a = U.conj().T @ U`.
        symmetrize_input: True or False selects the values and derivatives of `jax.numpy.linalg.cholesky`. True factors
            the mean of `a` and its conjugate transpose. With False, only the lower triangle is read and gets a
            gradient, whatever `upper` is.
        return_info: also return the status of each matrix.

    Returns:
        The factors, of `a`'s shape, with zeros in the other triangle. A matrix that is not positive definite, or holds
        a NaN, gets NaN in its whole triangle and does not affect the others. The status, int32 of shape `(...)`, is 0
        on success, and otherwise the order of the first leading minor that is not positive.

    Examples:
        >>> import jaxops
        >>> print(jaxops.linalg.cholesky([[4.0, 2.0], [2.0, 5.0]]))
        [[2. 0.]
         [1. 2.]]
        >>> factors, info = jaxops.linalg.cholesky([[[4, 2], [2, 5]], [[1, 2], [2, 1]]], return_info=True)
        >>> print(info)
        [0 2]
    """
    upper = as_static_bool("cholesky", "upper", upper)
    return_info = as_static_bool("cholesky", "return_info", return_info)
    if symmetrize_input is not None:
        symmetrize_input = as_static_bool("cholesky", "symmetrize_input", symmetrize_input)
    return _compute_cholesky(
        as_array("cholesky", "a", a), upper=upper, symmetrize_input=symmetrize_input, return_info=return_info
    )


@jit_op(handles_sharding=True)
def _compute_cholesky(a: jax.Array, *, upper: bool, symmetrize_input: bool | None, return_info: bool) -> Any:
    dtype, operand = get_result_dtype(a), a
    a = as_square_matrices("cholesky", a, dtype)
    output_names = ["factor", "info"] if return_info else ["factor"]
    if symmetrize_input is False:
        factor, *info = cholesky_p(
            restrict_tangent_to_lower(a), output_names=output_names, upper=False, symmetrize=False
        )
        factor = factor.mT.conj() if upper else factor
    else:
        factor, *info = cholesky_p(a, output_names=output_names, upper=upper, symmetrize=bool(symmetrize_input))
    factor = match_weak_type(factor.astype(dtype), operand)
    return (factor, *info) if return_info else factor


def factor_triangle(a: jax.Array, lower: bool) -> jax.Array:
    """The factor of one triangle of `a`, with a gradient in that triangle alone."""
    a = restrict_tangent_to_lower(a) if lower else restrict_tangent_to_lower(a.mT).mT
    return cholesky_p(a, output_names=["factor"], upper=not lower, symmetrize=False)[0]


@jit_op(handles_sharding=True)
def _compute_triangle_factor(a: jax.Array, *, op: str, lower: bool) -> jax.Array:
    dtype = get_result_dtype(a)
    return match_weak_type(factor_triangle(as_square_matrices(op, a, dtype), lower).astype(dtype), a)


def run_cho_factor(op: str, a: Any, lower: Any) -> tuple[jax.Array, bool]:
    lower = as_static_bool(op, "lower", lower)
    return _compute_triangle_factor(as_array(op, "a", a), op=op, lower=lower), lower


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[jax.Array, bool]:
    """The Cholesky factor of each positive definite matrix, as the pair that `cho_solve` takes.

    Args:
        a: shape `(..., n, n)`. Only one triangle is read and, as in JAX, only that gets a gradient.
        lower: read the lower triangle and return the lower factor. The default is the upper one, as in SciPy.
        overwrite_a: has no effect, as in JAX.
        check_finite: has no effect, as in JAX.

    Returns:
        `(factors, lower)`, with zeros in the other triangle. A matrix that is not positive definite gets NaN in its
        whole triangle.

    Examples:
        >>> import jaxops
        >>> print(jaxops.linalg.cho_solve(jaxops.linalg.cho_factor([[4.0, 2.0], [2.0, 5.0]]), [8.0, 12.0]))
        [1. 2.]
    """
    return run_cho_factor("cho_factor", a, lower)
