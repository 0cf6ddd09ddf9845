"""The reparameterised derivative of a gamma variate: `y = d log(x) / da` at a constant value of the CDF.

Three expansions with fixed numbers of terms cover all shapes `a` and variates `x`, so no loop depends on the data.
"""

import functools
import math
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import Outputs
from jaxops._primitives.random.random_words import RandomSource
from jaxops._primitives.random.sampler import Sampler
from jaxops._primitives.random.sampler_primitive import define_sampler_primitive, run_sampler
from jaxops._primitives.random.scalar_math import (
    EVEN_BERNOULLI_NUMBERS,
    compute_exp,
    compute_log,
    evaluate_polynomial,
    select_by_precision,
)
from jaxops._primitives.random.scalar_program import compute_where

gamma_derivative_p = define_sampler_primitive("gamma_derivative", has_rejections=False)

# `log(a) - digamma(a)` has these coefficients of 1 / a, 1 / a**2, ...
_DIGAMMA_SERIES = [Fraction(1, 2)]
for _index, _number in enumerate(EVEN_BERNOULLI_NUMBERS):
    _DIGAMMA_SERIES += [_number / (2 * _index + 2), Fraction(0)]


def _compute_next_digamma(a: jax.Array) -> jax.Array:
    """`digamma(a + 1)`, by the recurrence and the asymptotic series."""
    shift, term_count = select_by_precision(a, (5, 6), (10, 14))
    shifted = a + shift
    series = evaluate_polynomial([0.0, *map(float, _DIGAMMA_SERIES[:term_count])], 1 / shifted)
    return compute_log(shifted, shifted - 1) - series - sum(1 / (a + n) for n in range(shift - 1, 0, -1))


