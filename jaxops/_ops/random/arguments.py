"""The arguments that all random ops share: the key and the shape."""

from typing import Any

import jax
import numpy as np

from jaxops._core.arguments import as_static_size


def _is_typed(key: Any) -> bool:
    return jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)


def check_key(op: str, key: Any) -> None:
    """Raise unless `key` is one key, typed or raw."""
    if not isinstance(key, (jax.Array, np.ndarray)) or not (_is_typed(key) or (key.dtype == np.uint32 and key.ndim)):
        raise TypeError(f"{op}: `key` must be a key, got {key!r:.80}. Create one with jax.random.key(seed).")
    if key.ndim != (0 if _is_typed(key) else 1):
        raise ValueError(
            f"{op}: `key` must be one key, got an array of shape {key.shape}. Use jax.vmap for a batch of keys."
        )


def to_key_words(key: jax.Array) -> jax.Array:
    """Two uint32 words for Threefry: the data of `key` if that is two words, and otherwise two generated from it."""
    words = jax.random.key_data(key) if _is_typed(key) else key
    return words if words.shape == (2,) else jax.random.bits(key, (2,), np.uint32)


def canonicalize_shape(op: str, shape: Any) -> tuple[Any, ...]:
    """A length, or a sequence of them, as a tuple."""
    lengths = shape if isinstance(shape, (tuple, list)) or np.ndim(shape) > 0 else (shape,)
    return tuple(n if jax.export.is_symbolic_dim(n) else as_static_size(op, "shape", n) for n in lengths)


def can_broadcast(shape: tuple[int, ...], target_shape: tuple[int, ...]) -> bool:
    return len(shape) <= len(target_shape) and all(n in (1, m) for n, m in zip(shape[::-1], target_shape[::-1]))
