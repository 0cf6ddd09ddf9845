"""An LU factorization and a solve with it, differentiable in the factor.

The primitives `lu` and `solve` treat the factor as a constant, and differentiate the matrix that it came from.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxops._core.promotion import use_standard_promotion
from jaxops._primitives.linalg.lu import lu_p
from jaxops._primitives.linalg.matrix_product import multiply_matrices
from jaxops._primitives.linalg.row_permutation import apply_row_swaps
from jaxops._primitives.linalg.small_matrices import extract_triangle
from jaxops._primitives.linalg.solve import solve_systems
from jaxops._primitives.linalg.triangular_solve import solve_triangular_systems


def _solve_triangle(factor: jax.Array, b: jax.Array, *, lower: bool, transposed: bool, **options: Any) -> jax.Array:
    """Solve with L or U, or with its transpose."""
    factor = factor.conj() if transposed else factor
    return solve_triangular_systems(factor, b, lower=lower, adjoints=(transposed,), unit_diagonal=lower, **options)


@jax.custom_jvp
def factor_square_matrices(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The outputs `factor` and `pivots` of the primitive `lu`."""
    factor, pivots = lu_p(a, output_names=["factor", "pivots"])
    return factor, pivots


@factor_square_matrices.defjvp
@use_standard_promotion()
def _compute_factor_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    # L^-1 P dA U^-1 is the sum of L^-1 dL, which is strictly lower, and dU U^-1, which is upper.
    factor, pivots = factor_square_matrices(*primals)
    total = _solve_triangle(factor, apply_row_swaps(tangents[0], pivots), lower=True, transposed=False)
    total = _solve_triangle(factor, total, lower=False, transposed=True, by_rows=True)
    lower_part = extract_triangle(total, lower=True, diagonal=False)
    dl = lower_part + multiply_matrices(extract_triangle(factor, lower=True, diagonal=False), lower_part)
    du = multiply_matrices(extract_triangle(total, lower=False), extract_triangle(factor, lower=False))
    return (factor, pivots), (dl + du, jnp.zeros_like(pivots))


@functools.partial(jax.custom_jvp, nondiff_argnames=["transposed"])
def solve_with_factor(factor: jax.Array, pivots: jax.Array, b: jax.Array, transposed: bool) -> jax.Array:
    """Solve with the matrix that was factored, or with its transpose, in one pass."""
    return solve_systems(factor, b, factor, pivots, transposed=transposed)


@functools.partial(solve_with_factor.defjvp, symbolic_zeros=True)
@use_standard_promotion()
def _compute_solution_jvp(transposed: bool, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (factor, pivots, b), (dfactor, _, db) = primals, tangents

    def solve_in_stages(factor: jax.Array, b: jax.Array) -> jax.Array:
        x = b if transposed else apply_row_swaps(b, pivots)
        for lower in (not transposed, transposed):
            x = _solve_triangle(factor, x, lower=lower, transposed=transposed)
        return apply_row_swaps(x, pivots, inverse=True) if transposed else x

    if isinstance(dfactor, SymbolicZero) and isinstance(db, SymbolicZero):
        x = solve_with_factor(factor, pivots, b, transposed)
        return x, jnp.zeros_like(x)
    if isinstance(dfactor, SymbolicZero):
        return jax.jvp(lambda b: solve_in_stages(factor, b), (b,), (db,))
    if isinstance(db, SymbolicZero):
        return jax.jvp(lambda factor: solve_in_stages(factor, b), (factor,), (dfactor,))
    return jax.jvp(solve_in_stages, (factor, b), (dfactor, db))
