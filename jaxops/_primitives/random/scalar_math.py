"""Elementary functions for scalar programs, in float32 and float64.

They use only operations that IEEE 754 rounds exactly, so a kernel and XLA give equal bits. Each polynomial is a Taylor
series, truncated at the precision of its dtype. Denormals are not supported, because XLA flushes them on CPU.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# The Bernoulli numbers B_2, B_4, ...
EVEN_BERNOULLI_NUMBERS = tuple(map(Fraction, ("1/6", "-1/30", "1/42", "-1/30", "5/66", "-691/2730", "7/6")))
# The first part has 9 significant bits, so its product with an exponent is exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.693359375, -2.1219444005469057e-4


def select_by_precision[T](x: Any, for_float32: T, for_float64: T) -> T:
    return for_float32 if x.dtype.itemsize == 4 else for_float64


def evaluate_polynomial(coefficients: Sequence[Any], x: jax.Array) -> Any:
    """`coefficients` start with the constant term."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def view_as_integer(x: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")


def truncate_mantissa(x: jax.Array) -> jax.Array:
    """The leading half of the significant bits. The product of two such values is exact."""
    return lax.bitcast_convert_type(view_as_integer(x) & -(1 << select_by_precision(x, 12, 27)), x.dtype)


def _compute_atanh_excess(s: jax.Array) -> jax.Array:
    """`2 * (atanh(s) - s)` for |s| <= 0.2."""
    square = s * s
    coefficients = [2 / (2 * n + 3) for n in range(select_by_precision(s, 4, 11))]
    return s * square * evaluate_polynomial(coefficients, square)


def _reduce_ratio(x: jax.Array, y: Any, difference: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`e` and `s` with `x / y = 2**e * (1 + s) / (1 - s)` and |s| <= 0.2. `difference` is an accurate `x - y`."""
    mantissa_width = jnp.finfo(x.dtype).nmant
    x_bits = view_as_integer(x)
    exponent = (x_bits - view_as_integer(jnp.asarray(y, x.dtype)) + (1 << mantissa_width - 1)) >> mantissa_width
    scaled = lax.bitcast_convert_type(x_bits - (exponent << mantissa_width), x.dtype)
    return exponent.astype(np.int32).astype(x.dtype), lax.select(exponent == 0, difference, scaled - y) / (scaled + y)


@jax.custom_jvp
def compute_log(x: jax.Array, x_minus_one: jax.Array) -> jax.Array:
    """`log(x)` for a positive, finite `x`. Near 1, it is as accurate as `x_minus_one`."""
    exponent, s = _reduce_ratio(x, 1.0, x_minus_one)
    return exponent * math.log(2) + (s + s + _compute_atanh_excess(s))


compute_log.defjvps(lambda tangent, result, x, x_minus_one: tangent / x, None)


def compute_deviance(x: jax.Array, mean: jax.Array, difference: jax.Array) -> jax.Array:
    """`x * log(x / mean) - difference` without cancellation (Loader 2000). `difference` is an accurate `x - mean`."""
    exponent, s = _reduce_ratio(x, mean, difference)
    linear_terms = lax.select(exponent == 0, difference * s, x * (exponent * math.log(2) + (s + s)) - difference)
    return linear_terms + x * _compute_atanh_excess(s)


@jax.custom_jvp
def compute_exp(x: jax.Array) -> jax.Array:
    """`exp(x)`, which is 0 where it would be denormal."""
    limits = jnp.finfo(x.dtype)
    exponent = lax.min(lax.floor(x * (1 / math.log(2)) + 0.5), x.dtype.type(limits.maxexp - 1))
    remainder = x - exponent * _LOG_2_HIGH - exponent * _LOG_2_LOW
    # After this addition, the lowest bits of the mantissa are the biased exponent.
    biased_exponent = view_as_integer(exponent + float(2**limits.nmant + limits.maxexp - 1))
    power_of_two = lax.bitcast_convert_type(biased_exponent << limits.nmant, x.dtype)
    coefficients = [1 / math.factorial(n) for n in range(select_by_precision(x, 8, 14))]
    result = evaluate_polynomial(coefficients, remainder) * power_of_two
    return jnp.where(x < math.log(limits.tiny), 0, result)


compute_exp.defjvps(lambda tangent, result, x: tangent * result)


def compute_sine_and_cosine(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For |x| <= pi / 4."""
    square, term_count = x * x, select_by_precision(x, 5, 9)
    sine, cosine = ([(-1) ** n / math.factorial(2 * n + parity) for n in range(term_count)] for parity in (1, 0))
    return x * evaluate_polynomial(sine, square), evaluate_polynomial(cosine, square)


def compute_stirling_error(n: jax.Array) -> jax.Array:
    """`log(n!)` minus Stirling's approximation of it, for a positive integer in a float."""
    term_count, min_series_argument = select_by_precision(n, (3, 4), (7, 9))
    coefficients = [float(b / ((2 * i + 2) * (2 * i + 1))) for i, b in enumerate(EVEN_BERNOULLI_NUMBERS[:term_count])]
    reciprocal = 1 / n
    error = reciprocal * evaluate_polynomial(coefficients, reciprocal * reciprocal)
    for k in range(1, min_series_argument):
        error = jnp.where(n == k, math.log(math.factorial(k) / k**k / math.sqrt(2 * math.pi * k)) + k, error)
    return error
