"""The bits that JAX's partitionable Threefry generator gives for a key."""

import functools
from typing import Any

import jax
import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.cpu_vectorization import generate_padded
from jaxops._primitives.random import padding
from jaxops._primitives.random.threefry import generate_words, join_words


def compute_bits(key: jax.Array, bit_width: int, shape: tuple[int, ...], out_sharding: Any = None) -> jax.Array:
    """Unsigned integers (..., *shape) for keys (..., 2), in plain JAX."""
    high, low = generate_words(key, shape, out_sharding=out_sharding)
    return join_words(high, low) if bit_width == 64 else (high ^ low).astype(f"uint{bit_width}")


def _compute_padded(context: LoweringContext, key: jax.Array, *, bit_width: int, shape: tuple[int, ...]) -> Outputs:
    return {"bits": generate_padded(functools.partial(compute_bits, key, bit_width), shape, key[0])}


def _compute_reference(context: LoweringContext, key: jax.Array, *, bit_width: int, shape: tuple[int, ...]) -> Outputs:
    return {"bits": compute_bits(key, bit_width, shape)}


def _get_output_types(key: Any, *, bit_width: int, shape: tuple[int, ...]) -> OutputTypes:
    return {"bits": (shape, np.dtype(f"uint{bit_width}"))}


random_bits_p = Primitive(
    "random_bits",
    1,
    _get_output_types,
    [
        define_jax_implementation(
            "padded",
            _compute_padded,
            platforms=("cpu",),
            get_unsupported_reason=padding.get_unsupported_reason,
            get_unprofitable_reason=lambda context, key, *, shape, **_: padding.get_unprofitable_reason(shape),
        ),
        define_reference(_compute_reference),
    ],
)
