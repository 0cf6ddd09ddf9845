"""The random bits of one element in a scalar program, and the basic variates that are computed from them."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._primitives.random.scalar_math import compute_log, compute_sine_and_cosine
from jaxops._primitives.random.threefry import hash_threefry, join_words

# The high word of a counter holds the attempt, then 3 bits of the slot, then the high bits of the flat index.
_SLOT_SHIFT = 20
ATTEMPT_SHIFT = _SLOT_SHIFT + 3
FIELDS_PER_HASH = 4


class RandomSource(NamedTuple):
    """The key, and the counter of one attempt at one element, as uint32 words."""

    key0: jax.Array
    key1: jax.Array
    counter_high: jax.Array
    counter_low: jax.Array

    def generate_words(self, slot: int = 0) -> tuple[jax.Array, jax.Array]:
        """Two uint32 words. Each `slot` below 8 gives independent ones."""
        return hash_threefry(self.key0, self.key1, self.counter_high + (slot << _SLOT_SHIFT), self.counter_low)

    def generate_field(self) -> jax.Array:
        """A uint16 from the words of slot 0 that `FIELDS_PER_HASH` consecutive elements share, lowest bits first."""
        counter_low = (self.counter_high << 30) | (self.counter_low >> 2)
        high, low = RandomSource(self.key0, self.key1, self.counter_high >> 2, counter_low).generate_words()
        word = lax.select((self.counter_low & 2) == 0, low, high)
        return (word >> ((self.counter_low & 1) << 4)).astype(np.uint16)

    def generate_pair(self, index: int, dtype: Any) -> tuple[jax.Array, jax.Array]:
        """Two unsigned integers as wide as `dtype`. Each `index` below 4 gives independent ones."""
        if np.dtype(dtype).itemsize == 4:
            return self.generate_words(index)
        return join_words(*self.generate_words(2 * index)), join_words(*self.generate_words(2 * index + 1))


def convert_bit_field(bits: jax.Array, start: int, stop: int, dtype: Any) -> jax.Array:
    """The binary digits from `start` to `stop` of the fraction `0.bits`, with the others set to 0."""
    width = 8 * bits.dtype.itemsize
    field = (bits << start) >> (width - stop + start) if start else bits >> (width - stop)
    signed_dtype = np.int32 if stop - start < 32 else np.int64  # processors convert signed integers faster
    return field.astype(signed_dtype).astype(dtype) * 2.0**-stop


def convert_to_uniform(bits: jax.Array) -> jax.Array:
    """A float as wide as `bits`, in (0, 1]. Small values keep all of the random bits."""
    width = 8 * bits.dtype.itemsize
    return (bits.astype(f"float{width}") + 0.5) * 2.0**-width


def convert_to_log_uniform(bits: jax.Array) -> jax.Array:
    """The logarithm of a uniform variate, which is negative and keeps all of the random bits at both ends."""
    return compute_log(convert_to_uniform(bits), -convert_to_uniform(~bits))


def convert_to_normals(radius_bits: jax.Array, angle_bits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two independent standard normal variates (Box and Muller 1958). The lowest 3 bits select the octant."""
    radius = lax.sqrt(-2 * convert_to_log_uniform(radius_bits))
    width = 8 * angle_bits.dtype.itemsize
    fraction = convert_bit_field(angle_bits, 0, width - 3, radius.dtype) + 2.0 ** (2 - width)
    sine, cosine = compute_sine_and_cosine(fraction * (math.pi / 4))
    is_swapped = (angle_bits & 4) == 0
    first, second = radius * lax.select(is_swapped, sine, cosine), radius * lax.select(is_swapped, cosine, sine)
    return jnp.where((angle_bits & 2) == 0, first, -first), jnp.where((angle_bits & 1) == 0, second, -second)
