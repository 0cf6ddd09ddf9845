"""Determinants from pivots. Mantissa and exponent are separate, so no partial product overflows or underflows.

`diagonal` holds U's diagonal along its *first* axis, each element negated if its row was swapped.
"""

import functools
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._core.implementation import Outputs
from jaxops._primitives.exponents import make_power_of_two, scale_by_power_of_two, split_exponent
from jaxops._primitives.linalg.strategies import MIN_UNROLLED_BATCH_SIZE

DETERMINANT_OUTPUTS = frozenset({"det", "sign", "logabsdet"})

# Mantissas are below 6 in magnitude, so float32 holds a product of this many.
_MAX_GROUP_SIZE = 32


def compute_determinant(diagonal: jax.Array) -> Outputs:
    """The `DETERMINANT_OUTPUTS`."""
    mantissa, exponent = _multiply_factors(diagonal)
    mantissa = jnp.where(mantissa == 0, 0, mantissa)  # never -0.0
    # Part of the exponent goes inside the logarithm. Otherwise the two terms would cancel near a determinant of 1.
    inner_exponent = jnp.clip(exponent, -64, 64)
    magnitude = jnp.abs(mantissa) * make_power_of_two(inner_exponent, mantissa.dtype)
    return {
        "det": scale_by_power_of_two(mantissa, exponent),
        "sign": jnp.sign(mantissa),
        "logabsdet": jnp.log(magnitude) + (exponent - inner_exponent).astype(magnitude.dtype) * math.log(2),
    }


def multiply_nonzero_pivots(diagonal: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mantissa and exponent of the product of the pivots that are not zero."""
    return _multiply_factors(jnp.where(diagonal == 0, 1, diagonal))


def multiply_in_groups(factors: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mantissa and exponent of the product along the first axis, without unrolling it."""
    count, *batch_shape = factors.shape
    if not isinstance(count, int):
        return _multiply_factors(factors)
    group_size = min(count, _MAX_GROUP_SIZE)
    padded = jnp.concatenate([factors, jnp.ones((-count % group_size, *batch_shape), factors.dtype)])
    mantissas, exponents = split_exponent(padded.reshape(len(padded) // group_size, group_size, *batch_shape))
    mantissa, exponent = _multiply_factors(mantissas.prod(1))
    return mantissa, exponent + exponents.sum((0, 1), dtype=jnp.int32)


def _multiply_factors(factors: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mantissa and exponent of the product along the first axis."""
    count, *batch_shape = factors.shape
    if not isinstance(count, int):
        return lax.scan(_accumulate_factor, split_exponent(jnp.ones(batch_shape, factors.dtype)), factors)[0]
    if count == 0:
        return split_exponent(jnp.ones(batch_shape, factors.dtype))
    batch_size = math.prod(batch_shape)
    if count > (1 if isinstance(batch_size, int) and batch_size < MIN_UNROLLED_BATCH_SIZE else _MAX_GROUP_SIZE):
        return multiply_in_groups(factors)
    # Indexing each factor lets XLA eliminate a `stack` that produced them, which it would not vectorise.
    mantissas, exponents = zip(*map(split_exponent, factors))
    mantissa, exponent = split_exponent(functools.reduce(operator.mul, mantissas))
    return mantissa, sum(exponents, exponent)


def _accumulate_factor(product: tuple[jax.Array, jax.Array], factor: jax.Array) -> tuple[Any, None]:
    mantissa, exponent = _multiply_factors(jnp.stack([product[0], factor]))
    return (mantissa, exponent + product[1]), None
