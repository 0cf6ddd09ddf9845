"""The samplers that reject nothing: `uniform` and `normal` with JAX's values, and `bernoulli`."""

import functools
import math
import statistics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import Outputs
from jaxops._primitives.random.random_words import RandomSource, convert_bit_field
from jaxops._primitives.random.sampler import Sampler
from jaxops._primitives.random.sampler_primitive import define_sampler_primitive, run_sampler
from jaxops._primitives.random.scalar_math import compute_log, evaluate_polynomial, select_by_precision
from jaxops._primitives.random.scalar_program import compute_where
from jaxops._primitives.random.threefry import join_words

uniform_p, normal_p, bernoulli_p = (
    define_sampler_primitive(name, has_rejections=False) for name in ("uniform", "normal", "bernoulli")
)
bernoulli_p.define_zero_jvp()


def _compute_uniform(bit_count: int, source: RandomSource, min_value: jax.Array, max_value: jax.Array) -> jax.Array:
    """JAX's expression, so that it is contracted as JAX's is."""
    high, low = source.generate_words()
    bits = high ^ low if min_value.dtype.itemsize == 4 else join_words(high, low)
    value = convert_bit_field(bits, 0, bit_count, min_value.dtype) * (max_value - min_value) + min_value
    return lax.select(value < min_value, min_value, value)


def _get_uniform_bit_count(dtype: np.dtype) -> int:
    return jnp.finfo(dtype).nmant + (not jax.config.values["jax_legacy_random_uniform"])


@functools.cache
def _create_uniform_sampler(dtype: np.dtype, bit_count: int) -> Sampler:
    compute_value = functools.partial(_compute_uniform, bit_count)
    return Sampler(f"uniform_{bit_count}", dtype, compute_value=compute_value, is_strict=False)


def sample_uniform(key: jax.Array, min_value: jax.Array, max_value: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    sampler = _create_uniform_sampler(min_value.dtype, _get_uniform_bit_count(min_value.dtype))
    return run_sampler(uniform_p, sampler, shape, key, min_value, max_value)


@uniform_p.define_jvp
def _differentiate_uniform(
    output_names: Any, primals: Any, tangents: Any, *, shape: tuple[int, ...], sampler: Sampler
) -> tuple[Outputs, Outputs]:
    key, *bounds = primals
    fractions = run_sampler(uniform_p, sampler, shape, key, *np.array([0, 1], sampler.dtype))
    bound_tangents = [jnp.zeros_like(x) if t is None else t for x, t in zip(bounds, tangents[1:])]
    _, tangent = jax.jvp(lambda low, high: jnp.maximum(low, fractions * (high - low) + low), bounds, bound_tangents)
    return {"values": run_sampler(uniform_p, sampler, shape, *primals)}, {"values": tangent}


def _compute_quantile_ratio(w: float) -> float:
    """`sqrt(2) * erfinv(x) / x`, where `w = -log(1 - x**2)`."""
    x = math.sqrt(-math.expm1(-w))
    return -statistics.NormalDist().inv_cdf(math.exp(-w) / (1 + x) / 2) / x


def _interpolate_quantile_ratio(argument: jax.Array, power: int, start: float, stop: float, degree: int) -> jax.Array:
    """The Chebyshev interpolant, on [`start`, `stop`], of the quantile ratio at `w = argument**power`."""
    centre, radius = (start + stop) / 2, (stop - start) / 2
    compute_ratios = np.vectorize(lambda t: _compute_quantile_ratio((centre + radius * t) ** power))
    # Interpolating the small deviation from a line leaves less rounding error in the coefficients.
    line = np.polynomial.Chebyshev.interpolate(compute_ratios, 1)
    series = line + np.polynomial.Chebyshev.interpolate(lambda t: compute_ratios(t) - line(t), degree)
    coefficients = np.polynomial.chebyshev.cheb2poly(series.coef) / radius ** np.arange(degree + 1)
    return evaluate_polynomial(coefficients.tolist(), argument - centre)


def _compute_normal(bit_count: int, source: RandomSource, min_value: jax.Array) -> jax.Array:
    """`sqrt(2) * erfinv(x)` of JAX's uniform `x`, with the change of variable of Giles (2011)."""
    x = _compute_uniform(bit_count, source, min_value, jnp.ones_like(min_value))
    w = -compute_log((1 - x) * (1 + x), -x * x)

    def interpolate_tail(start: float, stop: float, degree: int) -> jax.Array:
        return _interpolate_quantile_ratio(lax.sqrt(w), 2, start, stop, degree)

    ratio = _interpolate_quantile_ratio(w, 1, 0, 6.25, select_by_precision(x, 10, 22))
    tail_pieces: Any = select_by_precision(x, [(2.5, 4, 8)], [(2.5, 4, 19), (4, 6.01, 17)])
    for start, stop, degree in tail_pieces:
        ratio = compute_where(w > start**2, functools.partial(interpolate_tail, start, stop, degree), ratio)
    return ratio * x


@functools.cache
def _create_normal_sampler(dtype: np.dtype, bit_count: int) -> Sampler:
    return Sampler(f"normal_{bit_count}", dtype, compute_value=functools.partial(_compute_normal, bit_count))


def sample_normal(key: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    sampler = _create_normal_sampler(dtype, _get_uniform_bit_count(dtype))
    return run_sampler(normal_p, sampler, shape, key, np.nextafter(dtype.type(-1), dtype.type(0)))


def _compute_bernoulli(source: RandomSource, field: jax.Array, p: jax.Array) -> jax.Array:
    """Whether a 64-bit fraction, which starts with `field`, plus 2**-64 is at most `p`.

    Each subtraction is exact where the remaining bits decide the result.
    """
    remainder = p * 2.0**16 - field.astype(np.int32).astype(p.dtype)

    def compare_low_bits() -> jax.Array:
        high, low = (convert_bit_field(word, 0, 24, p.dtype) for word in source.generate_words(1))
        return remainder - high >= (low + 2.0**-24) * 2.0**-24

    return compute_where((remainder > 0) & (remainder < 1), compare_low_bits, remainder > 0)


_BERNOULLI_SAMPLER = Sampler("bernoulli", np.dtype(bool), compute_from_field=_compute_bernoulli, is_strict=False)


def sample_bernoulli(key: jax.Array, p: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return run_sampler(bernoulli_p, _BERNOULLI_SAMPLER, shape, key, p)
