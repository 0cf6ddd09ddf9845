"""Rank-revealing factorizations, which reduce a derivative of `det` to the same derivative at a diagonal matrix."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._primitives.exponents import scale_by_power_of_two, split_exponent
from jaxops._primitives.linalg.small_matrices import extract_diagonal


class Diagonalization(NamedTuple):
    """`left @ a @ right` has this `diagonal` and zeros elsewhere, and `det(a)` is `sign` times its product.

    `left` and `right` are well conditioned at any rank of `a`, and the diagonal descends roughly in magnitude.
    """

    left: jax.Array
    diagonal: jax.Array
    right: jax.Array
    sign: jax.Array


def diagonalize_by_elimination(a: jax.Array) -> Diagonalization:
    """Gaussian elimination with complete pivoting, as a loop of rank-one updates."""
    *batch_shape, n, _ = a.shape
    index = jnp.arange(n, dtype=jnp.int32)

    def eliminate_pivot(iteration: jax.Array, state: Any) -> Any:
        a, left, right, diagonal, (rows, is_active_row), (columns, is_active_column) = state
        magnitudes = jnp.where(is_active_row[..., None] & is_active_column[..., None, :], jnp.abs(a), -1)
        i = lax.argmax(magnitudes.max(-1), a.ndim - 2, jnp.int32)[..., None]
        row = jnp.where(is_active_column, _gather_rows(a, i)[..., 0, :], 0)
        j = lax.argmax(jnp.where(is_active_column, jnp.abs(row), -1), a.ndim - 2, jnp.int32)[..., None]
        column = jnp.where(is_active_row & (index != i), _gather_columns(a, j)[..., 0], 0)
        pivot, row = jnp.take_along_axis(row, j, -1, mode="clip"), jnp.where(index == j, 0, row)
        divisor = jnp.where(pivot == 0, 1, pivot)
        # `column` and `row` are each scaled by half of the pivot's exponent, so neither underflows in a graded matrix.
        shift = split_exponent(divisor)[1] >> 1
        multipliers = column / scale_by_power_of_two(divisor, -shift)
        return (
            a - multipliers[..., None] * scale_by_power_of_two(row, -shift)[..., None, :],
            left - (column / divisor)[..., None] * _gather_rows(left, i),
            right - _gather_columns(right, j) * (row / divisor)[..., None, :],
            jnp.where(index == iteration, pivot, diagonal),
            (jnp.where(index == iteration, i, rows), is_active_row & (index != i)),
            (jnp.where(index == iteration, j, columns), is_active_column & (index != j)),
        )

    identity = jnp.broadcast_to(jnp.eye(n, dtype=a.dtype), a.shape)
    pivot_order = jnp.zeros((*batch_shape, n), jnp.int32), jnp.ones((*batch_shape, n), bool)
    state = a, identity, identity, jnp.zeros((*batch_shape, n), a.dtype), pivot_order, pivot_order
    _, left, right, diagonal, (rows, _), (columns, _) = lax.fori_loop(
        jnp.int32(0), jnp.int32(n), eliminate_pivot, state
    )
    sign = (_get_permutation_sign(rows) * _get_permutation_sign(columns)).astype(a.dtype)
    return Diagonalization(_gather_rows(left, rows), diagonal, _gather_columns(right, columns), sign)


def diagonalize_by_qr(a: jax.Array) -> Diagonalization:
    """QR with column pivoting. Rows are sorted by magnitude first, which keeps the small ones accurate."""
    rows = jnp.argsort(jnp.abs(a).max(-1), descending=True)
    q, r, columns = lax.linalg.qr(_gather_rows(a, rows), pivoting=True)
    q, diagonal = _gather_rows(q, jnp.argsort(rows)), extract_diagonal(r)
    sign = jnp.linalg.slogdet(q).sign * _get_permutation_sign(columns).astype(a.dtype)
    # The first column of `right` depends on `sign`, which serializes the LAPACK calls: concurrent ones can deadlock.
    signs = jnp.where(jnp.arange(a.shape[-1]) == 0, sign[..., None], 1)
    right = lax.linalg.triangular_solve(
        r / jnp.where(diagonal == 0, 1, diagonal)[..., None],
        jnp.eye(a.shape[-1], dtype=a.dtype) * signs[..., None, :],
        left_side=True,
        unit_diagonal=True,
    )
    right = _gather_rows(right, jnp.argsort(columns))
    return Diagonalization(q.mT.conj(), diagonal * signs, right, jnp.ones_like(sign))


def _gather_rows(matrices: jax.Array, indices: jax.Array) -> jax.Array:
    return jnp.take_along_axis(matrices, indices[..., None], -2, mode="clip")


def _gather_columns(matrices: jax.Array, indices: jax.Array) -> jax.Array:
    return jnp.take_along_axis(matrices, indices[..., None, :], -1, mode="clip")


def _get_permutation_sign(permutation: jax.Array) -> jax.Array:
    is_inversion = jnp.triu(permutation[..., None] > permutation[..., None, :])
    return 1 - 2 * (is_inversion.sum((-2, -1), dtype=jnp.int32) & 1)
