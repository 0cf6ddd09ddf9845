"""For each 64-bit uniform fraction, the index at which the cumulative weight first exceeds that fraction of the total.

A prefix sum of floats would lose small weights, and could increase at a weight of 0. So the weights are converted to
64-bit fixed point, in which sums are exact. The scale is a power of two, so the conversion only drops the bits below
2**-56 of the total. A 64-bit value is a pair of uint32 words, as in `fixed_point`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.key_encoding import get_key_dtype, view_as_bits
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.indexing import gather_last_axis
from jaxops._primitives.random.fixed_point import (
    accumulate_words,
    add_words,
    count_at_most,
    count_queries_per_row,
    gather_words,
    is_at_most,
)
from jaxops._primitives.random.threefry import Words, multiply_high

# A weight uses only the top bits of its low word, so that their sum over a group does not overflow.
GROUP_BITS = 6
FRACTION_BITS = 32 - GROUP_BITS
_GROUP_SIZE = 1 << GROUP_BITS
_MIN_WEIGHTS_PER_GROUPED_SAMPLE = 512


def invert_cdf(weights: jax.Array, fractions: Words) -> jax.Array:
    """Indices (...) for weights (..., n) and fractions (...). A row that contains NaN or only zeros gives n.

    The weights are not negative, and the largest of each row lies in [2**-60, 2**60].
    """
    return inverse_cdf_p(weights, *fractions, output_names=["indices"])[0]


def get_exponent(x: jax.Array) -> jax.Array:
    """The unbiased exponent field of floats that are not negative."""
    info = jnp.finfo(x.dtype)
    return (view_as_bits(x) >> info.nmant).astype(np.int32) + (info.minexp - 1)


def make_power_of_two(exponent: jax.Array, dtype: np.dtype) -> jax.Array:
    """Exactly 2**exponent; 0 below the normal range and inf above it."""
    info = jnp.finfo(dtype)
    field = jnp.clip(exponent, info.minexp - 1, info.maxexp) - (info.minexp - 1)
    return (field.astype(get_key_dtype(dtype)) << info.nmant).view(dtype)


def compute_scale(weights: jax.Array) -> jax.Array:
    """The power of two (..., 1) that brings the sum of each row into [2**30, 2**31), or 0 for an invalid row."""
    total = weights.sum(-1, keepdims=True)
    return jnp.where(total > 0, make_power_of_two(30 - get_exponent(total), weights.dtype), 0)


def has_few_samples(context: LoweringContext, weights: Any) -> bool:
    """Whether there are too few samples to amortise a prefix sum of all weights."""
    sample_count, n = count_queries_per_row(context, weights), weights.shape[-1]
    is_static = isinstance(sample_count, int) and isinstance(n, int)
    return is_static and _MIN_WEIGHTS_PER_GROUPED_SAMPLE * sample_count <= n


def _convert_to_fixed_point(weights: jax.Array, scale: jax.Array) -> Words:
    """The integer part of each scaled weight, and the first `FRACTION_BITS` bits of its fractional part."""
    scaled = jnp.where(scale > 0, weights * scale, 0)
    integer = jnp.floor(scaled)
    fraction = (scaled - integer) * 2.0**FRACTION_BITS
    return integer.astype(np.int32).astype(np.uint32), fraction.astype(np.int32).astype(np.uint32)


def _compute_targets(sums: Words, high: jax.Array, low: jax.Array) -> Words:
    """Each fraction of the total (..., 1), rounded down. The product of the two low words is omitted."""
    total_high, total_low, high, low = sums[0][..., -1:], sums[1][..., -1:], high[..., None], low[..., None]
    targets, zero = (multiply_high(total_high, high), total_high * high), jnp.zeros_like(high)
    for cross_term in (multiply_high(total_high, low), multiply_high(total_low, high)):
        targets = add_words(targets, (zero, cross_term))
    return targets


def _sum_groups(weights: jax.Array, scale: jax.Array) -> Words:
    """Each fixed-point part of a leading 0, of the sum of each full group, and of the sum of the remainder."""

    def sum_parts(groups: jax.Array) -> Words:
        # XLA fuses the conversion into one reduction of both parts; for two reductions it would store both.
        parts, zero = _convert_to_fixed_point(groups, scale[..., None]), np.uint32(0)
        return lax.reduce(parts, (zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1]), (groups.ndim - 1,))

    *batch_shape, n = weights.shape
    aligned_length = n - n % _GROUP_SIZE  # padding would keep XLA from vectorising the loop
    group_sums = sum_parts(weights[..., :aligned_length].reshape(*batch_shape, n // _GROUP_SIZE, _GROUP_SIZE))
    remainder_sums = sum_parts(weights[..., None, aligned_length:])
    integers, fractions = (jnp.concatenate([jnp.zeros_like(b), a, b], -1) for a, b in zip(group_sums, remainder_sums))
    return integers, fractions


def _search_by_group(context: LoweringContext, weights: jax.Array, high: jax.Array, low: jax.Array) -> Outputs:
    """Prefix sums over the groups, and within each selected group."""
    scale, n = compute_scale(weights), weights.shape[-1]
    group_sums = accumulate_words(*_sum_groups(weights, scale), FRACTION_BITS)
    targets = _compute_targets(group_sums, high, low)
    group = count_at_most(group_sums, targets) - 1
    start = group * _GROUP_SIZE
    indices = start + lax.broadcasted_iota(np.int32, (*context.batch_shape, _GROUP_SIZE), len(context.batch_shape))
    group_weights = jnp.where(indices < n, gather_last_axis(weights, indices), 0)
    local_sums = accumulate_words(*_convert_to_fixed_point(group_weights, scale), FRACTION_BITS)
    sums = add_words(local_sums, gather_words(group_sums, group))
    return {"indices": jnp.minimum(start[..., 0] + is_at_most(sums, targets).sum(-1, np.int32), n)}


def _get_groups_unsupported_reason(context: LoweringContext, weights: Any, high: Any, low: Any) -> str | None:
    return None if isinstance(weights.shape[-1], int) else "the number of weights is symbolic"


def _get_groups_unprofitable_reason(context: LoweringContext, weights: Any, high: Any, low: Any) -> str | None:
    if has_few_samples(context, weights):
        return None
    return f"there are fewer than {_MIN_WEIGHTS_PER_GROUPED_SAMPLE} weights per sample"


def _search_all_weights(context: LoweringContext, weights: jax.Array, high: jax.Array, low: jax.Array) -> Outputs:
    sums = accumulate_words(*_convert_to_fixed_point(weights, compute_scale(weights)), FRACTION_BITS)
    return {"indices": count_at_most(sums, _compute_targets(sums, high, low))[..., 0]}


def _get_output_types(weights: Any, high: Any, low: Any) -> OutputTypes:
    return {"indices": ((), np.int32)}


inverse_cdf_p = Primitive(
    "inverse_cdf",
    1,
    _get_output_types,
    [
        define_cpu_kernel("cpu:inverse_cdf", "random.inverse_cdf"),
        define_jax_implementation(
            "groups",
            _search_by_group,
            get_unsupported_reason=_get_groups_unsupported_reason,
            get_unprofitable_reason=_get_groups_unprofitable_reason,
        ),
        define_reference(_search_all_weights),
    ],
)
