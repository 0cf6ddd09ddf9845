"""Exact arithmetic on the exponents of floats, for products whose partial results would overflow or underflow."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def split_exponent(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mantissa and the int32 exponent of `x`. Zero, infinity and NaN are their own mantissas."""
    info = jnp.finfo(x.dtype)
    magnitude = jnp.maximum(jnp.abs(x.real), jnp.abs(x.imag)) if jnp.iscomplexobj(x) else jnp.abs(x)
    biased = (lax.bitcast_convert_type(magnitude, f"int{info.bits}") >> info.nmant).astype(jnp.int32)
    exponent = jnp.clip(biased - (info.maxexp - 1), info.minexp, -info.minexp)
    return x * make_power_of_two(-exponent, x.dtype), exponent


def make_power_of_two(exponent: jax.Array, dtype: Any) -> jax.Array:
    """`2**exponent` in the real dtype of `dtype`, clamped to its normal range."""
    info = jnp.finfo(dtype)
    biased = jnp.clip(exponent, info.minexp, info.maxexp - 1) + (info.maxexp - 1)
    return lax.bitcast_convert_type(biased.astype(f"int{info.bits}") << info.nmant, info.dtype)


def scale_by_power_of_two(x: jax.Array, exponent: jax.Array) -> jax.Array:
    """`x * 2**exponent`, also where `2**exponent` alone is out of range."""
    half = exponent >> 1
    return x * make_power_of_two(half, x.dtype) * make_power_of_two(exponent - half, x.dtype)
