"""The first `size` `indices` at which a mask is true, and their total `count`. Entries past `count` are arbitrary."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import (
    LoweringContext,
    Outputs,
    define_jax_implementation,
    define_numpy_implementation,
    define_reference,
)
from jaxops._core.kernel_loading import define_cpu_kernel
from jaxops._core.primitive import OutputTypes, Primitive, map_over_batch
from jaxops._primitives.indexing import make_indices
from jaxops._primitives.scans import accumulate_last_axis, count_prefixes
from jaxops._primitives.summation import split_axis


def _get_output_types(mask: Any, *, size: int) -> OutputTypes:
    return {"indices": ((size,), np.int32), "count": ((), np.int32)}


def _compact_by_scatter(context: LoweringContext, mask: jax.Array, *, size: int) -> Outputs:
    def compact_row(mask: jax.Array) -> jax.Array:
        # A false entry has the output index of the next true entry, whose larger index then is the maximum.
        output_indices = count_prefixes(mask) - mask.astype(np.int32)
        targets = jnp.zeros(size, np.int32).at[output_indices]
        return targets.max(make_indices(mask), indices_are_sorted=True, mode="drop", wrap_negative_indices=False)

    return {"indices": map_over_batch(context, compact_row, mask), "count": mask.sum(-1, dtype=np.int32)}


_WORD_BITS = 32


def _compact_by_words(context: LoweringContext, mask: jax.Array, *, size: int) -> Outputs:
    """The mask is packed into words, so that only their bit counts need a prefix sum, and only true entries scatter."""
    bits = np.uint32(1) << lax.iota(np.uint32, _WORD_BITS)

    def compact_row(mask: jax.Array) -> Outputs:
        words = jnp.where(split_axis(mask, 0, _WORD_BITS), bits, 0).sum(-1, dtype=np.uint32)
        counts = lax.population_count(words).astype(np.int32)
        ends = accumulate_last_axis(counts)
        # Without the barrier, XLA may write out one output index for each entry.
        words, starts = (x[:, None] for x in lax.optimization_barrier((words, ends - counts)))
        ranks = starts + lax.population_count(words & (bits - 1)).astype(np.int32)
        targets = jnp.where(words & bits != 0, ranks, size).ravel()
        indices = jnp.zeros(size, np.int32).at[targets]
        options: dict[str, Any] = {"mode": "drop", "unique_indices": True, "wrap_negative_indices": False}
        return {"indices": indices.set(make_indices(targets), **options), "count": ends[-1]}

    return map_over_batch(context, compact_row, mask)


def _get_words_unsupported_reason(context: LoweringContext, mask: Any, *, size: int) -> str | None:
    if context.is_partitioned or not isinstance(mask.shape[-1], int):
        return "the program is partitioned, or the row length is symbolic"
    is_in_range = _WORD_BITS <= mask.shape[-1] <= (1 << 31) - _WORD_BITS
    return None if is_in_range else "a row is shorter than a word, or too long to pad"


def _compact_with_numpy(context: LoweringContext, mask: np.ndarray, *, size: int) -> Outputs:
    indices = np.flatnonzero(mask)
    return {"indices": indices[:size].astype(np.int32), "count": np.int32(len(indices))}


compact_p = Primitive(
    "compact",
    1,
    _get_output_types,
    [
        define_cpu_kernel("cpu:compact", "search.compact", accepts_numpy=True),
        define_numpy_implementation(_compact_with_numpy),
        define_jax_implementation(
            "bit_counts",
            _compact_by_words,
            platforms=("gpu",),
            get_unsupported_reason=_get_words_unsupported_reason,
        ),
        define_reference(_compact_by_scatter),
    ],
)


def compact_mask(mask: Any, size: int | None) -> list[Any]:
    """`indices` and `count`. The length of `indices` is at most that of the mask, unless that or `size` is symbolic."""
    length = mask.shape[-1]
    if isinstance(size, int) and isinstance(length, int):
        size = min(size, length)
    return compact_p(mask, output_names=["indices", "count"], size=length if size is None else size)
