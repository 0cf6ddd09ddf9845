"""The float64 operations that quantile ranks need, in 32-bit integers: x64 may be off, and a TPU has no float64.

Results equal IEEE 754 float64 bit for bit. XLA defines a shift by 32 bits or more as 0, which this module relies on.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.key_encoding import get_namespace, view_as_bits

FLOAT64_PADDING_BITS = 10
"""The low bits of `Float64.low` that lie below the last mantissa bit of a float64."""
FLOAT32_PADDING_BITS = 7
"""The low bits of `Float64.high` that lie below the last mantissa bit of a float32."""


class Float64(NamedTuple):
    """The non-negative number `(high * 2**32 + low) * 2**(exponent - 63)`. `high` is 0 or lies in [2**30, 2**31]."""

    high: Any
    low: Any
    exponent: Any


def shift_right(word: Any, bit_count: Any) -> jax.Array:
    """Shift a uint32 right by the int32 `bit_count`, or left where that is negative."""
    bit_count = jnp.asarray(bit_count, np.int32)
    return (word >> bit_count.astype(np.uint32)) | (word << (-bit_count).astype(np.uint32))


def split_words(x: Any) -> tuple[Any, Any]:
    """The high and low 32 bits of an unsigned integer."""
    high = x >> 32 if x.dtype.itemsize == 8 else get_namespace(x).zeros_like(x)
    return high.astype(np.uint32), x.astype(np.uint32)


def decompose_float(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The unsigned mantissa and int32 exponent for which `abs(x)` is `mantissa * 2**exponent`, denormals included."""
    info, bits = jnp.finfo(x.dtype), view_as_bits(x) << 1 >> 1
    exponent_field = jnp.maximum(bits >> info.nmant, 1)
    return bits - ((exponent_field - 1) << info.nmant), exponent_field.astype(np.int32) + (info.minexp - 1 - info.nmant)


def convert_float64(x: Any) -> Float64:
    """`x` is a NumPy array or, with x64 on, a JAX array."""
    mantissa, exponent = get_namespace(x).frexp(x)
    return Float64(*split_words((mantissa * 2.0**63).astype(np.uint64)), exponent)


def convert_float32(x: jax.Array) -> Float64:
    mantissa, exponent = decompose_float(x)
    shift = lax.clz(mantissa) - 1
    return Float64(mantissa << shift, jnp.zeros_like(mantissa), exponent + 31 - shift.astype(np.int32))


def _round_word(word: jax.Array, bit_count: int) -> jax.Array:
    """Round to a multiple of `2**bit_count`, with ties to even."""
    return (word + ((1 << (bit_count - 1)) - 1) + ((word >> bit_count) & 1)) >> bit_count << bit_count


def _round_to_float64(high: jax.Array, low: jax.Array, extension: jax.Array, exponent: jax.Array) -> Float64:
    """Normalise and round a mantissa that has a third word, `extension`, below `low`."""
    shift = lax.clz(high) - 1
    high = (high << shift) | (low >> (32 - shift))
    low = (low << shift) | (extension >> (32 - shift)) | (extension << shift != 0)
    rounded = _round_word(low, FLOAT64_PADDING_BITS)
    return Float64(high + ((rounded == 0) & (low >> 31 == 1)), rounded, exponent - shift.astype(np.int32))


def round_to_float32(x: Float64, condition: Any) -> Float64:
    """Round the mantissa to 24 bits where `condition` holds."""
    rounded = _round_word(x.high | (x.low != 0), FLOAT32_PADDING_BITS)
    return Float64(jnp.where(condition, rounded, x.high), jnp.where(condition, 0, x.low), x.exponent)


def divide_float32(x: jax.Array, divisor: int) -> Float64:
    """The float64 quotient of a float32 and a `divisor` below 128."""
    dividend, digits = convert_float32(x), []
    remainder = dividend.high
    for _ in range(3):
        digits.append(remainder // divisor)
        remainder = (remainder - digits[-1] * divisor) << 16
    return _round_to_float64(digits[0], (digits[1] << 16) | digits[2], remainder, dividend.exponent)


def multiply_words(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The high and low word of the product of two uint32."""
    a_high, a_low, b_high, b_low = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    middle = a_high * b_low + (a_low * b_low >> 16)
    return a_high * b_high + (middle >> 16) + ((a_low * b_high + (middle & 0xFFFF)) >> 16), a * b


def multiply_by_integer(x: Float64, factor: jax.Array) -> Float64:
    """The float64 product with a non-negative int32."""
    shift = lax.clz(factor)
    normalized = (factor << shift).astype(np.uint32)
    high, middle = multiply_words(x.high, normalized)
    carry, extension = multiply_words(x.low, normalized)
    low = middle + carry
    return _round_to_float64(high + (low < carry), low, extension, x.exponent + 32 - shift)


def split_fraction(x: Float64) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The int32 floor of `x`, its fraction in float32, and whether the unrounded fraction exceeds 0 and 1/2."""
    floor = x.high >> (31 - x.exponent).astype(np.uint32)
    integer_bit_count = jnp.maximum(x.exponent + 1, 0).astype(np.uint32)
    high, low = (x.high << integer_bit_count) | (x.low >> (32 - integer_bit_count)), x.low << integer_bit_count
    shift = lax.clz(high)
    mantissa = (high << shift) | (low >> (32 - shift)) | (low << shift != 0)
    exponent_field = jnp.maximum(127 + jnp.minimum(x.exponent + 1, 0) - shift.astype(np.int32), 0)
    fraction = mantissa.astype(np.float32) * 2.0**-32 * (exponent_field << 23).view(np.float32)
    return floor.astype(np.int32), fraction, mantissa != 0, (high | (low != 0)) > np.uint32(1 << 31)
