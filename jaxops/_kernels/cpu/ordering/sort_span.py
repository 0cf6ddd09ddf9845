"""A stable sort of a span of keys on one thread, which the other ordering kernels call.

Each key's offset from the minimum is packed into 32 bits for the bitonic sort, with its index in the low bits where
that is needed. Truncated keys come out nearly sorted, and an insertion sort with a limited number of moves finishes
them. A radix sort is the fallback.
"""

from typing import Any

import numpy as np

from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import disable_inlining, jit_function
from jaxops._kernels.cpu.key_encoding import get_bit_length
from jaxops._kernels.cpu.ordering.bitonic import MIN_BITONIC_LENGTH, sort_bitonic
from jaxops._kernels.cpu.ordering.radix import RADIX_COUNTER_COUNT, sort_radix

_MAX_BITONIC_LENGTH = 1 << 16
MAX_TRUNCATED_KEY_LENGTH = 1 << 13
"""In a longer span the indices leave too few bits for the keys."""
_MAX_MOVES_PER_KEY = 4


def get_scratch_length(max_length: int) -> int:
    """The length of the uint32 `scratch_words` for spans of at most `max_length` keys."""
    return max(2 * min(1 << (max_length - 1).bit_length(), _MAX_BITONIC_LENGTH), RADIX_COUNTER_COUNT)


@jit_function
def _gather_with_insertion(
    keys: np.ndarray, scratch_keys: np.ndarray, order: Any, scratch_order: Any, words: np.ndarray, index_mask: Any
) -> bool:
    """Permute by the indices in `words` with an insertion sort, and return whether its move limit sufficed."""
    disable_inlining()  # in `sort_span`, the loop would spill its addresses
    for i in range(len(keys)):
        scratch_keys[i] = keys[i]
        if order is not None:
            scratch_order[i] = order[i]
    remaining_moves, prefix_max = _MAX_MOVES_PER_KEY * len(keys), keys.dtype.type(0)
    for i in scalar_range(len(keys)):
        index, j = words[i] & index_mask, np.uint64(i)
        key = scratch_keys[index]
        if key < prefix_max:
            while remaining_moves and j and keys[j - np.uint64(1)] > key:
                keys[j] = keys[j - np.uint64(1)]
                if order is not None:
                    order[j] = order[j - np.uint64(1)]
                j, remaining_moves = j - np.uint64(1), remaining_moves - 1
        keys[j], prefix_max = key, max(prefix_max, key)
        if order is not None:
            order[j] = scratch_order[index]
    return remaining_moves > 0


@jit_function
def sort_span(
    keys: np.ndarray, scratch_keys: np.ndarray, order: Any, scratch_order: Any, scratch_words: np.ndarray
) -> None:
    """Sort `keys` in place, and permute `order` likewise unless it is None. No scratch array is shorter."""
    disable_inlining()
    length, key_type = len(keys), keys.dtype.type
    if length < 2:
        return
    min_key = max_key = keys[0]
    for i in range(length):
        min_key, max_key = min(min_key, keys[i]), max(max_key, keys[i])
    if min_key == max_key:
        return
    key_bits = get_bit_length(max_key - min_key)
    padded_length = max(1 << get_bit_length(length - 1), MIN_BITONIC_LENGTH)
    index_bits = 0 if order is None and key_bits <= 32 else get_bit_length(length - 1)
    truncated_bits = max(key_bits + index_bits - 32, 0)

    if 2 * padded_length <= len(scratch_words) and (length <= MAX_TRUNCATED_KEY_LENGTH or not truncated_bits):
        packed, result = scratch_words[:padded_length], scratch_words[padded_length:]
        right_shift, left_shift = key_type(truncated_bits & 63), np.uint32(index_bits & 31)
        index_mask = np.uint32((1 << index_bits) - 1)
        for i in range(length):
            packed[i] = np.uint32(key_type(keys[i] - min_key) >> right_shift) << left_shift | np.uint32(i) & index_mask
        padding = packed[length:]
        for i in range(len(padding)):
            padding[i] = 0xFFFFFFFF
        sort_bitonic(packed, result)
        if index_bits == 0:
            for i in range(length):
                keys[i] = min_key + result[i]
            return
        if _gather_with_insertion(keys, scratch_keys, order, scratch_order, result, index_mask):
            return
    sort_radix(keys, scratch_keys, order, scratch_order, (min_key, max_key), scratch_words)
