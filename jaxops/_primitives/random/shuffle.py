"""The first entries of a random permutation of range(n), each computed from its index alone.

The n indices form a grid whose last row may be incomplete. A round rotates each row by a hash of its row index, and
then each column likewise. This is a Feistel network on exactly n values, so it needs no rejection sampling.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.cpu_vectorization import generate_padded
from jaxops._primitives.random import padding
from jaxops._primitives.random.threefry import generate_words

# These constants define the stream, and must not be tuned. A round leaves about 1 / n of the dependence between two
# entries, so short permutations take more rounds, and the shortest are ranks of independent random numbers.
_MAX_RANKED_LENGTH = 64
_MAX_SHORT_LENGTH = 4096
_SHORT_ROUND_COUNT = 12
_LONG_ROUND_COUNT = 6
# The golden ratio, and a multiplier from MurmurHash3's finaliser.
MULTIPLIERS = np.uint32(0x9E3779B1), np.uint32(0x85EBCA6B)

_RANK_UNROLL_FACTOR = 8


class Grid(NamedTuple):
    """`full_row_count` rows of `1 << column_bits` indices, and then one row of `last_row_length`."""

    column_bits: int
    full_row_count: int
    last_row_length: int


def shuffle_range(key: jax.Array, n: int, count: int, dtype: Any) -> jax.Array:
    """The first `count` entries (..., count) of a permutation of range(n), for each of the keys (..., 2)."""
    return shuffle_p(key, output_names=["indices"], n=n, count=count, dtype=np.dtype(dtype))[0]


def make_grid(n: int) -> Grid:
    column_bits = ((n - 1).bit_length() + 1) // 2
    return Grid(column_bits, *divmod(n, 1 << column_bits))


def generate_round_keys(key: jax.Array, n: int) -> tuple[jax.Array, jax.Array]:
    """The keys (..., rounds) for the rows and for the columns."""
    return generate_words(key, (_SHORT_ROUND_COUNT if n <= _MAX_SHORT_LENGTH else _LONG_ROUND_COUNT,))


def rotate_index(
    index: Any, hash_input: Any, length: Any, key: Any, multiplier0: Any, multiplier1: Any, select: Callable[..., Any]
) -> Any:
    """`index` plus a hash of `hash_input`, modulo `length`. The CPU kernel compiles this function too."""
    hashed = hash_input * multiplier0 + key
    hashed = (hashed ^ (hashed >> 15)) * multiplier1
    shifted = index + (((hashed >> 16) * length) >> 16)
    return select(shifted - length < shifted, shifted - length, shifted)  # the difference wraps if shifted < length


def get_ranked_reason(n: int) -> str | None:
    """Why an implementation of the Feistel network does not apply."""
    return f"a permutation of at most {_MAX_RANKED_LENGTH} entries is ranked" if n <= _MAX_RANKED_LENGTH else None


def _rank_random_words(key: jax.Array, n: int, count: int) -> jax.Array:
    # Threefry is a bijection, so no two pairs of words are equal.
    high, low = generate_words(key, (n,))
    query_high, query_low = high[..., :count], low[..., :count]

    def update_ranks(i: jax.Array, ranks: jax.Array) -> jax.Array:
        other_high, other_low = (lax.dynamic_index_in_dim(words, i, -1) for words in (high, low))
        return ranks + ((other_high < query_high) | ((other_high == query_high) & (other_low < query_low)))

    # A loop, because for a sum XLA would store all n * n comparisons.
    return lax.fori_loop(0, n, update_ranks, jnp.zeros(query_high.shape, np.int32), unroll=_RANK_UNROLL_FACTOR)


def _apply_feistel_network(key: jax.Array, n: int, dtype: Any, shape: tuple[int, ...]) -> jax.Array:
    column_bits, full_row_count, last_row_length = map(np.uint32, make_grid(n))
    width = np.uint32(1 << column_bits)
    index = lax.iota(np.uint32, shape[0])
    row, column = index >> column_bits, index & (width - 1)
    row_keys, column_keys = lax.optimization_barrier(generate_round_keys(key, n))
    for i in range(row_keys.shape[-1]):
        length = jnp.where(row < full_row_count, width, last_row_length)
        column = rotate_index(column, row, length, row_keys[..., i, None], *MULTIPLIERS, jnp.where)
        length = jnp.where(column < last_row_length, full_row_count + 1, full_row_count)
        row = rotate_index(row, column, length, column_keys[..., i, None], *MULTIPLIERS, jnp.where)
    return ((row << column_bits) | column).astype(dtype)


def _compute_padded(context: LoweringContext, key: jax.Array, *, n: int, count: int, dtype: Any) -> Outputs:
    return {"indices": generate_padded(functools.partial(_apply_feistel_network, key, n, dtype), (count,), key[0])}


def _get_padded_unsupported_reason(context: LoweringContext, key: Any, *, n: int, **params: Any) -> str | None:
    return padding.get_unsupported_reason(context) or get_ranked_reason(n)


def _compute_reference(context: LoweringContext, key: jax.Array, *, n: int, count: int, dtype: Any) -> Outputs:
    if count == 0:
        return {"indices": jnp.zeros((*context.batch_shape, 0), dtype)}
    if n <= _MAX_RANKED_LENGTH:
        return {"indices": _rank_random_words(key, n, count).astype(dtype)}
    return {"indices": _apply_feistel_network(key, n, dtype, (count,))}


def _get_output_types(key: Any, *, n: int, count: int, dtype: Any) -> OutputTypes:
    return {"indices": ((count,), dtype)}


shuffle_p = Primitive(
    "shuffle",
    1,
    _get_output_types,
    [
        define_cpu_kernel("cpu:shuffle", "random.shuffle"),
        define_jax_implementation(
            "padded",
            _compute_padded,
            platforms=("cpu",),
            get_unsupported_reason=_get_padded_unsupported_reason,
            get_unprofitable_reason=lambda context, key, *, count, **_: padding.get_unprofitable_reason((count,)),
        ),
        define_reference(_compute_reference),
    ],
)