def _sum_power_series(a: jax.Array, x: jax.Array, log_excess: jax.Array, unroll: bool) -> jax.Array:
    """The sum of `x**n / (a ... (a + n)) * (digamma(a + n + 1) - log(x))` over all `n`."""

    def add_term(_: Any, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        n, term, weight, total = state
        reciprocal = 1 / (a + n)
        term, weight = term * x * reciprocal, weight + reciprocal
        return n + 1, term, weight, total + term * weight

    state = jnp.ones_like(a), jnp.ones_like(a), -log_excess, -log_excess
    return lax.fori_loop(0, select_by_precision(a, 26, 60), add_term, state, unroll=unroll)[-1] / a


def _evaluate_continued_fraction(a: jax.Array, x: jax.Array, log_excess: jax.Array, unroll: bool) -> jax.Array:
    """`C * (log(x) - digamma(a)) + dC/da`, where `C` is Legendre's fraction for `Gamma(a, x) * exp(x) / x**a`."""
    depth, difference = select_by_precision(a, 16, 64), x - a

    def add_level(_: Any, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        n, fraction, derivative = state
        next_fraction = 1 / (difference + (2 * n - 1) - n * (n - a) * fraction)
        return n - 1, next_fraction, (1 - n * (fraction - (n - a) * derivative)) * next_fraction * next_fraction

    zero = jnp.zeros_like(a)
    _, fraction, derivative = lax.fori_loop(0, depth, add_level, (jnp.full_like(a, depth), zero, zero), unroll=unroll)
    return fraction * (log_excess + 1 / a) + derivative


@functools.cache
def _list_asymptotic_polynomials(min_shape: int, order_count: int, tolerance: float) -> list[list[float]]:
    """The Taylor coefficients of `y_n(u)` in `y = sum(y_n(u) / a**(n + 1))`, where `u = log(x / a)`.

    `y` satisfies `dy/du = a * expm1(u) * y - u - log(a) + digamma(a)`. So `y_0 = u / expm1(u)`, and `y_(n + 1)` is
    `(dy_n/du - dy_n/du(0)) / expm1(u)`. Terms that stay below `tolerance` for |u| <= 1 are omitted.
    """
    polynomials, numerator = [], [Fraction(1)] + [Fraction(0)] * (2 * order_count + 24)
    for order in range(order_count):
        quotient: list[Fraction] = []  # `numerator / (expm1(u) / u)`
        for n, coefficient in enumerate(numerator):
            quotient.append(coefficient - sum(x / math.factorial(n - k + 1) for k, x in enumerate(quotient)))
        length = 1 + max((n for n, x in enumerate(quotient) if abs(x) > tolerance * min_shape**order), default=0)
        polynomials.append(list(map(float, quotient[:length])))
        numerator = [n * x for n, x in enumerate(quotient)][2:]
    return polynomials


def _compute_log_derivative(unroll: bool, a: jax.Array, scaled_log: jax.Array) -> jax.Array:
    min_shape, order_count, tolerance = select_by_precision(a, (8, 6, 2e-8), (20, 11, 5e-17))
    is_asymptotic = (a >= min_shape) & (lax.abs(scaled_log) <= 1)

    def sum_asymptotic_series() -> jax.Array:
        polynomials = _list_asymptotic_polynomials(min_shape, order_count, tolerance)
        return evaluate_polynomial([evaluate_polynomial(p, scaled_log) for p in polynomials], 1 / a) / a

    def sum_convergent_expansion() -> jax.Array:
        scale = jnp.where(a < 1, 1, a)
        x = scale * compute_exp(scaled_log)
        # This is `log(x) - digamma(a + 1)`.
        log_excess = scaled_log + compute_log(scale, scale - 1) - _compute_next_digamma(a)
        is_large = x > a + 1.5
        result = compute_where(~is_large, lambda: _sum_power_series(a, x, log_excess, unroll), a)
        return compute_where(is_large, lambda: _evaluate_continued_fraction(a, x, log_excess, unroll), result)

    result = compute_where(~is_asymptotic, sum_convergent_expansion, a)
    result = compute_where(is_asymptotic, sum_asymptotic_series, result)
    return jnp.where((scaled_log == -np.inf) | ((a == 0) & (scaled_log == 0)), np.inf, result)


def _differentiate_program(
    indices: tuple[int, ...], unroll: bool, source: RandomSource, *params: jax.Array
) -> jax.Array:
    """The derivative of `y` by each of the parameters at `indices` in turn."""
    if not indices:
        return _compute_log_derivative(unroll, *params)

    def compute_value(x: jax.Array) -> jax.Array:
        return _differentiate_program(indices[1:], unroll, source, *params[: indices[0]], x, *params[indices[0] + 1 :])

    return jax.jvp(compute_value, (params[indices[0]],), (jnp.ones_like(params[0]),))[1]


@functools.cache
def _create_sampler(indices: tuple[int, ...], dtype: np.dtype) -> Sampler:
    name = "_".join(["gamma_derivative", *map(str, indices)])
    unroll = not indices and dtype == np.float32  # XLA takes many seconds to compile the longer programs unrolled
    compute_value = functools.partial(_differentiate_program, indices, unroll)
    return Sampler(name, dtype, compute_value=compute_value, is_strict=False)


def compute_log_derivative(key: jax.Array, a: jax.Array, scaled_log: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """`y` for variates with `scaled_log = log(x / max(a, 1))`. `key` only has the batch axes, and is not read."""
    return run_sampler(gamma_derivative_p, _create_sampler((), a.dtype), shape, key, a, scaled_log)


@gamma_derivative_p.define_jvp
def _differentiate_derivative(
    output_names: Any, primals: Any, tangents: Any, *, shape: tuple[int, ...], sampler: Sampler
) -> tuple[Outputs, Outputs]:
    indices, _ = sampler.compute_value.args  # type: ignore[union-attr]
    values = run_sampler(gamma_derivative_p, sampler, shape, *primals)
    terms = [
        run_sampler(gamma_derivative_p, _create_sampler((index, *indices), sampler.dtype), shape, *primals) * tangent
        for index, tangent in enumerate(tangents[1:])
        if tangent is not None
    ]
    return {"values": values}, {"values": functools.reduce(jnp.add, terms)} if terms else {}
