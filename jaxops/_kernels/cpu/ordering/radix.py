"""A stable radix sort: linear time on any keys, for the spans that the bitonic sort does not handle."""

from typing import Any

import numpy as np

from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import jit_function
from jaxops._kernels.cpu.key_encoding import get_bit_length

_MAX_DIGIT_BITS = 12
RADIX_COUNTER_COUNT = 2 << _MAX_DIGIT_BITS
"""The length of the uint32 scratch array that `sort_radix` needs."""


@jit_function
def sort_radix(
    keys: np.ndarray, scratch_keys: np.ndarray, order: Any, scratch_order: Any, key_range: Any, counters: Any
) -> None:
    """Sort `keys` in place, and permute `order` likewise unless it is None. `key_range` is `(min, max)`."""
    length, min_key, key_bits = len(keys), key_range[0], get_bit_length(key_range[1] - key_range[0])
    shift = np.uint64(0)
    # Digits have equal widths, limited so that the histogram is small relative to `length`.
    pass_count = -(-key_bits // min(max(get_bit_length(length) - 1, 4), _MAX_DIGIT_BITS))
    digit_bits = np.uint64(-(-key_bits // pass_count))
    radix = 1 << np.int64(digit_bits)
    mask = np.uint64(radix - 1)

    offsets, histogram = counters[:radix], counters[radix : 2 * radix]
    for digit in range(radix):
        histogram[digit] = 0
    for i in range(length):
        histogram[((keys[i] - min_key) >> shift) & mask] += 1
    source, target, source_order, target_order = keys, scratch_keys, order, scratch_order
    for remaining_passes in range(pass_count - 1, -1, -1):
        total = 0
        for digit in scalar_range(radix):
            offsets[digit] = total
            total += histogram[digit]
            histogram[digit] = 0
        for i in scalar_range(length):
            key = source[i]
            digits = (key - min_key) >> shift
            offset = offsets[digits & mask]
            offsets[digits & mask] = offset + 1
            target[offset] = key
            if order is not None:
                target_order[offset] = source_order[i]
            if remaining_passes:
                histogram[(digits >> digit_bits) & mask] += 1
        source, target, source_order, target_order = target, source, target_order, source_order
        shift += digit_bits

    if pass_count % 2:
        for i in range(length):
            keys[i] = scratch_keys[i]
            if order is not None:
                order[i] = scratch_order[i]
