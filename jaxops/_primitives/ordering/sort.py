"""A stable sort along the last axis: the sorted `values`, and their `indices` in the operand."""

import functools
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
from jaxops._core.key_encoding import from_keys, get_key_encoding, is_float, is_lossy, to_keys, view_as_bits
from jaxops._core.primitive import OutputTypes, Primitive
from jaxops._primitives.indexing import define_gather_jvp, gather_bits, gather_last_axis, make_indices
from jaxops._primitives.ordering.comparator_sort import sort_by_comparator
from jaxops._primitives.ordering.radix_sort import FLAT_RADIX, RADIX


def _get_output_types(x: Any, *, descending: bool) -> OutputTypes:
    return {"values": (x.shape[-1:], x.dtype), "indices": (x.shape[-1:], np.int32)}


def _sort_by_keys(
    context: LoweringContext, x: jax.Array, descending: bool, argsort_keys: Callable[[jax.Array], jax.Array]
) -> Outputs:
    """Sort the keys alone where the outputs can be decoded from them, and otherwise gather by `argsort_keys`."""
    if x.shape[-1] in (0, 1):
        return {"values": x, "indices": make_indices(x)}

    def sort_and_gather() -> Outputs:
        order = argsort_keys(to_keys(x, descending))
        return {"values": gather_bits(x, order), "indices": order}

    def sort_and_decode() -> jax.Array:
        return from_keys(lax.sort(to_keys(x, descending), is_stable=True), x.dtype, descending)

    if "indices" in context.output_names:
        return sort_and_gather()
    if not is_float(x.dtype):
        return {"values": sort_and_decode()}
    if context.is_partitioned:  # the predicate of the `cond` would need a collective
        return sort_and_gather()
    has_lossy_keys = jnp.any(is_lossy(view_as_bits(x), get_key_encoding(x.dtype)))
    return {"values": lax.cond(has_lossy_keys, lambda: sort_and_gather()["values"], sort_and_decode)}


def _argsort_key_index_pairs(keys: jax.Array) -> jax.Array:
    return lax.sort((keys, make_indices(keys)), num_keys=1, is_stable=True)[1]


def _compute_reference(context: LoweringContext, x: jax.Array, *, descending: bool) -> Outputs:
    return _sort_by_keys(context, x, descending, _argsort_key_index_pairs)


_MAX_SINGLE_PASS_LENGTH = 1 << 14  # a longer row usually has distinct 64-bit keys with equal leading bits


def _argsort_digits(digits: jax.Array, index_bits: int) -> jax.Array:
    """The stable order by the bits of `digits` that remain after a left shift by `index_bits`."""
    word_type = digits.dtype.type
    packed = lax.sort((digits << word_type(index_bits)) | make_indices(digits).astype(word_type), is_stable=True)
    return (packed & word_type((1 << index_bits) - 1)).astype(np.int32)


def _argsort_64_bit_keys(context: LoweringContext, keys: jax.Array, index_bits: int) -> jax.Array:
    """A key and its index exceed one word, so this takes two passes unless the leading bits determine the order."""

    def argsort_in_two_passes() -> jax.Array:
        order = _argsort_digits(keys, index_bits)
        high_digits = gather_last_axis(keys, order) >> np.uint64(64 - index_bits)
        return gather_last_axis(order, _argsort_digits(high_digits, index_bits))

    # In a partitioned program the predicate of the `cond` would need a collective.
    if context.is_partitioned or keys.shape[-1] > _MAX_SINGLE_PASS_LENGTH:
        return argsort_in_two_passes()
    offsets = keys - keys.min(-1, keepdims=True)
    order = _argsort_digits(offsets << lax.clz(offsets.max(-1, keepdims=True) | 1) >> index_bits, index_bits)
    sorted_keys = gather_last_axis(keys, order)
    return lax.cond(jnp.all(sorted_keys[..., :-1] <= sorted_keys[..., 1:]), lambda: order, argsort_in_two_passes)


def _argsort_packed_keys(context: LoweringContext, keys: jax.Array) -> jax.Array:
    index_bits, key_bits = (keys.shape[-1] - 1).bit_length(), 8 * keys.dtype.itemsize
    with jax.enable_x64(True):
        if key_bits == 64:
            return _argsort_64_bit_keys(context, keys, index_bits)
        return _argsort_digits(keys.astype(np.uint32 if key_bits + index_bits <= 32 else np.uint64), index_bits)


def _sort_with_packed_index(context: LoweringContext, x: jax.Array, *, descending: bool) -> Outputs:
    """XLA's CPU sort is fast only for a single integer operand, so the index is packed into the key's low bits."""
    return _sort_by_keys(context, x, descending, functools.partial(_argsort_packed_keys, context))


def _get_packing_unsupported_reason(context: LoweringContext, x: Any, *, descending: bool) -> str | None:
    return None if isinstance(x.shape[-1], int) else "the row length is symbolic"


def _get_packing_unprofitable_reason(context: LoweringContext, x: Any, *, descending: bool) -> str | None:
    if x.shape[-1] < 2:
        return "the rows have fewer than 2 elements"
    return None if "indices" in context.output_names or is_float(x.dtype) else "integer values need no indices"


def _sort_with_numpy(context: LoweringContext, x: np.ndarray, *, descending: bool) -> Outputs:
    keys = to_keys(x, descending)
    if context.output_names == ("values",) and not (
        is_float(x.dtype) and is_lossy(view_as_bits(x), get_key_encoding(x.dtype)).any()
    ):
        return {"values": from_keys(np.sort(keys), x.dtype, descending)}
    if keys.itemsize == 4:  # NumPy's vectorised sort is much faster than its stable argsort
        order = np.sort(keys.astype(np.uint64) << 32 | np.arange(len(x), dtype=np.uint64)).astype(np.int32)
    else:
        order = np.argsort(keys, kind="stable").astype(np.int32)
    return {"values": x[order], "indices": order}


sort_p = Primitive(
    "sort",
    1,
    _get_output_types,
    [
        define_cpu_kernel("cpu:sort", "ordering.sort", accepts_numpy=True),
        define_numpy_implementation(_sort_with_numpy),
        define_jax_implementation(
            "packed_index",
            _sort_with_packed_index,
            platforms=("cpu",),
            get_unsupported_reason=_get_packing_unsupported_reason,
            get_unprofitable_reason=_get_packing_unprofitable_reason,
        ),
        FLAT_RADIX,
        RADIX,
        define_jax_implementation("comparator", sort_by_comparator, platforms=("gpu",)),
        define_reference(_compute_reference),
    ],
)
define_gather_jvp(sort_p)
