"""Forward and back substitution, as a stage of an implementation: unrolled, as a loop, or by JAX's routine."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.implementation import LoweringContext
from jaxops._primitives.linalg.small_matrices import Elements, transpose_if
from jaxops._primitives.linalg.strategies import OrderLimits, Strategy

SUBSTITUTION_LIMITS = OrderLimits(real=8, complex=4)
_SINGLE_COLUMN_LIMITS = SUBSTITUTION_LIMITS._replace(large_real=12, fused_real=12)


def get_substitution_limits(context: LoweringContext, a: Any, b: Any) -> OrderLimits:
    has_one_column_per_matrix = b.shape[-1] == 1 and a.shape[:-2] == context.batch_shape
    return _SINGLE_COLUMN_LIMITS if has_one_column_per_matrix else SUBSTITUTION_LIMITS


def apply_substitution(
    strategy: Strategy,
    context: LoweringContext,
    a: jax.Array,
    b: jax.Array,
    *,
    lower: bool,
    adjoint: bool = False,
    unit_diagonal: bool = False,
) -> jax.Array:
    """Solve with one triangle of `a`, or with its conjugate transpose if `adjoint`. The batch axes broadcast."""
    b = jnp.broadcast_to(b, (*context.batch_shape, *b.shape[-2:]))
    is_unrolled = strategy.should_unroll(a.shape[-1], a.dtype, get_substitution_limits(context, a, b))
    if is_unrolled or strategy.uses_row_loop:
        substitute = _substitute_unrolled if is_unrolled else _substitute_in_loop
        return substitute(transpose_if(a.conj() if adjoint else a, adjoint), b, lower != adjoint, unit_diagonal)

    solve: Callable[..., jax.Array] = functools.partial(
        lax.linalg.triangular_solve,
        left_side=True,
        lower=lower,
        transpose_a=adjoint,
        conjugate_a=adjoint,
        unit_diagonal=unit_diagonal,
    )
    if strategy.avoids_transposes:
        solve = functools.partial(_solve_row_major, lower=lower, adjoint=adjoint, unit_diagonal=unit_diagonal)
    if a.shape[:-2] == context.batch_shape:
        return solve(a, b)
    # JAX's batching rule turns the axes over which `a` broadcasts into more columns of `b`.
    return jnp.vectorize(solve, signature="(n,n),(n,k)->(n,k)")(a, b)


def _solve_row_major(a: jax.Array, b: jax.Array, *, lower: bool, adjoint: bool, unit_diagonal: bool) -> jax.Array:
    """The transpose of a row-major matrix is column-major without a copy, and a single column is both."""
    solve = functools.partial(
        lax.linalg.triangular_solve, a.mT, lower=not lower, conjugate_a=adjoint, unit_diagonal=unit_diagonal
    )
    if b.shape[-1] == 1 and not (adjoint and jnp.iscomplexobj(a)):  # cuBLAS conjugates only as it transposes
        return solve(b, left_side=True, transpose_a=not adjoint)
    return solve(b.mT, left_side=False, transpose_a=adjoint).mT


def substitute_elements(a: Elements, b: Elements, *, lower: bool, unit_diagonal: bool = False) -> Elements:
    """Substitution on the results of `unstack_elements`."""
    solved_rows: dict[int, list[Any]] = {}
    for i in range(len(a)) if lower else reversed(range(len(a))):
        row = b[i]
        for k, solved_row in solved_rows.items():
            row = [x - a[i][k] * solved for x, solved in zip(row, solved_row)]
        solved_rows[i] = row if unit_diagonal else [x / a[i][i] for x in row]
    return [solved_rows[i] for i in range(len(a))]


def _substitute_unrolled(a: jax.Array, b: jax.Array, lower: bool, unit_diagonal: bool) -> jax.Array:
    n = a.shape[-1]
    solved_rows: dict[int, jax.Array] = {}
    for i in range(n) if lower else reversed(range(n)):
        row = b[..., i, :]
        for k, solved_row in solved_rows.items():
            row -= a[..., i, k, None] * solved_row
        solved_rows[i] = row if unit_diagonal else row / a[..., i, i, None]
    return jnp.stack([solved_rows[i] for i in range(n)], axis=-2)


def _substitute_in_loop(a: jax.Array, b: jax.Array, lower: bool, unit_diagonal: bool) -> jax.Array:
    """One row for each iteration, by elementwise operations that broadcast `a` without copying it."""
    n = a.shape[-1]
    row_index = jnp.arange(n, dtype=jnp.int32)[:, None]

    def solve_row(iteration: jax.Array, x: jax.Array) -> jax.Array:
        i = iteration if lower else n - 1 - iteration
        column, row = lax.dynamic_index_in_dim(a, i, a.ndim - 1), lax.dynamic_index_in_dim(x, i, x.ndim - 2)
        if not unit_diagonal:
            row /= lax.dynamic_index_in_dim(column, i, a.ndim - 2)
        is_unsolved = row_index > i if lower else row_index < i
        return jnp.where(is_unsolved, x - column * row, jnp.where(row_index == i, row, x))

    return lax.fori_loop(jnp.int32(0), jnp.int32(n), solve_row, b)
