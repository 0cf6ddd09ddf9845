"""LU with partial pivoting, and solving with its result, as stages of an implementation.

`factor` holds U and, below the diagonal, the unit triangle L. Iteration j swapped rows j and `pivots[j]`; the pivots
are floats, so that a kernel holds them in the same vectors as the matrices.
"""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.implementation import LoweringContext
from jaxops._primitives.indexing import invert_gather
from jaxops._primitives.linalg.pivot_product import DETERMINANT_OUTPUTS
from jaxops._primitives.linalg.small_matrices import (
    Elements,
    extract_diagonal,
    stack_elements,
    stack_shared_elements,
    transpose_if,
    unstack_elements,
)
from jaxops._primitives.linalg.strategies import MIN_LARGE_BATCH_SIZE, MIN_UNROLLED_BATCH_SIZE, OrderLimits, Strategy
from jaxops._primitives.linalg.substitution import apply_substitution, substitute_elements

_FACTORIZATION_LIMITS = OrderLimits(real=4, complex=3, large_real=6, fused_real=6)
_DETERMINANT_LIMITS = _FACTORIZATION_LIMITS._replace(large_real=8)
PERMUTATION_LIMITS = OrderLimits(real=8, complex=8)


def get_factorization_limits(context: LoweringContext, a: Any) -> OrderLimits:
    limits = _DETERMINANT_LIMITS if DETERMINANT_OUTPUTS.issuperset(context.output_names) else _FACTORIZATION_LIMITS
    if context.is_exported or a.shape[:-2] == context.batch_shape:
        return limits
    # `a` broadcasts over the right-hand sides, so this stage has a smaller batch than the primitive.
    matrix_count = math.prod(a.shape[:-2])
    if matrix_count < MIN_UNROLLED_BATCH_SIZE:
        return OrderLimits(real=0, complex=0)
    return limits if matrix_count >= MIN_LARGE_BATCH_SIZE else OrderLimits(limits.real, limits.complex)


