"""Weighted quantiles: a binary search in cumulative weights that are fixed-point integers, so that no sum is rounded.

An integer is a list of uint32 words, least significant first. Integer weights are represented exactly. Float weights
keep every bit down to 2**-64 of the row's largest weight (2**-96 in float64), and a positive weight stays positive.
"""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.arguments import get_accumulator_dtype
from jaxops._core.key_encoding import is_float, to_keys, to_orderable, view_as_bits
from jaxops._ops.ordering import emulated_float64
from jaxops._ops.ordering.emulated_float64 import Float64, decompose_float, multiply_words, shift_right, split_words
from jaxops._ops.ordering.quantile_ranks import MAX_FLOAT32_COUNT, Levels, compute_ranks
from jaxops._primitives.indexing import gather_bits, gather_last_axis
from jaxops._primitives.ordering.sort import sort_p
from jaxops._primitives.scans import accumulate_last_axis

Words = list[jax.Array]

_MAX_FLOAT64_COUNT = MAX_FLOAT32_COUNT << 29  # float64 has 29 more mantissa bits


def _merge_bits(words: Iterable[jax.Array]) -> jax.Array:
    return functools.reduce(operator.or_, words)


def _convert_to_fixed_point(weights: jax.Array, max_weight: jax.Array, length_bits: int) -> Words:
    """Non-negative weights as integers that are wide enough for a sum of `2**length_bits` of them."""
    if not is_float(weights.dtype):
        word_count = -(-(8 * weights.dtype.itemsize + length_bits) // 32)
        high, low = split_words(view_as_bits(weights))
        return [low, high, jnp.zeros_like(low)][:word_count]
    word_count = 2 + weights.dtype.itemsize // 4
    mantissa, exponent = decompose_float(weights)
    max_shift = 32 * word_count - length_bits - (jnp.finfo(weights.dtype).nmant + 1)
    shift = max_shift + exponent - decompose_float(max_weight)[1]
    mantissa_words = split_words(mantissa)[::-1][: weights.dtype.itemsize // 4]
    words = [
        _merge_bits(shift_right(word, 32 * (i - j) - shift) for j, word in enumerate(mantissa_words))
        for i in range(word_count)
    ]
    underflows = (mantissa != 0) & (_merge_bits(words) == 0)
    return [words[0] | underflows, *words[1:]]


def _accumulate_words(words: Words) -> Words:
    """Prefix sums along the last axis. A word's sum wraps exactly where it carries into the next word."""
    sums: Words = []
    carry: jax.Array | bool = False
    for word in words:
        addend = word + carry
        sums.append(accumulate_last_axis(addend))
        carry = (sums[-1] < addend) | (addend < word)
    return sums


def _to_scaled_float32(words: Words) -> jax.Array:
    """The integer in float32, scaled by 2**-64 to stay in range."""
    return functools.reduce(operator.add, (w.astype(np.float32) * 2.0 ** (32 * i - 64) for i, w in enumerate(words)))


def _subtract_half_ulp(level: Float64, is_float32: bool, condition: jax.Array) -> Float64:
    """The smallest number that rounds to `level`, where `condition` holds. 0 and powers of two are taken as exact."""
    condition &= (level.high << 2 != 0) | (level.low != 0)
    half_ulp = condition.astype(np.uint32)
    if is_float32:
        return level._replace(high=level.high - (half_ulp << (emulated_float64.FLOAT32_PADDING_BITS - 1)))
    half_ulp <<= emulated_float64.FLOAT64_PADDING_BITS - 1
    return Float64(level.high - (level.low < half_ulp), level.low - half_ulp, level.exponent)


def _multiply_by_mantissa(words: Words, level: Float64) -> Words:
    """Long multiplication by the two words of the mantissa."""
    product: list[Any] = [0] * len(words)
    for offset, factor in enumerate((level.low, level.high)):
        carry: Any = 0
        for i, word in enumerate(words, offset):
            high, low = multiply_words(word, factor)
            partial_sum = low + carry
            product[i] = product[i] + partial_sum
            carry = high + (partial_sum < low) + (product[i] < partial_sum)
        product.append(carry)
    return product


def _compute_thresholds(total: Words, level: Float64) -> Words:
    """`ceil(level * total)`, or 1 if that is 0."""
    product, shift = _multiply_by_mantissa(total, level), 63 - level.exponent
    # The shift exceeds one word, since a level is at most 1.
    floor = [
        _merge_bits(shift_right(word, shift - 32 * distance) for distance, word in enumerate(product[i + 1 :], 1))
        for i in range(len(total))
    ]
    remainder = _merge_bits(
        word << jnp.maximum(32 * (i + 1) - shift, 0).astype(np.uint32) for i, word in enumerate(product)
    )
    carry, thresholds = (remainder != 0) | (level.high == 0), []
    for word in floor:
        thresholds.append(word + carry)
        carry = thresholds[-1] < word
    return thresholds


def _search_words(sums: Words, thresholds: Words, length_bits: int) -> jax.Array:
    """For each threshold, how many of the ascending `sums` are below it. It must not exceed the last sum."""

    def bisect_interval(count: jax.Array, stride: Any) -> tuple[jax.Array, None]:
        is_below = jnp.zeros((), bool)
        for row, threshold in zip(sums, thresholds):
            probe = gather_last_axis(row, count + (stride - 1))
            is_below = (probe < threshold) | ((probe == threshold) & is_below)
        return count + stride * is_below, None

    strides = 1 << np.arange(length_bits, dtype=np.int32)[::-1]
    return lax.scan(bisect_interval, jnp.zeros_like(thresholds[0], np.int32), strides)[0]


def select_by_weight(
    rows: jax.Array, weights: jax.Array, levels: Levels, skip_nan: bool
) -> tuple[jax.Array, jax.Array]:
    """The first value of positive weight at which each row's cumulative weight reaches each level, and its validity."""
    values, order = sort_p(rows, output_names=["values", "indices"], descending=False)
    weights = to_orderable(lax.stop_gradient(weights))
    weights = weights.astype(np.uint8 if weights.dtype == bool else get_accumulator_dtype(weights.dtype))
    zero_key = to_keys(np.zeros((), weights.dtype))
    is_usable = (to_keys(weights) >= zero_key) & jnp.isfinite(weights)
    is_valid = jnp.all(is_usable, axis=-1, keepdims=True) & (skip_nan | ~jnp.isnan(values[..., -1:]))

    weights = gather_bits(weights, order)
    is_positive = (to_keys(weights) > zero_key) & ~jnp.isnan(values)
    bits = jnp.where(is_positive, view_as_bits(weights), 0)
    max_bits = bits.max(-1, keepdims=True)
    min_bits = jnp.where(is_positive, bits, max_bits).min(-1, keepdims=True)
    length_bits = rows.shape[-1].bit_length() if isinstance(rows.shape[-1], int) else 31

    def convert_bits(bits: jax.Array) -> Words:
        return _convert_to_fixed_point(bits.view(weights.dtype), max_bits.view(weights.dtype), length_bits)

    # Equal weights count as 1 each and take the ranks of the unweighted op.
    are_equal = min_bits == max_bits
    words = [jnp.where(are_equal, is_positive & (i == 0), word) for i, word in enumerate(convert_bits(bits))]
    sums = _accumulate_words(words)
    total = [row[..., -1:] for row in sums]
    counts = compute_ranks(levels, total[0].astype(np.int32), "inverted_cdf")[0].astype(np.uint32) + 1

    # The level 0.1 exceeds 1/10, yet a cumulative weight of 1 in 10 reaches it, as in NumPy. That tolerance applies
    # only where it is far below the smallest weight, so it never skips an element.
    max_count = float(MAX_FLOAT32_COUNT if levels.is_float32 else _MAX_FLOAT64_COUNT)
    has_tolerance = _to_scaled_float32(total) <= max_count * _to_scaled_float32(convert_bits(min_bits))
    level = levels.value if isinstance(levels.value, Float64) else emulated_float64.convert_float64(levels.value)
    thresholds = _compute_thresholds(total, _subtract_half_ulp(level, levels.is_float32, has_tolerance))
    thresholds = [jnp.where(are_equal, counts * (i == 0), word) for i, word in enumerate(thresholds)]
    return gather_last_axis(values, _search_words(sums, thresholds, length_bits)), is_valid & (max_bits != 0)
