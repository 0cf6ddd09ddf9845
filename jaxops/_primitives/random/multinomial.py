"""The multinomial distribution, as a sequence of conditional binomials."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.primitive import match_varying_axes
from jaxops._primitives.random.counts import sample_binomial
from jaxops._primitives.random.threefry import generate_words

# More categories are split into groups first, which takes 2 sqrt(k) sequential steps instead of k.
_MAX_UNGROUPED_COUNT = 32


def _compute_suffix_sums(weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The total along axis 0, and the sum after each index. The order of the additions is the same for every shape."""
    return lax.scan(lambda total, weight: (total + weight, total), jnp.zeros_like(weights[0]), weights, reverse=True)


def _split_trials(
    key: jax.Array,
    stream: int,
    n: jax.Array,
    weights: jax.Array,
    remaining_weights: jax.Array,
    unroll: int | bool,
    allows_compaction: bool = True,
) -> jax.Array:
    """Counts (*n.shape, k) for weights (k, ...) and their suffix sums."""

    def sample_category(remainder: jax.Array, operands: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        category_key, weight, remaining_weight = operands
        # A probability near 1 would lose the precision of its complement.
        total = weight + remaining_weight
        rarer_probability = jnp.minimum(weight, remaining_weight) / jnp.where(total > 0, total, 1)
        rarer_count = sample_binomial(category_key, remainder, rarer_probability, n.shape, allows_compaction)
        other_count, is_rarer = remainder - rarer_count, weight <= remaining_weight
        return jnp.where(is_rarer, other_count, rarer_count), jnp.where(is_rarer, rarer_count, other_count)

    keys = jnp.stack(generate_words(key, (weights.shape[0] - 1,), stream), axis=-1)
    n, _, _ = match_varying_axes([n, key, weights])
    last_count, counts = lax.scan(sample_category, n, (keys, weights[:-1], remaining_weights[:-1]), unroll=unroll)
    return jnp.concatenate([jnp.moveaxis(counts, 0, -1), last_count[..., None]], axis=-1)


def sample_multinomial(
    key: jax.Array, n: jax.Array, p: jax.Array, shape: tuple[int, ...], unroll: int | bool
) -> jax.Array:
    """Counts (*shape, k) in the dtype of `n`, for valid weights `p` (..., k) of the same width."""
    n, category_count = jnp.broadcast_to(n, shape), p.shape[-1]
    if category_count <= _MAX_UNGROUPED_COUNT:
        weights = jnp.moveaxis(p, -1, 0)
        return _split_trials(key, 1, n, weights, _compute_suffix_sums(weights)[1], unroll)
    group_size = math.isqrt(category_count - 1) + 1
    group_count = -(-category_count // group_size)
    padded = jnp.pad(p, [(0, 0)] * (p.ndim - 1) + [(0, group_count * group_size - category_count)])
    weights = jnp.moveaxis(padded.reshape(*p.shape[:-1], group_count, group_size), -1, 0)
    totals, remaining_weights = _compute_suffix_sums(weights)
    totals = jnp.moveaxis(totals, -1, 0)
    # This stage is a small part of the work, so it gets the shorter program.
    group_trials = _split_trials(key, 1, n, totals, _compute_suffix_sums(totals)[1], unroll, allows_compaction=False)
    counts = _split_trials(key, 2, group_trials, weights, remaining_weights, unroll)
    return counts.reshape(*shape, group_count * group_size)[..., :category_count]