def factor_matrices(
    strategy: Strategy, context: LoweringContext, a: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The factor, the pivots, and the diagonal in the form that `compute_determinant` takes."""
    n = a.shape[-1]
    if strategy.should_unroll(n, a.dtype, get_factorization_limits(context, a)):
        return _factor_unrolled(unstack_elements(a))
    factor, pivots, _ = lax.linalg.lu(a)
    diagonal = jnp.where(pivots == jnp.arange(n), extract_diagonal(factor), -extract_diagonal(factor))
    return factor, pivots.astype(jnp.finfo(a.dtype).dtype), jnp.moveaxis(diagonal, -1, 0)


def _compute_pivot_magnitude(x: jax.Array) -> jax.Array:
    """LAPACK's measure, so that every implementation selects the same pivots."""
    return jnp.abs(x.real) + jnp.abs(x.imag) if jnp.iscomplexobj(x) else jnp.abs(x)


def _factor_unrolled(a: Elements) -> tuple[jax.Array, jax.Array, jax.Array]:
    pivots, diagonal = _eliminate_in_place(a)
    return stack_elements(a), jnp.stack(pivots, axis=-1), jnp.stack(diagonal)


def _eliminate_in_place(a: Elements) -> tuple[list[jax.Array], list[jax.Array]]:
    """Returns the pivots and the diagonal. Columns after the square part get the same row operations."""
    n, column_count = len(a), len(a[0])
    pivots, diagonal = [], []
    for j in range(n):
        max_magnitude = _compute_pivot_magnitude(a[j][j])
        pivot = jnp.full_like(max_magnitude, j)
        for i in range(j + 1, n):
            magnitude = _compute_pivot_magnitude(a[i][j])
            is_larger = magnitude > max_magnitude
            max_magnitude = jnp.where(is_larger, magnitude, max_magnitude)
            pivot = jnp.where(is_larger, i, pivot)
        for i in range(j + 1, n):
            for k in range(column_count):
                a[j][k], a[i][k] = jnp.where(pivot == i, a[i][k], a[j][k]), jnp.where(pivot == i, a[j][k], a[i][k])
        for i in range(j + 1, n):
            a[i][j] /= jnp.where(max_magnitude == 0, 1, a[j][j])
            for k in range(j + 1, column_count):
                a[i][k] -= a[i][j] * a[j][k]
        pivots.append(pivot)
        diagonal.append(jnp.where(pivot == j, a[j][j], -a[j][j]))
    return pivots, diagonal


def solve_in_one_pass(a: jax.Array, b: Elements) -> jax.Array:
    """Eliminate `a` with `b` beside it, so that neither the factor nor the pivots are written out."""
    n = a.shape[-1]
    rows = [a_row + b_row for a_row, b_row in zip(unstack_elements(a), b)]
    _eliminate_in_place(rows)
    return stack_shared_elements(substitute_elements(rows, [row[n:] for row in rows], lower=False))


def solve_factored_in_one_pass(factor: jax.Array, pivots: jax.Array, b: jax.Array, transposed: bool) -> jax.Array:
    """`solve_factored`, with no array between its stages."""
    a, x = unstack_elements(transpose_if(factor, transposed)), unstack_elements(b)
    swaps = list(itertools.combinations(range(len(a)), 2))

    def swap_rows(row_pairs: Iterable[tuple[int, int]]) -> None:
        for j, i in row_pairs:
            for k, (upper, lower) in enumerate(zip(x[j], x[i])):
                x[j][k], x[i][k] = (jnp.where(pivots[..., j] == i, *pair) for pair in ((lower, upper), (upper, lower)))

    swap_rows([] if transposed else swaps)
    x = substitute_elements(a, x, lower=True, unit_diagonal=not transposed)
    x = substitute_elements(a, x, lower=False, unit_diagonal=transposed)
    swap_rows(reversed(swaps) if transposed else [])
    return stack_shared_elements(x)


def solve_factored(
    strategy: Strategy, context: LoweringContext, factor: jax.Array, pivots: jax.Array, b: jax.Array, transposed: bool
) -> jax.Array:
    """Solve with the matrix that was factored, or with its transpose."""
    if not transposed:
        b = apply_elimination(strategy, context, factor, pivots, b)
        return apply_substitution(strategy, context, factor, b, lower=False)
    b = apply_substitution(strategy, context, factor.conj(), b, lower=False, adjoint=True)
    b = apply_substitution(strategy, context, factor.conj(), b, lower=True, adjoint=True, unit_diagonal=True)
    return permute_rows(strategy, context, pivots, b, inverse=True)


def apply_elimination(
    strategy: Strategy, context: LoweringContext, factor: jax.Array, pivots: jax.Array, b: jax.Array
) -> jax.Array:
    """Apply to `b` the row operations that reduced the matrix to U."""
    b = permute_rows(strategy, context, pivots, b, inverse=False)
    return apply_substitution(strategy, context, factor, b, lower=True, unit_diagonal=True)


def compute_source_rows(pivots: jax.Array, *, inverse: bool = False) -> jax.Array:
    """The permutation that the row swaps compose, by elementwise operations."""
    n = pivots.shape[-1]
    source_rows = jnp.arange(n, dtype=pivots.dtype)
    for j in range(n) if inverse else reversed(range(n)):
        pivot = pivots[..., j, None]
        source_rows = jnp.where(source_rows == j, pivot, jnp.where(source_rows == pivot, j, source_rows))
    return source_rows


def permute_rows(
    strategy: Strategy, context: LoweringContext, pivots: jax.Array, b: jax.Array, *, inverse: bool
) -> jax.Array:
    n = b.shape[-2]
    if not strategy.should_unroll(n, b.dtype, PERMUTATION_LIMITS):
        source_rows = lax.linalg.lu_pivots_to_permutation(pivots.astype(jnp.int32), n)
        if inverse and strategy.avoids_sorts:
            source_rows = jnp.vectorize(functools.partial(invert_gather, jnp.arange(n)), signature="(n)->(n)")(
                source_rows
            )
        elif inverse:
            source_rows = jnp.argsort(source_rows)
        return jnp.take_along_axis(b, source_rows[..., None], axis=-2, mode="clip")
    # Without the barrier, XLA recomputes the rows for every column.
    source_rows = lax.optimization_barrier(compute_source_rows(pivots, inverse=inverse))[..., None]
    permuted = jnp.broadcast_to(b[..., :1, :], (*context.batch_shape, *b.shape[-2:]))
    for i in range(1, n):
        permuted = jnp.where(source_rows == i, b[..., i, None, :], permuted)
    return permuted
