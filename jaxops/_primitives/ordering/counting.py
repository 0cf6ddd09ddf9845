"""Selection by counting, in place of a sort: comparisons of all pairs in a short row, histograms in a long one."""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation
from jaxops._core.key_encoding import from_keys, is_float, to_keys, view_as_bits
from jaxops._core.primitive import map_over_batch
from jaxops._primitives.indexing import gather_bits, make_indices
from jaxops._primitives.segments.scatter import scatter_into_replicas


def find_by_rank(keys: jax.Array, ranks: jax.Array) -> jax.Array:
    """The indices that a stable sort of each row of `keys` puts at `ranks`. The cost is quadratic."""
    indices = make_indices(keys)
    other_keys, element_keys = keys[..., None, :], keys[..., None]
    is_before = jnp.where(
        indices[..., None, :] < indices[..., None], other_keys <= element_keys, other_keys < element_keys
    )
    element_ranks = is_before.sum(-1, dtype=np.int32)
    return jnp.where(element_ranks[..., None, :] == ranks[..., None], indices[..., None, :], 0).max(-1)


_MAX_PAIRWISE_LENGTH = 12


def _select_pairwise(context: LoweringContext, x: jax.Array, ranks: jax.Array) -> Outputs:
    """Unrolled over the row, so that XLA fuses it into one elementwise loop."""
    bits, ranks = jnp.unstack(view_as_bits(x), axis=-1), jnp.clip(ranks, 0, x.shape[-1] - 1)
    keys = [to_keys(column.view(x.dtype)) for column in bits]
    element_ranks = [jnp.full(x.shape[:-1], i, np.int32) for i in range(len(keys))]
    for i, j in itertools.combinations(range(len(keys)), 2):
        is_inverted = (keys[i] > keys[j]).astype(np.int32)
        element_ranks[i], element_ranks[j] = element_ranks[i] + is_inverted, element_ranks[j] - is_inverted

    def select_columns(columns: Iterable[Any]) -> jax.Array:
        def select_rank(rank: jax.Array) -> jax.Array:
            terms = [jnp.where(element_rank == rank, column, 0) for element_rank, column in zip(element_ranks, columns)]
            return functools.reduce(jnp.bitwise_or, terms)

        return jnp.stack([select_rank(rank) for rank in jnp.unstack(ranks, axis=-1)], -1)

    return {
        "values": select_columns(bits).view(x.dtype),
        "indices": select_columns(np.arange(len(keys), dtype=np.int32)),
    }


def _get_pairwise_unsupported_reason(context: LoweringContext, x: Any, ranks: Any) -> str | None:
    if all(isinstance(length, int) and 0 < length <= _MAX_PAIRWISE_LENGTH for length in (x.shape[-1], ranks.shape[-1])):
        return None
    return f"the row length or the rank count is not between 1 and {_MAX_PAIRWISE_LENGTH}"


PAIRWISE = define_jax_implementation(
    "pairwise", _select_pairwise, platforms=("gpu",), get_unsupported_reason=_get_pairwise_unsupported_reason
)

_MAX_DIGIT_BITS = 11
# Each element is compared with each rank's prefix.
_MAX_RANK_COUNT = 16
# Below these, a sort takes less time than the 30 or so launches, or the histograms are as large as the rows.
_MIN_SIZE, _MIN_LENGTH_PER_RANK = 1 << 21, 1 << 13


