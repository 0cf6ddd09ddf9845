"""QR by Householder reflectors, as elementwise arithmetic on whole batches. Matrices are lists of columns."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxops._primitives.exponents import make_power_of_two, split_exponent
from jaxops._primitives.linalg.small_matrices import Elements
from jaxops._primitives.linalg.unrolled_decompositions import Separator


def compute_dot(x: Sequence[Any], y: Sequence[Any]) -> jax.Array:
    return functools.reduce(operator.add, map(operator.mul, x, y))


def get_max_magnitude(x: Sequence[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.maximum, map(jnp.abs, x))


def scale_vector(x: Sequence[jax.Array]) -> tuple[list[jax.Array], jax.Array]:
    """`x` divided by a power of two, so that its squares are in range, and that power."""
    exponent = split_exponent(get_max_magnitude(x))[1]
    inverse = make_power_of_two(-exponent, x[0].dtype)
    return [element * inverse for element in x], make_power_of_two(exponent, x[0].dtype)


def _make_reflector(x: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array, list[jax.Array]]:
    """LAPACK's `beta`, `tau` and `v[1:]`."""
    is_identity = get_max_magnitude(x[1:]) == 0
    scaled, scale = scale_vector(x)
    beta = -jnp.copysign(jnp.sqrt(compute_dot(scaled, scaled)), x[0])
    pivot = jnp.where(is_identity, 1, scaled[0] - beta)
    tau = jnp.where(is_identity, 0, pivot) / jnp.where(is_identity, 1, -beta)
    return jnp.where(is_identity, x[0], beta * scale), tau, [element / pivot for element in scaled[1:]]


def _reflect_column(tau: jax.Array, v: Sequence[jax.Array], column: Sequence[Any]) -> list[Any]:
    """Reflect the last `len(v) + 1` elements."""
    *head, first = column[: -len(v)]
    tail = column[-len(v) :]
    weight = tau * (first + compute_dot(v, tail))
    return [*head, first - weight, *(x - weight * element for x, element in zip(tail, v))]


def factor_columns(columns: Elements, k: int, separate: Separator) -> tuple[Elements, Elements]:
    """The first `k` columns of Q, and the columns of R with `k` rows."""
    m, r, reflectors = len(columns[0]), list(columns), []
    zero = jnp.zeros_like(columns[0][0])
    for j in range(min(m - 1, len(r))):
        beta, tau, v = separate(_make_reflector(r[j][j:]))
        r[j] = [*r[j][:j], beta, *[zero] * len(v)]
        r[j + 1 :] = separate([_reflect_column(tau, v, column) for column in r[j + 1 :]])
        reflectors.append((tau, v))
    q = [[zero + (i == j) for i in range(m)] for j in range(k)]
    for j, (tau, v) in reversed(list(enumerate(reflectors))):
        q[j:] = separate([_reflect_column(tau, v, column) for column in q[j:]])
    return q, [column[:k] for column in r]
