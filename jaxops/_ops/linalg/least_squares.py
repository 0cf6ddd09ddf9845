"""Pseudo-inverses and least-squares solutions, from the SVD.

Their derivatives hold the rank constant. They are written in terms of the pseudo-inverse itself, and not of singular
vectors, so every order exists at repeated singular values.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.extend.core
import jax.numpy as jnp
from jax import lax

from jaxops._core.arguments import as_array, as_optional_array, get_index_dtype
from jaxops._core.op import jit_op
from jaxops._core.promotion import use_standard_promotion
from jaxops._ops.linalg.arguments import (
    as_matrices,
    as_square_matrices,
    as_static_bool,
    convert_operand,
    get_result_dtype,
    has_vector_shape,
    narrow_result,
)
from jaxops._primitives.linalg.eigh import eigh_p
from jaxops._primitives.linalg.small_matrices import compute_hermitian_part
from jaxops._primitives.linalg.spectra import multiply_adjoints
from jaxops._primitives.linalg.svd import svd_p

_multiply_by_adjoint = functools.partial(multiply_adjoints, adjoints=(False, True))
_multiply_adjoint_by = functools.partial(multiply_adjoints, adjoints=(True, False))


class _InverseFactors(NamedTuple):
    """The pseudo-inverse, as `vh^H (reciprocals * u^H)`. No derivative flows through these."""

    u: jax.Array
    reciprocals: jax.Array
    vh: jax.Array


def _invert_values(u: jax.Array, values: jax.Array, vh: jax.Array, is_retained: jax.Array) -> _InverseFactors:
    return lax.stop_gradient(_InverseFactors(u, jnp.where(is_retained, 1 / jnp.where(is_retained, values, 1), 0), vh))


@jax.custom_jvp
def _form_inverse(a: jax.Array, factors: _InverseFactors) -> jax.Array:
    with use_standard_promotion():
        return multiply_adjoints(factors.vh, factors.u * factors.reciprocals[..., None, :], (True, True))


@_form_inverse.defjvp
def _compute_inverse_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Golub and Pereyra's formula, with the products grouped so that none is larger than `a`."""
    (a, factors), (da, _) = primals, tangents
    inverse = _form_inverse(a, factors)
    is_wide = a.shape[-2] < a.shape[-1]
    a, da, p = (x.mT if is_wide else x for x in (a, da, inverse))
    # p p^H da^H (I - a p) + (I - p a) da^H p^H p - p da p, with the last factor p of most terms in common.
    p_da = multiply_adjoints(p, da)
    residual_term = _multiply_by_adjoint(_multiply_by_adjoint(p, p), da)
    null_term = p_da.mT.conj() - _multiply_by_adjoint(multiply_adjoints(p, a), p_da)
    dp = residual_term + multiply_adjoints(null_term - p_da - multiply_adjoints(residual_term, a), p)
    return inverse, dp.mT if is_wide else dp


@jax.custom_jvp
def _apply_inverse(a: jax.Array, b: jax.Array, factors: _InverseFactors) -> jax.Array:
    """Multiplying by the factors in turn is backward stable, unlike multiplying by their product."""
    with use_standard_promotion():
        return _multiply_adjoint_by(factors.vh, factors.reciprocals[..., None] * _multiply_adjoint_by(factors.u, b))


@_apply_inverse.defjvp
def _compute_solution_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (a, b, factors), (da, db, _) = primals, tangents
    x, p = _apply_inverse(a, b, factors), _form_inverse(a, factors)
    residual = b - multiply_adjoints(a, x)
    null_term = _multiply_adjoint_by(da, _multiply_adjoint_by(p, x))
    residual_term = _multiply_adjoint_by(p, _multiply_adjoint_by(da, residual))
    right_side = db - multiply_adjoints(da, x) + residual_term - multiply_adjoints(a, null_term)
    return x, multiply_adjoints(p, right_side) + null_term


def pinv(a: Any, rtol: Any = None, hermitian: bool = False, *, rcond: Any = None) -> jax.Array:
    """The Moore-Penrose pseudo-inverse of each matrix.

    Args:
        a: shape `(..., m, n)`. Integers become floats, and half precision is computed in float32.
        rtol: singular values up to `rtol` times the largest count as zero. A scalar, or an array of the batch shape.
            The default is `10 * max(m, n) * eps`, in the precision of the computation.
        hermitian: invert the mean of the square `a` and its conjugate transpose, through `eigh`.
        rcond: another name for `rtol`.

    Returns:
        The pseudo-inverses, of shape `(..., n, m)`. A matrix that holds NaN or inf gets NaN, and does not affect the
        others. The derivative holds the rank constant.

    Examples:
        >>> import jaxops, numpy
        >>> with numpy.printoptions(precision=3):
        ...     print(jaxops.linalg.pinv([[1.0, 1.0], [1.0, 1.0]]))
        [[0.25 0.25]
         [0.25 0.25]]
    """
    if rcond is not None and rtol is not None:
        raise ValueError("pinv: only one of `rtol` and `rcond` may be given, got both. Pass `rtol` alone.")
    rtol = as_optional_array("pinv", "rtol", rcond if rtol is None else rtol)
    return _compute_pinv(as_array("pinv", "a", a), rtol, is_hermitian=as_static_bool("pinv", "hermitian", hermitian))


