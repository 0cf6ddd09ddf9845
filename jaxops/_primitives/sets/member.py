"""Whether each element of `x` is a member (`is_member`) of a set of the same dtype. A NaN is a member of no set."""

import functools
import math
from collections.abc import Callable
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
from jaxops._core.key_encoding import (
    get_key_encoding,
    get_namespace,
    is_float,
    is_nan,
    is_nonzero,
    to_key_columns,
    to_keys,
    view_as_bits,
)
from jaxops._core.padding import take_rows
from jaxops._core.primitive import OutputTypes, Primitive, map_over_batch
from jaxops._primitives import cpu_vectorization
from jaxops._primitives.ordering.lexicographic import argsort_by_keys, rank_jointly
from jaxops._primitives.ordering.sort import sort_p
from jaxops._primitives.search.binary_search import search_sorted_row


def _get_output_types(x: Any, members: Any) -> OutputTypes:
    return {"is_member": (x.shape[-1:], np.bool_)}


def find_by_bits(find_integers: Callable[[Any, Any], Any], x: Any, members: Any) -> Any:
    """Membership of real values through `find_integers(x, integer_members)`, which views `x` in the members' dtype.

    Float members are passed as bits, with one extra member so that both zeros can be present.
    """
    if not is_float(x.dtype):
        return find_integers(x, members)
    xp, encoding = get_namespace(members), get_key_encoding(members.dtype)
    bits, nan_mask = view_as_bits(members), is_nan(members)
    nan_replacement = xp.where(nan_mask, 0, bits).max(-1, keepdims=True, initial=0)  # any other member
    bits = xp.where(nan_mask, nan_replacement, bits)
    is_zero = ~is_nonzero(bits.view(members.dtype))
    negative_zero = xp.where(is_zero.any(-1, keepdims=True), encoding.bias, bits[..., :1])
    is_found = find_integers(x, xp.concatenate([xp.where(is_zero, 0, bits), negative_zero], -1))
    return is_found & ~nan_mask.all(-1, keepdims=True)


def _scan_set(x: Any, members: Any) -> Any:
    """Compare the bits of every query with those of every member. A query of zero ignores the sign bit."""
    xp, is_equal = get_namespace(x, members), np.True_
    components = [(x.real, members.real), (x.imag, members.imag)] if x.dtype.kind == "c" else [(x, members)]
    for queries, candidates in components:
        differences = view_as_bits(queries)[..., None] ^ view_as_bits(candidates)[..., None, :]
        if is_float(queries.dtype):
            encoding = get_key_encoding(queries.dtype)
            differences &= xp.where(is_nonzero(queries), encoding.max_key, encoding.magnitude)[..., None]
        is_equal = is_equal & (differences == 0)
    return is_equal.any(-1) & ~is_nan(x)


def search_integers(x: Any, members: Any) -> Any:
    """Membership by binary search in the sorted `members`, a nonempty vector."""
    (member_keys,) = sort_p(to_keys(members), output_names=["values"], descending=False)
    keys = to_keys(x)
    return take_rows(member_keys, search_sorted_row(member_keys, keys, right=False)) == keys


def _search_complex(x: jax.Array, members: jax.Array) -> jax.Array:
    sorted_members = members[argsort_by_keys(to_key_columns(members))]
    candidates = take_rows(sorted_members, search_sorted_row(sorted_members, x, right=False))
    return _scan_set(x[:, None], candidates[:, None])[:, 0]


def _compute_by_search(context: LoweringContext, x: jax.Array, members: jax.Array) -> Outputs:
    def find_integers(x: jax.Array, members: jax.Array) -> jax.Array:
        return map_over_batch(context, search_integers, x.view(members.dtype), members)

    if members.shape[-1] == 0:
        return {"is_member": jnp.zeros((*context.batch_shape, x.shape[-1]), bool)}
    if x.dtype.kind == "c":
        return {"is_member": map_over_batch(context, _search_complex, x, members)}
    return {"is_member": find_by_bits(find_integers, x, members)}


MAX_UNROLLED_MEMBER_COUNT = 32


