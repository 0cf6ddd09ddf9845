"""What the primitives `eigh` and `svd` share: input normalization, the sign convention and parts of their derivatives.

The *pivot* of a vector is its first element whose magnitude is at least `PIVOT_FRACTION` of the largest. The sign
convention makes it real and positive. With the largest element itself, rounding would decide the sign of (1, -1).
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxops._primitives.exponents import scale_by_power_of_two, split_exponent
from jaxops._primitives.linalg.matrix_product import multiply_matrices

PIVOT_FRACTION = 0.99
# Squares of elements up to 2**32 do not overflow, and those of elements 1e-28 times smaller do not underflow.
WORKING_EXPONENT = 32


def get_working_exponent(max_magnitude: jax.Array) -> jax.Array:
    """The power of two that scales a matrix to the working range."""
    return WORKING_EXPONENT - split_exponent(max_magnitude)[1]


def normalize_matrices(a: jax.Array) -> tuple[jax.Array, Callable[[jax.Array], jax.Array], jax.Array]:
    """`a` in the working range; a function that scales its spectrum back; and a status of shape (..., 1, 1).

    The status is 0, or NaN for a matrix that is not finite. Such a matrix becomes zero, since LAPACK may hang on it.
    """
    magnitudes = jnp.maximum(jnp.abs(a.real), jnp.abs(a.imag)) if jnp.iscomplexobj(a) else jnp.abs(a)
    max_magnitude = jnp.where(jnp.isnan(magnitudes), jnp.inf, magnitudes).max((-2, -1), keepdims=True, initial=0)
    is_finite, exponent = max_magnitude < jnp.inf, get_working_exponent(max_magnitude)
    status = jnp.where(is_finite, jnp.zeros_like(max_magnitude), jnp.nan)

    def restore_values(values: jax.Array) -> jax.Array:
        return scale_by_power_of_two(values, -exponent[..., 0]) + status[..., 0]

    return jnp.where(is_finite, scale_by_power_of_two(a, exponent), 0), restore_values, status


def locate_pivots(vectors: jax.Array) -> jax.Array:
    """A mask of the pivot of each column."""
    magnitudes, row_count = jnp.abs(vectors), vectors.shape[-2]
    is_large = magnitudes >= PIVOT_FRACTION * magnitudes.max(-2, keepdims=True, initial=0)
    rows = jnp.arange(row_count, dtype=jnp.int32)[:, None]
    return rows == jnp.where(is_large, rows, row_count).min(-2, keepdims=True, initial=2**31 - 1)


def compute_sign_factors(vectors: jax.Array) -> jax.Array:
    """The factor, of shape (..., 1, column count), that gives each column a positive pivot."""
    return jnp.sign(jnp.where(locate_pivots(vectors), vectors, 0).sum(-2, keepdims=True)).conj()


def compute_phase_tangents(vectors: jax.Array, tangents: jax.Array) -> jax.Array:
    """The multiple of each complex column that, added to its tangent, keeps its pivot real."""
    is_pivot = locate_pivots(jax.lax.stop_gradient(vectors))
    pivots, pivot_tangents = (jnp.where(is_pivot, x, 0).sum(-2, keepdims=True) for x in (vectors, tangents))
    return -1j * (pivot_tangents.imag / pivots.real)


def multiply_adjoints(a: jax.Array, b: jax.Array, adjoints: tuple[bool, bool] = (False, False)) -> jax.Array:
    """The product of two matrices, or of their conjugate transposes."""
    a, b = (x.conj() if is_adjoint else x for x, is_adjoint in zip((a, b), adjoints))
    return multiply_matrices(a, b, transposed=adjoints)


def invert_off_diagonal(x: jax.Array) -> jax.Array:
    """The reciprocal of each element, infinite where that is zero, and zero on the diagonal."""
    is_diagonal: Any = jnp.eye(x.shape[-1], dtype=bool)
    return jnp.where(is_diagonal, 0, 1 / jnp.where(is_diagonal, 1, x))


def invert_sums(values: jax.Array, dtype: Any) -> jax.Array:
    """`1 / (values[i] + values[j])`, the weights of a skew-Hermitian matrix of `dtype`. A real one has no diagonal."""
    sums = values[..., None] + values[..., None, :]
    return 1 / sums if jnp.issubdtype(dtype, jnp.complexfloating) else invert_off_diagonal(sums)
