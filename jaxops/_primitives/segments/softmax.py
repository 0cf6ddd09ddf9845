"""The softmax within each segment, composed of the segment primitives, and its derivative."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._core.padding import take_rows
from jaxops._primitives.segments.reduction import gather_by_segment, reduce_segments
from jaxops._primitives.segments.scatter import is_in_range


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def compute_softmax(ids: jax.Array, rows: jax.Array, segment_count: int) -> jax.Array:
    """A row whose id is out of range gets 0, as do the rows of a segment that holds only -inf."""

    def gather_rows(table: jax.Array) -> jax.Array:
        # XLA fuses a gather of whole rows into the surrounding arithmetic.
        return gather_by_segment(ids, table) if rows.shape[1] == 1 else take_rows(table, ids.astype(np.int32))

    maxima = reduce_segments(ids, rows, segment_count, "max")
    weights = jnp.exp(rows - gather_rows(jnp.where(maxima == -np.inf, 0, maxima)))
    sums = reduce_segments(ids, weights, segment_count)
    probabilities = weights * gather_rows(1 / jnp.where(sums == 0, 1, sums))
    return jnp.where(is_in_range(ids, segment_count)[:, None], probabilities, 0)  # masking before `exp` is slower


@compute_softmax.defjvp
def _compute_softmax_jvp(segment_count: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    ids, probabilities = primals[0], compute_softmax(primals[0], primals[1], segment_count)
    weighted_tangents = probabilities * tangents[1]
    mean_tangents = gather_by_segment(ids, reduce_segments(ids, weighted_tangents, segment_count))
    return probabilities, weighted_tangents - probabilities * mean_tangents
