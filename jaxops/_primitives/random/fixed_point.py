"""Prefix sums and bisection of 64-bit values, each a pair of uint32 words with the high word first.

The references compute on the words, since TPUs have no 64-bit arithmetic.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops._core.implementation import LoweringContext, Outputs, define_jax_implementation, define_reference
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.indexing import gather_last_axis
from jaxops._primitives.random.threefry import Words, join_words
from jaxops._primitives.scans import accumulate_last_axis

Comparison = Callable[[jax.Array], jax.Array]


def add_words(a: Words, b: Words) -> Words:
    low = a[1] + b[1]
    return a[0] + b[0] + (low < b[1]).astype(np.uint32), low


def is_at_most(a: Words, b: Words) -> jax.Array:
    return (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] <= b[1]))


def gather_words(words: Words, indices: jax.Array) -> Words:
    return gather_last_axis(words[0], indices), gather_last_axis(words[1], indices)


def accumulate_words(integers: jax.Array, fractions: jax.Array, fraction_bits: int) -> Words:
    """The prefix sums (..., n) of `integers + fractions / 2**fraction_bits`, in units of 2**-32."""
    high, low = fixed_point_prefix_sum_p(integers, fractions, output_names=["high", "low"], fraction_bits=fraction_bits)
    return high, low


def count_at_most(sums: Words, targets: Words) -> jax.Array:
    """How many of the sorted `sums` (..., n) do not exceed each of `targets` (..., 1).

    The last sum is about 2**62 to 2**63 and exceeds every target, or else all sums are 0.
    """
    return fixed_point_search_p(*sums, *targets, output_names=["counts"])[0]


def count_queries_per_row(context: LoweringContext, table: Any) -> Any:
    """The number of batch elements that share each row of `table`."""
    return math.prod(length for length, row_count in zip(context.batch_shape, table.shape) if row_count == 1)


def _accumulate_uint64(
    context: LoweringContext, integers: jax.Array, fractions: jax.Array, *, fraction_bits: int
) -> Outputs:
    """One prefix sum instead of two."""
    with jax.enable_x64(True):
        terms = (integers.astype(np.uint64) << 32) + (fractions.astype(np.uint64) << (32 - fraction_bits))
        sums = lax.cumsum(terms, terms.ndim - 1)
        return {"high": (sums >> 32).astype(np.uint32), "low": sums.astype(np.uint32)}


def _accumulate_with_carries(
    context: LoweringContext, integers: jax.Array, fractions: jax.Array, *, fraction_bits: int
) -> Outputs:
    terms = fractions << (32 - fraction_bits)
    low = accumulate_last_axis(terms)
    carries = (fractions >> fraction_bits) + (low < terms).astype(np.uint32)
    return {"high": accumulate_last_axis(integers + carries), "low": low}


def _get_partitioned_reason(context: LoweringContext, *operands: Any, **params: Any) -> str | None:
    return "the program is partitioned" if context.is_partitioned else None


def _get_prefix_sum_types(integers: Any, fractions: Any, *, fraction_bits: int) -> OutputTypes:
    return dict.fromkeys(("high", "low"), (integers.shape[-1:], np.uint32))


fixed_point_prefix_sum_p = Primitive(
    "fixed_point_prefix_sum",
    1,
    _get_prefix_sum_types,
    [
        define_jax_implementation(
            "uint64", _accumulate_uint64, platforms=("cpu", "gpu"), get_unprofitable_reason=_get_partitioned_reason
        ),
        define_reference(_accumulate_with_carries),
    ],
)


def _bisect_range(compare: Comparison, starts: jax.Array, length: Any, unroll: bool = True) -> jax.Array:
    """The first index of the `length` from `starts` on at which `compare` is false, or the index after them."""

    def advance_counts(counts: jax.Array, step: Any) -> jax.Array:
        return counts + step * compare(counts + (step - 1)).astype(np.int32)

    if not isinstance(length, int):

        def advance_state(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            counts, span = state
            return advance_counts(counts, span >> 1), span - (span >> 1)

        return lax.while_loop(lambda state: state[1] > 1, advance_state, (starts, jnp.asarray(length + 1, np.int32)))[0]
    steps, span = [], length + 1
    while span > 1:
        steps.append(span // 2)
        span -= span // 2
    return lax.scan(lambda *xs: (advance_counts(*xs), None), starts, np.array(steps, np.int32), unroll=unroll)[0]


def _make_comparison(sums: jax.Array, targets: jax.Array) -> Comparison:
    return lambda indices: gather_last_axis(sums, indices) <= targets


def _search_words(context: LoweringContext, *words: jax.Array) -> Outputs:
    sums, targets, starts = (words[0], words[1]), (words[2], words[3]), jnp.zeros((*context.batch_shape, 1), np.int32)

    def compare_words(indices: jax.Array) -> jax.Array:
        return is_at_most(gather_words(sums, indices), targets)

    # With two gathers for each unrolled step, XLA's compile time can grow exponentially with the step count.
    return {"counts": _bisect_range(compare_words, starts, sums[0].shape[-1], unroll=False)}


def _search_uint64(context: LoweringContext, *words: jax.Array, unroll: bool = True) -> Outputs:
    """One gather for each step instead of two."""
    with jax.enable_x64(True):
        sums, targets = join_words(*words[:2]), join_words(*words[2:])
        starts = jnp.zeros((*context.batch_shape, 1), np.int32)
        return {"counts": _bisect_range(_make_comparison(sums, targets), starts, sums.shape[-1], unroll)}


# XLA's CPU backend vectorises one bisection step at a time. For fewer targets, fusing the steps is faster.
_MIN_LOOP_TARGET_COUNT = 256


def _get_loop_unprofitable_reason(context: LoweringContext, *words: Any) -> str | None:
    if context.is_exported:
        return "the program is exported"
    return (
        f"there are fewer than {_MIN_LOOP_TARGET_COUNT} targets"
        if context.batch_size < _MIN_LOOP_TARGET_COUNT
        else None
    )


_MIN_GUIDED_TARGET_COUNT = 1 << 14
_MIN_GUIDED_LENGTH = 64
_MAX_GUIDE_BITS = 16


def _search_with_guide(context: LoweringContext, *words: jax.Array) -> Outputs:
    """A guide table on the top bits of a target gives its first candidate. The fullest bin sets the step count."""
    n, query_count = words[0].shape[-1], count_queries_per_row(context, words[0])
    # The last edge wraps if the total exceeds 2**63. With at least 2 guide bits, no target is then in the last bin.
    guide_bits = max(min(query_count.bit_length() - 4, n.bit_length() + 2, _MAX_GUIDE_BITS), 2)
    with jax.enable_x64(True):
        sums, targets = join_words(*words[:2]), join_words(*words[2:])
        max_target = sums[..., -1:] - 1  # wraps if all sums are 0
        shift = 64 - guide_bits - lax.clz(max_target)
        guide_shape = (*sums.shape[:-1], (1 << guide_bits) + 1)
        edges = jnp.minimum(lax.broadcasted_iota(np.uint64, guide_shape, sums.ndim - 1) << shift, max_target)
        guide = _bisect_range(_make_comparison(sums, edges), jnp.zeros(guide_shape, np.int32), n, unroll=False)
        max_width = jnp.diff(guide).max()
        starts = gather_last_axis(jnp.minimum(guide, n - max_width), (targets >> shift).astype(np.int32))
        return {"counts": _bisect_range(_make_comparison(sums, targets), starts, max_width)}


def _get_guide_unsupported_reason(context: LoweringContext, *words: Any) -> str | None:
    if context.is_exported:
        return "the size of the guide table needs static shapes"
    return None if all(x.size for x in words) else "an operand is empty"


def _get_guide_unprofitable_reason(context: LoweringContext, sum_highs: Any, *words: Any) -> str | None:
    if count_queries_per_row(context, sum_highs) < _MIN_GUIDED_TARGET_COUNT:
        return f"each row has fewer than {_MIN_GUIDED_TARGET_COUNT} targets"
    if sum_highs.shape[-1] < _MIN_GUIDED_LENGTH:
        return f"each row has fewer than {_MIN_GUIDED_LENGTH} sums"
    return _get_partitioned_reason(context)


fixed_point_search_p = Primitive(
    "fixed_point_search",
    1,
    lambda *words: {"counts": ((1,), np.int32)},
    [
        define_jax_implementation(
            "guide_table",
            _search_with_guide,
            platforms=("cpu",),
            get_unsupported_reason=_get_guide_unsupported_reason,
            get_unprofitable_reason=_get_guide_unprofitable_reason,
        ),
        define_jax_implementation(
            "uint64_loop",
            functools.partial(_search_uint64, unroll=False),
            platforms=("cpu",),
            get_unprofitable_reason=_get_loop_unprofitable_reason,
        ),
        define_jax_implementation("uint64", _search_uint64, platforms=("cpu", "gpu")),
        define_reference(_search_words),
    ],
)
