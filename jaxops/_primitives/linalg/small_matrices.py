"""Array manipulations that the linear algebra primitives share."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

Elements = list[list[Any]]


def unstack_elements(matrices: jax.Array) -> Elements:
    """Nested lists that hold one array of the batch shape for each index (i, j)."""
    row_count, column_count = matrices.shape[-2:]
    return [[matrices[..., i, j] for j in range(column_count)] for i in range(row_count)]


def stack_elements(rows: Sequence[Sequence[Any]], *, transposed: bool = False) -> jax.Array:
    """The inverse of `unstack_elements`. The elements are broadcast against each other."""
    rows = list(zip(*rows)) if transposed else rows
    stacked = jnp.stack(jnp.broadcast_arrays(*(x for row in rows for x in row)), axis=-1)
    return stacked.reshape(*stacked.shape[:-1], len(rows), len(rows[0]))


def stack_shared_elements(rows: Elements) -> jax.Array:
    """`stack_elements` for elements that share most of their computation, which XLA then makes one GPU kernel of."""
    return stack_elements(jax.lax.optimization_barrier(rows))


def transpose_if(matrices: jax.Array, condition: bool) -> jax.Array:
    return matrices.mT if condition else matrices


def extract_triangle(matrices: jax.Array, *, lower: bool, diagonal: bool = True) -> jax.Array:
    """One triangle, with or without the `diagonal`, and zeros elsewhere."""
    mask = transpose_if(jnp.tri(matrices.shape[-1], k=0 if diagonal else -1, dtype=bool), not lower)
    return jnp.where(jnp.expand_dims(mask, range(matrices.ndim - 2)), matrices, 0)


def extract_diagonal(matrices: jax.Array) -> jax.Array:
    """The diagonals, as a strided slice: `jnp.diagonal` lowers to a gather."""
    n = matrices.shape[-1]
    flattened = matrices.reshape(*matrices.shape[:-2], n * n)
    return jax.lax.slice_in_dim(flattened, 0, n * n, n + 1, axis=-1)


def compute_hermitian_part(matrices: jax.Array) -> jax.Array:
    """The mean of each matrix and its conjugate transpose: exact where they are equal, even if their sum overflows."""
    adjoints = matrices.mT.conj()
    return jnp.where(matrices == adjoints, matrices, 0.5 * matrices + 0.5 * adjoints)


def add_tangents(*terms: jax.Array | None) -> jax.Array:
    """The sum of the terms that are not symbolic zeros (None). At least one must be an array."""
    first, *rest = (term for term in terms if term is not None)
    return sum(rest, first)
