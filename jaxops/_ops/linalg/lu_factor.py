"""The LU factorization, and systems that are solved with it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.arguments import as_array
from jaxops._core.concrete import evaluate_concrete, is_traced
from jaxops._core.op import jit_op
from jaxops._core.promotion import match_weak_type
from jaxops._ops.linalg.arguments import (
    StackedVectors,
    apply_solver,
    as_matrices,
    can_broadcast,
    get_result_dtype,
    invalidate_where,
)
from jaxops._ops.linalg.triangular_solve import get_trans_code
from jaxops._primitives.linalg.lu_derivatives import factor_square_matrices, solve_with_factor


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[jax.Array, jax.Array]:
    """The LU factorization of each matrix, with partial pivoting, as the pair that `lu_solve` takes.

    Args:
        a: shape `(..., m, n)`. Integers become floats, and half precision is computed in float32.
        overwrite_a: has no effect, as in JAX.
        check_finite: has no effect, as in JAX.

    Returns:
        `(lu, piv)`. `lu`, of `a`'s shape, holds U and, below the diagonal, L without its unit diagonal. `piv` is int32
        of shape `(..., min(m, n))`: step `i` swapped row `i` with row `piv[i]`, counted from 0. A singular matrix has
        a zero on the diagonal of U.

    Examples:
        >>> import jaxops
        >>> lu, piv = jaxops.linalg.lu_factor([[1.0, 3.0], [2.0, 4.0]])
        >>> print(lu, piv)
        [[2.  4. ]
         [0.5 1. ]] [1 1]
    """
    return _compute_lu_factor(as_array("lu_factor", "a", a))


@jit_op(handles_sharding=True)
def _compute_lu_factor(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    dtype = get_result_dtype(a)
    matrices = as_matrices("lu_factor", a, dtype)
    factor, pivots, *_ = (factor_square_matrices if a.shape[-2] == a.shape[-1] else jax.lax.linalg.lu)(matrices)
    return match_weak_type(factor.astype(dtype), a), pivots.astype(jnp.int32)


def lu_solve(
    lu_and_piv: tuple[Any, Any], b: Any, trans: int | str = 0, overwrite_b: bool = False, check_finite: bool = True
) -> jax.Array:
    """Solve `a @ x = b`, given the LU factorization of `a`.

    Args:
        lu_and_piv: the result of `lu_factor` for square matrices, of shapes `(..., n, n)` and `(..., n)`. A pivot
            outside `i <= piv[i] < n` raises if it is concrete, and gives NaN if it is traced.
        b: as in `solve_triangular`.
        trans: solve with `a` (0 or "N"), its transpose (1 or "T") or its conjugate transpose (2 or "C").
        overwrite_b: has no effect, as in JAX.
        check_finite: has no effect, as in JAX.

    Returns:
        `x`, shaped like `b` with the batch axes broadcast. A zero pivot, or a NaN, gives infinities or NaN in that
        system alone.

    Examples:
        >>> import jaxops
        >>> factorization = jaxops.linalg.lu_factor([[0.0, 2.0], [4.0, 1.0]])
        >>> print(jaxops.linalg.lu_solve(factorization, [4.0, 6.0]))
        [1. 2.]
    """
    return run_lu_solve(lu_and_piv, b, trans, "allow")


def run_lu_solve(lu_and_piv: Any, b: Any, trans: Any, stacked_vectors: StackedVectors) -> jax.Array:
    op = "lu_solve"
    if not isinstance(lu_and_piv, (tuple, list)) or len(lu_and_piv) != 2:
        raise TypeError(
            f"{op}: `lu_and_piv` must be a pair (lu, piv), got {lu_and_piv!r:.80}. Pass the result of lu_factor(a)."
        )
    factor, pivots = (as_array(op, "lu_and_piv", x) for x in lu_and_piv)
    _check_pivots(factor, pivots)
    return _compute_lu_solve(
        factor, pivots, as_array(op, "b", b), trans=get_trans_code(op, trans), stacked_vectors=stacked_vectors
    )


def _find_invalid_pivots(pivots: Any) -> Any:
    n = pivots.shape[-1]
    pivots = pivots.astype(np.int32)
    return ((pivots < pivots.__array_namespace__().arange(n, dtype=np.int32)) | (pivots >= n)).any(-1)


def _check_pivots(factor: Any, pivots: Any) -> None:
    remedy = "Pass the result of lu_factor(a) for square matrices."
    if pivots.size and pivots.dtype.kind not in "iu":
        raise TypeError(f"lu_solve: `lu_and_piv[1]` must hold integers, got {pivots.dtype}. {remedy}")
    if factor.ndim < 2 or pivots.shape[-1:] != factor.shape[-1:] or not can_broadcast(pivots.shape, factor.shape[:-1]):
        raise ValueError(
            f"lu_solve: `lu_and_piv` must have the shapes (..., n, n) and (..., n), got {factor.shape} and "
            f"{pivots.shape}. {remedy}"
        )
    if not is_traced(pivots) and evaluate_concrete(lambda x: _find_invalid_pivots(x).any(), pivots):
        raise ValueError(
            f"lu_solve: `lu_and_piv[1]` must hold row swaps with i <= piv[i] < {pivots.shape[-1]}, not a permutation. "
            "Subtract 1 from the pivots of PyTorch or LAPACK."
        )


@jit_op(handles_sharding=True)
def _compute_lu_solve(
    factor: jax.Array, pivots: jax.Array, b: jax.Array, *, trans: str, stacked_vectors: StackedVectors
) -> jax.Array:
    batch_shape = jnp.broadcast_shapes(factor.shape[:-2], pivots.shape[:-1])
    if factor.shape[:-2] != batch_shape:
        factor = jnp.broadcast_to(factor, (*batch_shape, *factor.shape[-2:]))

    def solve_transformed(factor: jax.Array, b: jax.Array) -> jax.Array:
        swaps = jnp.expand_dims(pivots, range(factor.ndim - 1 - pivots.ndim))
        is_invalid = _find_invalid_pivots(swaps)[..., None, None]
        swaps = jnp.clip(swaps.astype(jnp.finfo(factor.dtype).dtype), 0, factor.shape[-1] - 1)
        x = solve_with_factor(factor.conj() if trans == "C" else factor, swaps, b, trans != "N")
        return invalidate_where(x, is_invalid)

    return apply_solver(
        "lu_solve", solve_transformed, factor, b, stacked_vectors=stacked_vectors, matrix_name="lu_and_piv[0]"
    )