@jit_op(handles_sharding=True)
def _compute_pinv(a: jax.Array, rtol: Any, *, is_hermitian: bool) -> jax.Array:
    dtype = get_result_dtype(a)
    a = (as_square_matrices if is_hermitian else as_matrices)("pinv", a, dtype)
    a, rtol = _align_tolerance("pinv", "rtol", a, rtol, 10)
    if is_hermitian:
        values, u = eigh_p(lax.stop_gradient(a), output_names=["values", "vectors"], lower=True, symmetrize=True)
        a, vh, magnitudes = compute_hermitian_part(a), u.mT.conj(), jnp.abs(values)
        largest = jnp.maximum(magnitudes[..., :1], magnitudes[..., -1:])
    else:
        u, values, vh = svd_p(lax.stop_gradient(a), output_names=["u", "values", "vh"])
        magnitudes, largest = values, values[..., :1]
    return narrow_result(_form_inverse(a, _invert_values(u, values, vh, magnitudes > rtol * largest)), dtype)


def _align_tolerance(op: str, name: str, a: jax.Array, tolerance: Any, default_factor: int) -> tuple[jax.Array, Any]:
    """`a`, and the tolerance of shape (..., 1), with the same number of batch axes."""
    info = jnp.finfo(a.dtype)
    if tolerance is None:
        return a, default_factor * info.eps * jnp.asarray(jax.core.max_dim(*a.shape[-2:]), info.dtype)
    try:
        ndim = len(jnp.broadcast_shapes(tolerance.shape, a.shape[:-2])) + 2
    except ValueError:
        raise ValueError(
            f"{op}: `{name}` of shape {tolerance.shape} does not broadcast with the batch shape {a.shape[:-2]}. "
            "Pass a scalar, or one value for each matrix."
        ) from None
    return jnp.expand_dims(a, range(ndim - a.ndim)), tolerance.astype(info.dtype)[..., None]


def lstsq(
    a: Any, b: Any, rcond: Any = None, *, numpy_resid: bool = False
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The `x` of least norm that minimizes the norm of `a @ x - b`, for each matrix.

    Args:
        a: shape `(..., m, n)`. Integers become floats, and half precision is computed in float32.
        b: a vector `(m,)`, one vector `(..., m)` for each matrix, or matrices `(..., m, k)`. Batch axes broadcast. A
            shape that fits both of the latter holds vectors.
        rcond: singular values below `rcond` times the largest count as zero. The default is `max(m, n) * eps`, in the
            precision of the computation, and a negative value means `eps`.
        numpy_resid: return empty residuals unless `m > n` and every matrix has rank `n`, as NumPy does. That shape
            depends on the data, so this does not work under `jit`.

    Returns:
        `x`; the squared norms of the residual's columns, of shape `(..., k)`, where a vector is one column; and the
        rank and the singular values of each matrix in `a`. The derivative holds the rank constant.

    Examples:
        >>> import jaxops, numpy
        >>> x, residuals, rank, s = jaxops.linalg.lstsq([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]], [1.0, 2.0, 4.0])
        >>> with numpy.printoptions(precision=3):
        ...     print(x, residuals, rank)
        [0.833 1.5  ] [0.167] 2
    """
    a, b = as_array("lstsq", "a", a), as_array("lstsq", "b", b)
    x, residuals, rank, values = _compute_lstsq(a, b, as_optional_array("lstsq", "rcond", rcond))
    if as_static_bool("lstsq", "numpy_resid", numpy_resid):
        m, n = a.shape[-2:]
        message = "lstsq: with numpy_resid=True, the rank determines the shape of the residuals. Omit it under `jit`."
        if m <= n or jax.extend.core.concrete_or_error(bool, (rank < n).any(), message):
            residuals = residuals[..., :0]
    return x, residuals, rank, values


@jit_op(handles_sharding=True)
def _compute_lstsq(a: jax.Array, b: jax.Array, rcond: Any) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    dtype = get_result_dtype(a, b)
    a = as_matrices("lstsq", a, dtype)
    has_vectors = has_vector_shape("lstsq", a.shape, b.shape, "prefer")
    b = convert_operand(b[..., None] if has_vectors else b, a.dtype)
    a, rcond = _align_tolerance("lstsq", "rcond", a, rcond, 1)
    u, values, vh = svd_p(a, output_names=["u", "values", "vh"])
    is_retained = (values > 0) & (values >= jnp.where(rcond < 0, jnp.finfo(a.dtype).eps, rcond) * values[..., :1])
    added_axes = range(b.ndim - a.ndim)
    factors = jax.tree.map(lambda x: jnp.expand_dims(x, added_axes), _invert_values(u, values, vh, is_retained))
    a, b = jnp.expand_dims(a, added_axes), jnp.expand_dims(b, range(a.ndim - b.ndim))
    x = _apply_inverse(a, b, factors)
    residual = b - multiply_adjoints(a, x)
    squared_norms = (residual * residual.conj()).real.sum(-2)
    x, squared_norms, values = (
        narrow_result(y, dtype) for y in (x[..., 0] if has_vectors else x, squared_norms, values)
    )
    return x, squared_norms, is_retained.sum(-1, dtype=get_index_dtype()), values