def _compare_with_each_member(context: LoweringContext, members: jax.Array, x: jax.Array) -> jax.Array:
    x, is_found = x.view(members.dtype), jnp.zeros((*context.batch_shape, x.shape[-1]), bool)
    for i in range(members.shape[-1]):
        is_found |= x == members[..., i : i + 1]
    return is_found


def _compute_unrolled(context: LoweringContext, x: jax.Array, members: jax.Array) -> Outputs:
    return {"is_member": find_by_bits(lambda x, members: _compare_with_each_member(context, members, x), x, members)}


def _compute_unrolled_in_chunks(context: LoweringContext, x: jax.Array, members: jax.Array) -> Outputs:
    def find_integers(x: jax.Array, members: jax.Array) -> jax.Array:
        return cpu_vectorization.map_in_aligned_chunks(
            functools.partial(_compare_with_each_member, context, members), x
        )

    return {"is_member": find_by_bits(find_integers, x, members)}


def _get_unrolled_unsupported_reason(context: LoweringContext, x: Any, members: Any) -> str | None:
    if x.dtype.kind == "c":
        return "the values are complex"
    max_member_count = MAX_UNROLLED_MEMBER_COUNT - is_float(x.dtype)  # `find_by_bits` appends -0.0
    return f"the set has more than {max_member_count} members" if members.shape[-1] > max_member_count else None


def _get_chunked_unsupported_reason(context: LoweringContext, x: Any, members: Any) -> str | None:
    return _get_unrolled_unsupported_reason(context, x, members) or cpu_vectorization.get_unsupported_reason(context)


def _compute_unrolled_complex(context: LoweringContext, x: jax.Array, members: jax.Array) -> Outputs:
    is_found = jnp.zeros((*context.batch_shape, x.shape[-1]), bool)
    for i in range(members.shape[-1]):
        is_found |= _scan_set(x, members[..., i : i + 1])
    return {"is_member": is_found}


def _get_unrolled_complex_unsupported_reason(context: LoweringContext, x: Any, members: Any) -> str | None:
    is_small = isinstance(members.shape[-1], int) and members.shape[-1] <= MAX_UNROLLED_MEMBER_COUNT
    return None if x.dtype.kind == "c" and is_small else "the values are real, or the set is large"


# Up to this many queries, one pass over the set for each is cheaper than sorting the set.
_MAX_SCANNED_QUERY_COUNT = 64
# Bounds the quadratic cost where the scan is forced.
_MAX_SCANNED_PAIR_COUNT = 1 << 24


def _compute_by_scan(context: LoweringContext, x: jax.Array, members: jax.Array) -> Outputs:
    return {"is_member": _scan_set(x, members)}


def _has_few_queries(context: LoweringContext, x: Any, members: Any) -> bool:
    queries_per_set = context.batch_size * x.shape[-1] // max(math.prod(members.shape[:-1]), 1)
    return isinstance(queries_per_set, int) and queries_per_set <= _MAX_SCANNED_QUERY_COUNT


def _get_scan_unsupported_reason(context: LoweringContext, x: Any, members: Any) -> str | None:
    if members.shape[-1] <= MAX_UNROLLED_MEMBER_COUNT or _has_few_queries(context, x, members):
        return None
    pair_count = context.batch_size * x.shape[-1] * members.shape[-1]
    is_bounded = isinstance(pair_count, int) and pair_count <= _MAX_SCANNED_PAIR_COUNT
    return None if is_bounded else "comparing all pairs has quadratic cost"


def _get_scan_unprofitable_reason(context: LoweringContext, x: Any, members: Any) -> str | None:
    if members.shape[-1] <= MAX_UNROLLED_MEMBER_COUNT:
        return None if x.dtype.kind == "c" else "unrolled comparisons are faster for a small set"
    return None if _has_few_queries(context, x, members) else f"a set has more than {_MAX_SCANNED_QUERY_COUNT} queries"


_TABLE_SLOTS_PER_ELEMENT = 4


