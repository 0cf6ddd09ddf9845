"""JAX's Threefry generator, whose rounds are a loop on CPU that XLA can neither fuse nor keep in registers.

Unrolled, they run and compile faster at every size.
"""

import math
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import primitives

from jaxops._install.override import Override
from jaxops._primitives.random.random_bits import random_bits_p
from jaxops._primitives.random.threefry import hash_threefry, join_words


def _hash_counters(*operands: jax.Array) -> list[jax.Array]:
    with jax.enable_x64(True):  # one output, since a fusion for each word would hash twice
        words = lax.optimization_barrier(join_words(*hash_threefry(*operands)))
        return [(words >> 32).astype(np.uint32), words.astype(np.uint32)]


def _generate_bits(keys: jax.Array, *, bit_width: int, shape: tuple[int, ...], **_: Any) -> list[jax.Array]:
    words, output_shape = jax.random.key_data(keys), (*keys.shape, *shape)
    if keys.size == 1:  # a counter is a flat index, and only a vector can be padded for XLA's threads
        words, shape = words.ravel(), (math.prod(shape),)
    return [random_bits_p(words, output_names=["bits"], bit_width=bit_width, shape=shape)[0].reshape(output_shape)]


def _get_bits_unsupported_reason(keys: Any, *, num_streams: int, **params: Any) -> str | None:
    """Other uses of Threefry reach `threefry2x32` through JAX's rule."""
    if str(keys.dtype) != "key<fry>" or not jax.config.values["jax_threefry_partitionable"]:
        return "the generator is not JAX's partitionable Threefry"
    return None if num_streams == 1 and params.get("order") is None else "`num_streams` or `order` is set"


OVERRIDES = (
    Override(primitives.threefry2x32_p, _hash_counters),
    Override(primitives.random_bits_p, _generate_bits, _get_bits_unsupported_reason),
)
