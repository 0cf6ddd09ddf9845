"""XLA's CPU backend does not vectorise a long fused loop whose length its thread count does not divide.

These workarounds are for implementations with `platforms=("cpu",)` that apply `get_unsupported_reason`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxops._core.cpu_count import THREAD_COUNT
from jaxops._core.implementation import LoweringContext

_MIN_PARALLEL_LENGTH = 256
_MIN_SPLIT_LENGTH = 1 << 15


def get_unsupported_reason(context: LoweringContext) -> str | None:
    if context.is_exported:
        return "an exported program must not depend on this host's thread count"
    return "padding would redistribute the shards" if context.is_partitioned else None


def get_alignment(length: int) -> int:
    return THREAD_COUNT * (192 if length > THREAD_COUNT << 12 else 1)  # XLA may also use fewer threads than it has


def get_padding_length(x: Any) -> int:
    """The padding that lets the threads divide a vector, or a shape, evenly. It is 0 for any other rank."""
    shape = getattr(x, "shape", x)
    is_long_vector = len(shape) == 1 and isinstance(shape[0], int) and shape[0] >= _MIN_PARALLEL_LENGTH
    return -shape[0] % get_alignment(shape[0]) if is_long_vector and shape[0] % THREAD_COUNT else 0


def pad_to_multiple(x: jax.Array, fill_value: Any) -> jax.Array:
    """`x`, padded for a reduction or a loop. XLA fuses the padding into any other consumer, which undoes it."""
    padding_length = get_padding_length(x)
    return jnp.pad(x, (0, padding_length), constant_values=fill_value) if padding_length else x


def _prevent_fusion(compute: Callable[[], jax.Array], word: jax.Array) -> jax.Array:
    """`compute()` behind an opaque predicate, which is always true, so that XLA cannot fuse it into its consumer."""
    return jax.lax.cond((word * word) % 4 < 2, compute, lambda: jnp.zeros_like(compute()))


def map_in_aligned_chunks(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """An elementwise function of a vector, with the unaligned tail in a separate loop."""
    if not get_padding_length(x) or len(x) < _MIN_SPLIT_LENGTH:
        return function(x)
    aligned_length, word = len(x) - len(x) % get_alignment(len(x)), x[0].astype("uint32")

    def concatenate_chunks() -> jax.Array:
        head = _prevent_fusion(lambda: function(x[:aligned_length]), word)
        return jnp.concatenate([head, function(x[aligned_length:])])

    return _prevent_fusion(concatenate_chunks, word)  # a loop fused with the concatenation is not vectorised either


def generate_padded(
    generate: Callable[[tuple[int, ...]], jax.Array], shape: tuple[int, ...], word: jax.Array
) -> jax.Array:
    """`generate(shape)`, where a longer vector has the same prefix. `word` is any traced uint32."""
    if not (padding_length := get_padding_length(shape)):
        return generate(shape)
    return _prevent_fusion(lambda: generate((shape[0] + padding_length,)), word)[: shape[0]]
