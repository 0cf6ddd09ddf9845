"""The indices of the `k` largest sums of a logit and its Gumbel noise, however large the logits are."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.key_encoding import to_keys
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.indexing import make_indices
from jaxops._primitives.ordering.top_k import top_k_p

# The largest spacing of floats at which a rounded sum still ranks the noise.
_MAX_SCORE_SPACING = 2.0**-15


def select_top_k(logits: jax.Array, noise: jax.Array, k: int) -> jax.Array:
    """Indices (..., k), in descending order. They are n for a logit of -inf, and throughout a row that contains NaN."""
    return gumbel_top_k_p(logits, noise, output_names=["indices"], k=k)[0]


def subtract_max(logits: jax.Array) -> jax.Array:
    """Logits (..., n) shifted so that the largest is 0. Only -inf gives -inf, also where the difference overflows."""
    max_logit = logits.max(-1, keepdims=True)
    shifted = jnp.maximum(jnp.where(logits == max_logit, 0, logits - max_logit), jnp.finfo(logits.dtype).min)
    return jnp.where(logits == -np.inf, logits, shifted)


def _rank_exactly(logits: jax.Array, noise: jax.Array, k: int) -> jax.Array:
    """Rank by the rounded sum, and then by the part of the noise that the rounding lost."""
    sums = lax.optimization_barrier(logits + noise)
    residuals = jnp.where(jnp.isinf(logits), noise, (logits - sums) + noise)
    keys = [to_keys(x, descending=True) for x in (sums, residuals)]
    return lax.sort((*keys, make_indices(sums)), num_keys=2, is_stable=True)[2][..., :k]


def _rank_rows_in_loop(logits: jax.Array, noise: jax.Array, k: int) -> jax.Array:
    """One row at a time, because XLA reserves the temporaries of a branch even if it never runs."""
    batch_shape = jnp.broadcast_shapes(logits.shape[:-1], noise.shape[:-1])

    def rank_row(row: jax.Array) -> jax.Array:
        index = jnp.unravel_index(row, batch_shape)
        return _rank_exactly(logits.at[index].get(mode="clip"), noise.at[index].get(mode="clip"), k)

    return lax.map(rank_row, jnp.arange(math.prod(batch_shape))).reshape(*batch_shape, k)


def _compute_outputs(
    rank_exactly: Callable[..., jax.Array], context: LoweringContext, logits: jax.Array, noise: jax.Array, *, k: int
) -> Outputs:
    scores, indices = top_k_p(subtract_max(logits) + noise, output_names=["values", "indices"], k=k, descending=True)
    is_valid = (scores > -np.inf) & ~jnp.isnan(scores[..., :1])  # a NaN ranks first
    is_imprecise = (is_valid & (scores < -_MAX_SCORE_SPACING / jnp.finfo(scores.dtype).eps)).any(-1, keepdims=True)

    def repair_indices() -> jax.Array:
        return jnp.where(is_imprecise, rank_exactly(logits, noise, k), indices)

    exact_indices = lax.cond(is_imprecise.any(), repair_indices, lambda: indices)
    return {"indices": jnp.where(is_valid, exact_indices, logits.shape[-1])}


def _get_loop_unsupported_reason(context: LoweringContext, logits: Any, noise: Any, *, k: int) -> str | None:
    if context.is_exported:
        return "the loop over rows needs static shapes"
    return None if context.batch_size else "the batch is empty"


def _get_loop_unprofitable_reason(context: LoweringContext, logits: Any, noise: Any, *, k: int) -> str | None:
    if context.is_partitioned:
        return "the program is partitioned"
    return "there is only one row" if context.batch_size == 1 else None


def _get_output_types(logits: Any, noise: Any, *, k: int) -> OutputTypes:
    return {"indices": ((k,), np.int32)}


gumbel_top_k_p = Primitive(
    "gumbel_top_k",
    1,
    _get_output_types,
    [
        define_jax_implementation(
            "row_loop",
            functools.partial(_compute_outputs, _rank_rows_in_loop),
            platforms=("cpu",),
            get_unsupported_reason=_get_loop_unsupported_reason,
            get_unprofitable_reason=_get_loop_unprofitable_reason,
        ),
        define_reference(functools.partial(_compute_outputs, _rank_exactly)),
    ],
)
