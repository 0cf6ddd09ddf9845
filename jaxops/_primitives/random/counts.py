"""The Poisson and binomial distributions: inversion below a mean of 10, and transformed rejection from there on.

A count is the sum of two integers in floats, a `base` near the mean and an `offset` of a few standard deviations. So
float32 arithmetic gives every int32, and probabilities are computed from the deviation, without cancellation.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._primitives.random.random_words import RandomSource, convert_bit_field, convert_to_uniform
from jaxops._primitives.random.sampler import Method, Sampler
from jaxops._primitives.random.sampler_primitive import define_sampler_primitive, run_sampler
from jaxops._primitives.random.scalar_math import (
    compute_deviance,
    compute_exp,
    compute_log,
    compute_stirling_error,
    truncate_mantissa,
)
from jaxops._primitives.random.scalar_program import compute_where

poisson_p, binomial_p = map(define_sampler_primitive, ("poisson", "binomial"))
poisson_p.define_zero_jvp()
binomial_p.define_zero_jvp()

MIN_REJECTION_MEAN = 10
# Below that mean, a count exceeds their product with a probability below 2**-64.
_BLOCK_COUNT, _BLOCK_LENGTH = 7, 8
CELL_BIT_COUNT = 12


def _invert_cdf(
    source: RandomSource, log_first_mass: jax.Array, compute_mass_ratio: Callable[[jax.Array], jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Subtract the masses of 0, 1, ... from a uniform variate in two floats, until it is negative.

    The masses are scaled to a sum just below 1, and the remaining variates are rejected. So rounding errors do not
    accumulate in the tail, and each count has its probability to a few rounding errors.
    """
    dtype = log_first_mass.dtype
    precision = jnp.finfo(dtype).nmant + 1
    high_bits, low_bits = source.generate_pair(0, dtype)
    low = convert_to_uniform(low_bits) * 2.0**-precision
    first_mass = compute_exp(log_first_mass) * (1 - 2.0 ** (7 - precision))

    def subtract_masses(start: jax.Array, mass: jax.Array, remainder: jax.Array, count: jax.Array) -> tuple[Any, ...]:
        for i in range(1, _BLOCK_LENGTH + 1):
            count += (remainder >= -low).astype(np.int32)
            mass *= compute_mass_ratio(start + i)
            remainder -= mass
        return mass, remainder, count

    def search_block(block: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        start = (block * _BLOCK_LENGTH).astype(dtype)
        return compute_where(state[1] >= -low, lambda: subtract_masses(start, *state), state)

    state = first_mass, convert_bit_field(high_bits, 0, precision, dtype) - first_mass, np.int32(0)
    _, remainder, count = lax.fori_loop(np.int32(0), np.int32(_BLOCK_COUNT), search_block, state, unroll=True)
    return count.astype(dtype), remainder < -low


def compute_cell_edge(cell: Any, deviation: Any, p: Any, xp: Any = jnp) -> Any:
    """The transformation of Hörmann's BTRS (1993) at `cell / 2**CELL_BIT_COUNT`, relative to the mean plus 1/2."""
    u = cell * 2.0**-CELL_BIT_COUNT - 0.5
    b = 1.15 + 2.53 * deviation
    return ((0.0496 * b + 0.02 * p - 0.1746) / xp.maximum(0.5 - abs(u), 2.0 ** -(CELL_BIT_COUNT + 1)) + b) * u


def compute_hat_scale(deviation: Any) -> Any:
    """The mean number of attempts: a bound on the ratio of the probability mass to the density of the proposals."""
    return 1.135 + 0.68 / deviation


def _propose_offset(source: RandomSource, deviation: jax.Array, p: Any, centre: jax.Array) -> tuple[jax.Array, ...]:
    """An integer around `centre`, and the bound that `sqrt(2 pi) * deviation` times its mass must reach.

    A float cannot resolve a unit at many standard deviations. So the transformation gives only the edges of equally
    likely cells, and the proposal is uniform in its cell. The density is then exact, however the edges are rounded.
    """
    position_bits, acceptance_bits = source.generate_pair(0, centre.dtype)
    width = 8 * centre.dtype.itemsize
    cell = (position_bits >> (width - CELL_BIT_COUNT)).astype(np.int32).astype(centre.dtype)
    start, stop = (compute_cell_edge(edge, deviation, p) for edge in (cell, cell + 1))
    cell_width = (stop - start) * 2.0**CELL_BIT_COUNT
    position = convert_bit_field(position_bits, CELL_BIT_COUNT, width, centre.dtype) + 2.0 ** -(width + 1)
    integer_start = lax.floor(start)
    offset = integer_start + lax.floor(start - integer_start + (centre + 0.5) + position * cell_width)
    hat = compute_hat_scale(deviation) * deviation / cell_width
    return offset, convert_to_uniform(acceptance_bits) * math.sqrt(2 * math.pi) * hat


def compute_poisson_mass(next_count: jax.Array, rate: jax.Array, difference: jax.Array) -> jax.Array:
    """`sqrt(2 pi rate)` times the mass of `next_count - 1`, where `difference = next_count - rate`."""
    exponent = compute_stirling_error(next_count) + compute_deviance(next_count, rate, difference)
    return compute_exp(-exponent) * lax.sqrt(next_count / rate)


def _join_count(base: jax.Array, offset: jax.Array, dtype: np.dtype) -> jax.Array:
    """`base + offset`, rounded once to a float dtype, or saturated in an integer dtype."""
    if dtype.kind == "f":
        return base + offset
    signed, unsigned = (np.dtype(f"{kind}{dtype.itemsize}") for kind in "iu")
    # The two largest unsigned values have the bits of `REJECTED` and of an invalid sample.
    max_count = unsigned.type(np.iinfo(dtype).max - 2 * (dtype.kind == "u"))
    unsigned_base = base.astype(unsigned)
    count = unsigned_base + offset.astype(signed).astype(unsigned)
    has_wrapped = (offset > 0) & (count < unsigned_base)
    return lax.select(has_wrapped, max_count, lax.min(count, max_count)).astype(dtype)


def _attempt_small_poisson(dtype: np.dtype, source: RandomSource, rate: jax.Array) -> tuple[jax.Array, jax.Array]:
    count, is_accepted = _invert_cdf(source, -rate, lambda k: rate * (1 / k))
    return count.astype(np.int32).astype(dtype), is_accepted


def _attempt_large_poisson(dtype: np.dtype, source: RandomSource, rate: jax.Array) -> tuple[jax.Array, jax.Array]:
    rate = jnp.minimum(rate, get_max_count(dtype, rate.dtype))
    base = lax.floor(rate)
    offset, threshold = _propose_offset(source, lax.sqrt(rate), 0.0, rate - base)
    next_count = base + (offset + 1)
    mass = compute_poisson_mass(next_count, rate, offset + 1 - (rate - base))
    return _join_count(base, offset, dtype), (next_count > 0) & (threshold <= mass)


@functools.cache
def get_max_count(dtype: np.dtype, parameter_dtype: np.dtype) -> Any:
    """The largest value of `parameter_dtype` that is in the range of `dtype`, as a Python number."""
    limit = min(
        int((jnp.iinfo if jnp.issubdtype(x, jnp.integer) else jnp.finfo)(x).max) for x in (dtype, parameter_dtype)
    )
    if parameter_dtype.kind != "f":
        return limit
    rounded = parameter_dtype.type(limit)
    return float(rounded if float(rounded) <= limit else np.nextafter(rounded, parameter_dtype.type(0)))


def get_max_rate(dtype: np.dtype, rate_dtype: np.dtype) -> float:
    """The maximum of `dtype`, rounded to `rate_dtype` as a rate of that value is."""
    is_integer = jnp.issubdtype(dtype, jnp.integer)
    return float(rate_dtype.type(jnp.iinfo(dtype).max)) if is_integer else get_max_count(dtype, rate_dtype)


@functools.cache
def _create_poisson_sampler(dtype: np.dtype) -> Sampler:
    def is_large_rate(rate: jax.Array) -> jax.Array:
        return (rate >= MIN_REJECTION_MEAN) & (rate <= get_max_rate(dtype, rate.dtype))

    methods = (
        Method(
            lambda rate: (rate >= 0) & (rate < MIN_REJECTION_MEAN),
            functools.partial(_attempt_small_poisson, dtype),
            allows_compaction=False,
        ),
        Method(is_large_rate, functools.partial(_attempt_large_poisson, dtype)),
    )
    return Sampler("poisson", dtype, methods)


def sample_poisson(key: jax.Array, rate: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    """`dtype` is as wide as that of `rate`."""
    return run_sampler(poisson_p, _create_poisson_sampler(dtype), shape, key, rate)


def _canonicalize_binomial(n: jax.Array, p: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The number of trials as a float, and the probability of the rarer outcome."""
    return lax.floor(n) if n.dtype.kind == "f" else n.astype(p.dtype), lax.min(p, 1 - p)


def _is_binomial_in_range(is_large: bool, n: jax.Array, p: jax.Array) -> jax.Array:
    trials, min_p = _canonicalize_binomial(n, p)
    is_valid = (trials >= 0) & (trials < np.inf) & (p >= 0) & (p <= 1)
    return is_valid & ((trials * min_p >= MIN_REJECTION_MEAN) == is_large)


def _count_successes(n: jax.Array, p: jax.Array, base: jax.Array, offset: jax.Array) -> jax.Array:
    """The number of successes in the dtype of `n`, where `base + offset` is that of the rarer outcome."""
    is_rarer = p <= 0.5
    if n.dtype.kind != "f":
        count = base.astype(n.dtype) + offset.astype(n.dtype)
        return lax.select(is_rarer, count, n - count)
    trials = lax.floor(n)
    complement = trials - base
    rounding_error = trials - complement - base
    return lax.select(is_rarer, base + offset, complement + (rounding_error - offset))


def _attempt_small_binomial(source: RandomSource, n: jax.Array, p: jax.Array) -> tuple[Any, Any]:
    trials, min_p = _canonicalize_binomial(n, p)
    odds = min_p / (1 - min_p)
    log_first_mass = trials * compute_log(1 - min_p, -min_p)
    count, is_accepted = _invert_cdf(source, log_first_mass, lambda k: (trials - (k - 1)) * odds * (1 / k))
    return _count_successes(n, p, jnp.zeros_like(p), count), is_accepted


def compute_binomial_mass(
    next_successes: jax.Array, next_failures: jax.Array, trials: jax.Array, p: jax.Array, difference: jax.Array
) -> jax.Array:
    """`sqrt(2 pi (trials + 1)**2 / (trials + 2) * p * (1 - p))` times the mass of `next_successes - 1`.

    It is computed from the mass of one more success and one more failure, since Stirling's formula fails at 0.
    `difference` is an accurate `next_successes - (trials + 2) * p`.
    """
    total = trials + 2
    mean_successes, mean_failures = total * p, total * (1 - p)
    exponent = (
        compute_stirling_error(total)
        - compute_stirling_error(next_successes)
        - compute_stirling_error(next_failures)
        - compute_deviance(next_successes, mean_successes, difference)
        - compute_deviance(next_failures, mean_failures, -difference)
    )
    return compute_exp(exponent) * lax.sqrt(next_successes / mean_successes * (next_failures / mean_failures))


def _split_mean(n: jax.Array, trials: jax.Array, p: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`n * p` to about 1.5 times the precision of `p`, as a large integer, a small integer and a fraction."""
    trials_high, p_high = truncate_mantissa(trials), truncate_mantissa(p)
    trials_low = trials - trials_high
    if n.dtype.kind != "f":  # `trials` is rounded, and twice `half_high` may wrap to the right difference
        half_high = (0.5 * trials_high).astype(n.dtype)
        trials_low = lax.select(trials < 2**24, trials_low, (n - half_high - half_high).astype(p.dtype))
    product = trials_high * p_high
    base = lax.floor(product)
    remainder = product - base + (trials_high * (p - p_high) + trials_low * p)
    base_correction = lax.floor(remainder)
    return base, base_correction, remainder - base_correction


def _attempt_large_binomial(source: RandomSource, n: jax.Array, p: jax.Array) -> tuple[Any, Any]:
    trials, min_p = _canonicalize_binomial(n, p)
    base, base_correction, fraction = _split_mean(n, trials, min_p)
    offset, threshold = _propose_offset(source, lax.sqrt(trials * min_p * (1 - min_p)), min_p, fraction)
    difference = offset - fraction + (1 - 2 * min_p)
    offset += base_correction
    next_successes, next_failures = base + (offset + 1), trials - base + (1 - offset)
    mass = compute_binomial_mass(next_successes, next_failures, trials, min_p, difference)
    is_accepted = (next_successes > 0) & (next_failures > 0) & (threshold <= mass)
    return _count_successes(n, p, base, offset), is_accepted


@functools.cache
def _create_binomial_sampler(dtype: np.dtype, allows_compaction: bool) -> Sampler:
    methods = (
        Method(functools.partial(_is_binomial_in_range, False), _attempt_small_binomial, allows_compaction=False),
        Method(functools.partial(_is_binomial_in_range, True), _attempt_large_binomial, allows_compaction),
    )
    return Sampler("binomial", dtype, methods)


def sample_binomial(
    key: jax.Array, n: jax.Array, p: jax.Array, shape: tuple[int, ...], allows_compaction: bool = True
) -> jax.Array:
    """Counts in the dtype of `n`: a float or a signed integer as wide as `p`."""
    return run_sampler(binomial_p, _create_binomial_sampler(n.dtype, allows_compaction), shape, key, n, p)
