"""The Threefry-2x32 generator (Salmon et al. 2011) with its rounds unrolled, so that XLA fuses it into one loop."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Words = tuple[jax.Array, jax.Array]


def hash_threefry(key0: Any, key1: Any, x0: Any, x1: Any) -> tuple[Any, Any]:
    """Two random words for the counter (x0, x1). It uses operators alone, so that CPU kernels can compile it too."""

    def apply_four_rounds(x0: Any, x1: Any, rotations: tuple[int, ...], addend0: Any, addend1: Any) -> tuple[Any, Any]:
        for rotation in rotations:
            x0 = x0 + x1
            x1 = ((x1 << rotation) | (x1 >> (32 - rotation))) ^ x0
        return x0 + addend0, x1 + addend1

    key2 = key0 ^ key1 ^ 0x1BD11BDA
    x0, x1 = apply_four_rounds(x0 + key0, x1 + key1, (13, 15, 26, 6), key1, key2 + 1)
    x0, x1 = apply_four_rounds(x0, x1, (17, 29, 16, 24), key2, key0 + 2)
    x0, x1 = apply_four_rounds(x0, x1, (13, 15, 26, 6), key0, key1 + 3)
    x0, x1 = apply_four_rounds(x0, x1, (17, 29, 16, 24), key1, key2 + 4)
    return apply_four_rounds(x0, x1, (13, 15, 26, 6), key2, key0 + 5)


def generate_counters(shape: tuple[int, ...], out_sharding: Any = None) -> Words:
    """The high and low words of each element's flat index, which broadcast to `shape`."""
    size = math.prod(shape)
    high = low = jnp.zeros((1,) * len(shape), np.uint32)
    for axis, length in enumerate(shape):
        index = lax.broadcasted_iota(np.uint32, shape, axis, out_sharding=out_sharding)
        radix = jnp.full((1,) * len(shape), length, np.uint32)
        next_low = low * radix + index
        if isinstance(size, int) and size > 1 << 32:
            high = high * radix + multiply_high(low, radix) + (next_low < index).astype(np.uint32)
        low = next_low
    return high, low


def generate_words(key: jax.Array, shape: tuple[int, ...], stream: int = 0, out_sharding: Any = None) -> Words:
    """Two uint32 arrays (..., *shape) for keys (..., 2). Each element's counter is its flat index in `shape`.

    `stream`, from 0 to 3, goes into the counter's top two bits.
    """
    high, low = generate_counters(shape, out_sharding)
    batch_axes, core_axes = range(key.ndim - 1), range(-len(shape), 0)
    key0, key1 = (jnp.expand_dims(key[..., i], core_axes) for i in range(2))
    return hash_threefry(
        key0, key1, jnp.expand_dims(high | np.uint32(stream << 30), batch_axes), jnp.expand_dims(low, batch_axes)
    )


def multiply_high(a: jax.Array, b: jax.Array) -> jax.Array:
    """The upper word of a product, from half words: `lax.mulhi` lowers to arithmetic of twice the width."""
    half_width = 4 * a.dtype.itemsize
    mask = np.array((1 << half_width) - 1, a.dtype)
    a_high, a_low, b_high, b_low = a >> half_width, a & mask, b >> half_width, b & mask
    middle = a_high * b_low + ((a_low * b_low) >> half_width)
    return a_high * b_high + (middle >> half_width) + ((a_low * b_high + (middle & mask)) >> half_width)


def scale_fraction(high: jax.Array, low: jax.Array, span: jax.Array) -> jax.Array:
    """`floor(span * 0.high low)`, for words of any one width. A span of 0 means the full range of a word."""
    high, low, span = jnp.broadcast_arrays(high, low, span)
    low_product = multiply_high(low, span)
    carry = high * span + low_product < low_product
    return jnp.where(span == 0, high, multiply_high(high, span) + carry.astype(span.dtype))


def join_words(high: jax.Array, low: jax.Array) -> jax.Array:
    """Two uint32 arrays as one of uint64."""
    return (high.astype(np.uint64) << 32) | low.astype(np.uint64)
