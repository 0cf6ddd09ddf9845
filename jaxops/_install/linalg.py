"""`cholesky`, `triangular_solve` and `lu` of `lax.linalg`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import primitives

from jaxops._core.primitive import Primitive
from jaxops._install.override import NO_KERNEL, Override, count_matrices, get_reference_reason, get_small_size_reason
from jaxops._primitives.linalg.cholesky import cholesky_p
from jaxops._primitives.linalg.elimination import compute_source_rows
from jaxops._primitives.linalg.lu import lu_p
from jaxops._primitives.linalg.triangular_solve import solve_triangular_systems, triangular_solve_p

_MIN_BATCH_SIZE = 32
# LAPACK vectorises along the columns of the right-hand side, so with many of them it is as fast from these sizes on.
_MAX_NARROW_COLUMN_COUNT = 4
_MAX_NARROW_ORDER = 64
_MAX_WIDE_KERNEL_ORDER = 16
_MAX_WIDE_UNROLLED_ORDER = 6


def _get_dtype_reason(a: Any, *_: Any, **params: Any) -> str | None:
    return None if a.dtype in (np.float32, np.float64, np.complex64, np.complex128) else f"the matrices are {a.dtype}"


def get_factorization_reason(primitive: Primitive, output_name: str, a: Any, **params: Any) -> str | None:
    """Why `primitive`, computing `output_name`, is not clearly faster than JAX's rule on the matrices `a`."""
    reason = get_small_size_reason(count_matrices(a), _MIN_BATCH_SIZE, "matrices")
    return reason or get_reference_reason(primitive.select_for_cpu(a, output_names=[output_name], **params))


def _factor_cholesky(a: jax.Array) -> list[jax.Array]:
    """The upper triangle is zero. JAX leaves it unspecified, and every caller discards it."""
    return cholesky_p(a, output_names=["factor"], upper=False, symmetrize=False)


def _solve_triangular(
    a: jax.Array, b: jax.Array, *, left_side: bool, transpose_a: bool, conjugate_a: bool, **params: Any
) -> list[jax.Array]:
    adjoint = transpose_a == left_side  # x a = b is the transpose of a^T x^T = b^T
    a = a if adjoint == conjugate_a else a.conj()
    return [solve_triangular_systems(a, b, adjoints=(adjoint,), by_rows=not left_side, **params)]


def _get_solve_unprofitable_reason(a: Any, b: Any, *, left_side: bool, **_: Any) -> str | None:
    if reason := get_small_size_reason(count_matrices(a), _MIN_BATCH_SIZE, "matrices"):
        return reason
    order, column_count = a.shape[-1], b.shape[-1 if left_side else -2]
    max_order = _MAX_NARROW_ORDER if column_count <= _MAX_NARROW_COLUMN_COUNT else _MAX_WIDE_KERNEL_ORDER
    if column_count > 1 and order > max_order:
        return "LAPACK is as fast on large matrices with several columns"
    params = {"adjoints": (False,), "by_rows": not left_side}
    implementation = triangular_solve_p.select_for_cpu(a, b, output_names=["solution"], **params)
    if column_count > 1 and not implementation.is_kernel and max(order, column_count) > _MAX_WIDE_UNROLLED_ORDER:
        return NO_KERNEL
    return get_reference_reason(implementation)


def _factor_lu(a: jax.Array) -> list[jax.Array]:
    factor, pivots = lu_p(a, output_names=["factor", "pivots"])
    pivots = pivots.astype(np.int32)
    return [factor, pivots, compute_source_rows(pivots)]


def _get_lu_unsupported_reason(a: Any) -> str | None:
    if jnp.issubdtype(a.dtype, jnp.complexfloating):
        return "LAPACK selects complex pivots by another norm"
    return _get_dtype_reason(a) if a.shape[-2] == a.shape[-1] else "the matrices are not square"


OVERRIDES = (
    Override(
        primitives.cholesky_p,
        _factor_cholesky,
        _get_dtype_reason,
        functools.partial(get_factorization_reason, cholesky_p, "factor"),
    ),
    Override(primitives.triangular_solve_p, _solve_triangular, _get_dtype_reason, _get_solve_unprofitable_reason),
    Override(
        primitives.lu_p,
        _factor_lu,
        _get_lu_unsupported_reason,
        functools.partial(get_factorization_reason, lu_p, "factor"),
    ),
)
