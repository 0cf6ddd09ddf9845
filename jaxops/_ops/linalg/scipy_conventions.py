"""The linear algebra ops whose `jax.scipy.linalg` signatures or conventions differ from jaxops'."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxops._core.arguments import as_array, check_choice
from jaxops._core.op import jit_op
from jaxops._ops.linalg import lu
from jaxops._ops.linalg.arguments import apply_solver, as_static_bool
from jaxops._ops.linalg.cholesky import factor_triangle, run_cho_factor
from jaxops._ops.linalg.lu_factor import run_lu_solve
from jaxops._ops.linalg.triangular_solve import run_cho_solve, run_solve_triangular, solve_with_cholesky_factor
from jaxops._primitives.linalg.matrix_product import multiply_matrices


def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> jax.Array:
    """The factors of `jaxops.linalg.cho_factor`: upper by default, from one triangle, which alone gets a gradient."""
    return run_cho_factor("cholesky", a, lower)[0]


def cho_solve(c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True) -> jax.Array:
    """`jaxops.linalg.cho_solve`, except that a `b` whose shape fits both vectors and matrices holds vectors."""
    return run_cho_solve(c_and_lower, b, "prefer")


def lu_solve(
    lu_and_piv: tuple[Any, Any], b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> jax.Array:
    """`jaxops.linalg.lu_solve`, with `b` as in `cho_solve`."""
    return run_lu_solve(lu_and_piv, b, trans, "prefer")


def solve_triangular(
    a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False, overwrite_b: bool = False,
    debug: Any = None, check_finite: bool = True,
) -> jax.Array:  # fmt: skip
    """`jaxops.linalg.solve_triangular`, with the upper triangle by default and with `b` as in `cho_solve`."""
    return run_solve_triangular(a, b, trans, lower, unit_diagonal, "prefer")


def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> jax.Array:
    """`jaxops.linalg.det`. The other parameters have no effect, as in JAX."""
    return lu.det(a)


def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> jax.Array:
    """`jaxops.linalg.inv`. The other parameters have no effect, as in JAX."""
    return lu.inv(a)


@jit_op()
def _solve_positive_definite(a: jax.Array, b: jax.Array, *, lower: bool) -> jax.Array:
    def solve_systems(a: jax.Array, b: jax.Array) -> jax.Array:
        factor = factor_triangle(jax.lax.stop_gradient(a), lower)
        apply_inverse = functools.partial(solve_with_cholesky_factor, factor, lower=lower)
        return jax.lax.custom_linear_solve(
            lambda x: multiply_matrices(a, x),
            jnp.broadcast_to(b, jnp.broadcast_shapes((*a.shape[:-1], 1), b.shape)),
            solve=lambda _, x: apply_inverse(x),
            transpose_solve=lambda _, x: apply_inverse(x.conj()).conj(),
            symmetric=a.dtype.kind != "c",
        )

    return apply_solver("solve", solve_systems, a, b, stacked_vectors="prefer")


def solve(
    a: Any, b: Any, lower: bool = False, overwrite_a: bool = False, overwrite_b: bool = False, debug: bool = False,
    check_finite: bool = True, assume_a: str = "gen",
) -> jax.Array:  # fmt: skip
    """`jaxops.linalg.solve`, or with `assume_a="pos"` a Cholesky solve that reads the triangle selected by `lower`.

    In both cases the derivative is that of `inv(a) @ b`, so all of `a` gets a gradient.
    """
    check_choice("solve", "assume_a", assume_a, ("gen", "sym", "her", "pos"))
    if assume_a != "pos":
        return lu.solve(a, b)
    lower = as_static_bool("solve", "lower", lower)
    return _solve_positive_definite(as_array("solve", "a", a), as_array("solve", "b", b), lower=lower)