def _find_bins(counts: jax.Array, ranks: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each row of `counts`, the bin that contains its rank, and the rank within that bin."""
    is_below = lax.cumsum(counts, 1) <= ranks[:, None]
    return is_below.sum(1, dtype=np.int32), ranks - jnp.where(is_below, counts, 0).sum(1, dtype=np.int32)


def _select_digits(
    prefixes: jax.Array, digits: jax.Array, bin_count: int, rank_prefixes: jax.Array | None, ranks: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`_find_bins` in the histograms of `digits` over the elements that have each rank's prefix, or over all."""
    if rank_prefixes is None:
        counts = scatter_into_replicas(digits, jnp.ones_like(digits), bin_count)
        return _find_bins(jnp.broadcast_to(counts, (len(ranks), bin_count)), ranks)
    # Ranks with equal prefixes share the histogram of the first of them.
    ids = jnp.full_like(digits, -1)
    for i in reversed(range(len(ranks))):
        ids = jnp.where(prefixes == rank_prefixes[i], i * bin_count + digits, ids)
    counts = scatter_into_replicas(ids, jnp.ones_like(ids), len(ranks) * bin_count).reshape(len(ranks), bin_count)
    return _find_bins(counts[lax.argmax(rank_prefixes[:, None] == rank_prefixes, 1, np.int32)], ranks)


def _select_in_row(needs_indices: bool, x: jax.Array, ranks: jax.Array) -> Outputs:
    """Resolve each rank's key by digits, from the highest, and then its index among the elements with that key."""
    ranks, key_bits = jnp.clip(ranks, 0, len(x) - 1), 8 * x.dtype.itemsize
    digit_bits = math.ceil(key_bits / math.ceil(key_bits / _MAX_DIGIT_BITS))
    rank_keys = None
    for end in range(key_bits, 0, -digit_bits):
        start = max(end - digit_bits, 0)
        # The barrier keeps XLA from writing the keys out, to share them between the passes.
        x, ranks = lax.optimization_barrier((x, ranks))
        keys, bin_count = to_keys(x), 1 << (end - start)
        digits = (keys >> start).astype(np.int32) & (bin_count - 1)
        bins, ranks = _select_digits(keys >> end, digits, bin_count, rank_keys, ranks)
        bins = bins.astype(keys.dtype)
        rank_keys = bins if rank_keys is None else (rank_keys << (end - start)) | bins
    assert rank_keys is not None
    if not needs_indices:
        return {"values": from_keys(rank_keys, x.dtype)}

    x, ranks = lax.optimization_barrier((x, ranks))
    block_bits = (len(x).bit_length() + 1) // 2
    blocks, ranks = _select_digits(
        to_keys(x), make_indices(x) >> block_bits, (len(x) >> block_bits) + 1, rank_keys, ranks
    )
    # Indices past the end of the row repeat its last element, but follow all of the real ties.
    candidates = (blocks[:, None] << block_bits) + lax.iota(np.int32, 1 << block_bits)
    is_tied = to_keys(gather_bits(x[None], candidates)) == rank_keys[:, None]
    indices = (blocks << block_bits) + _find_bins(is_tied.astype(np.int32), ranks)[0]
    return {"values": gather_bits(x, indices), "indices": indices}


def _select_by_histograms(context: LoweringContext, x: jax.Array, ranks: jax.Array) -> Outputs:
    needs_indices = is_float(x.dtype) or "indices" in context.output_names  # the keys of floats are lossy
    return map_over_batch(context, functools.partial(_select_in_row, needs_indices), x, ranks)


def _get_histograms_unsupported_reason(context: LoweringContext, x: Any, ranks: Any) -> str | None:
    if context.is_partitioned or not all(isinstance(size, int) and size for size in (x.size, ranks.size)):
        return "the program is partitioned, or an operand is empty or has a symbolic shape"
    if x.shape[:-1] != context.batch_shape:
        return "the rows broadcast"
    if x.shape[-1] < 1 << _MAX_DIGIT_BITS:
        return "a histogram would take more memory than its row"
    return f"a row has more than {_MAX_RANK_COUNT} ranks" if ranks.shape[-1] > _MAX_RANK_COUNT else None


def _get_histograms_unprofitable_reason(context: LoweringContext, x: Any, ranks: Any) -> str | None:
    if x.size < _MIN_SIZE or x.shape[-1] < _MIN_LENGTH_PER_RANK * ranks.shape[-1]:
        return f"there are fewer than {_MIN_SIZE} elements, or than {_MIN_LENGTH_PER_RANK} in a row for each rank"
    return None


HISTOGRAMS = define_jax_implementation(
    "histograms",
    _select_by_histograms,
    platforms=("gpu",),
    get_unsupported_reason=_get_histograms_unsupported_reason,
    get_unprofitable_reason=_get_histograms_unprofitable_reason,
)