def _look_up_in_table(keys: jax.Array, member_keys: jax.Array, slot_count: int) -> jax.Array:
    min_key = member_keys.min()
    member_slots = (member_keys - min_key).astype(np.int32)
    table = jnp.zeros(slot_count, bool).at[member_slots].set(True, mode="promise_in_bounds")
    return take_rows(table, (keys - min_key).astype(np.int32)) & (keys >= min_key) & (keys <= member_keys.max())


def _compute_with_range_table(context: LoweringContext, x: jax.Array, members: jax.Array) -> Outputs:
    """A table indexed by key, or a search if the key range of the set exceeds the table."""

    def find_integers(x: jax.Array, members: jax.Array) -> jax.Array:
        x = x.view(members.dtype)
        keys, member_keys = to_keys(x), to_keys(members)
        slot_count = min(_TABLE_SLOTS_PER_ELEMENT * (x.size + members.size), np.iinfo(keys.dtype).max, 1 << 30)
        is_dense = member_keys.max() - member_keys.min() < keys.dtype.type(slot_count)
        return lax.cond(
            is_dense, lambda: _look_up_in_table(keys, member_keys, slot_count), lambda: search_integers(x, members)
        )

    return {"is_member": find_by_bits(find_integers, x, members)}


def _get_range_table_unsupported_reason(context: LoweringContext, x: Any, members: Any) -> str | None:
    if x.dtype.kind == "c":
        return "the values are complex"
    if context.batch_shape:
        return "a batched `cond` would index the table out of bounds"
    if not isinstance(x.size, int):
        return "the table size would be symbolic"
    return "the set is empty" if members.size == 0 else None


MAX_NUMPY_SCANNED_QUERY_COUNT = 8


def _find_integers_with_numpy(x: np.ndarray, members: np.ndarray) -> np.ndarray:
    x = x.view(members.dtype)
    # `np.isin` is fast for a small or dense set. For any other it sorts both arrays, which is slower than a search.
    if len(members) <= MAX_UNROLLED_MEMBER_COUNT or int(members.max()) - int(members.min()) < 4 * len(x):
        return np.isin(x, members)
    return search_integers(x, members)


def _compute_with_numpy(context: LoweringContext, x: np.ndarray, members: np.ndarray) -> Outputs:
    if len(x) <= MAX_NUMPY_SCANNED_QUERY_COUNT:  # one query at a time, which bounds the temporaries
        return {"is_member": np.array([_scan_set(query, members)[0] for query in x[:, None]], bool)}
    if x.dtype.kind == "c":
        return {"is_member": is_member(*rank_jointly(x, members)) & ~is_nan(x)}
    return {"is_member": find_by_bits(_find_integers_with_numpy, x, members)}


member_p = Primitive(
    "member",
    1,
    _get_output_types,
    [
        define_cpu_kernel("cpu:member", "sets.member", accepts_numpy=True),
        define_numpy_implementation(_compute_with_numpy),
        define_jax_implementation(
            "unrolled_complex",
            _compute_unrolled_complex,
            platforms=("gpu",),
            get_unsupported_reason=_get_unrolled_complex_unsupported_reason,
        ),
        define_jax_implementation(
            "linear_scan",
            _compute_by_scan,
            get_unsupported_reason=_get_scan_unsupported_reason,
            get_unprofitable_reason=_get_scan_unprofitable_reason,
        ),
        define_jax_implementation(
            "unrolled_chunks",
            _compute_unrolled_in_chunks,
            platforms=("cpu",),
            get_unsupported_reason=_get_chunked_unsupported_reason,
        ),
        define_jax_implementation(
            "unrolled", _compute_unrolled, get_unsupported_reason=_get_unrolled_unsupported_reason
        ),
        define_jax_implementation(
            "range_table",
            _compute_with_range_table,
            platforms=("cpu", "tpu"),  # on a GPU a condition synchronises with the host
            get_unsupported_reason=_get_range_table_unsupported_reason,
        ),
        define_reference(_compute_by_search),
    ],
)
member_p.define_zero_jvp()


def is_member(x: Any, members: Any) -> Any:
    return member_p(x, members, output_names=["is_member"])[0]
