"""A bitonic sort of 32-bit words, as a matrix whose rows are vectors.

Each lane sorts its own column first, and then columns merge. Only a few stages cross lanes; the others compare whole
vectors, three stages for each pass over memory.
"""

from typing import Any

import numpy as np

from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import disable_inlining, inline_function, jit_function
from jaxops._kernels.cpu.simd import load_vector, sort_pair, store_vector

MIN_BITONIC_LENGTH = simd.get_lane_count(np.uint32) ** 2


@inline_function
def _load_four_vectors(words: np.ndarray, start: int, stride: int) -> Any:
    return (
        load_vector(words, start),
        load_vector(words, start + stride),
        load_vector(words, start + 2 * stride),
        load_vector(words, start + 3 * stride),
    )


@inline_function
def _store_four_vectors(words: np.ndarray, start: int, stride: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store_vector(words, start, a)
    store_vector(words, start + stride, b)
    store_vector(words, start + 2 * stride, c)
    store_vector(words, start + 3 * stride, d)


@jit_function
def _merge_columns(words: np.ndarray, length: int, is_mirrored: bool) -> None:
    """Sort the columns of each run of `length` words, which are bitonic, or two sorted halves if `is_mirrored`."""
    lane_count, stride = simd.count_lanes(words), length
    while stride > lane_count:
        stride = max(stride // 8, lane_count)  # the last pass may repeat stages, which has no effect
        for i in range(0, len(words) // 8, lane_count):
            offset = i & (stride - 1)
            low = 8 * (i - offset) + offset
            high = low + 4 * stride + (stride - lane_count - 2 * offset if is_mirrored else 0)
            a, b, c, d = _load_four_vectors(words, low, stride)
            e, f, g, h = _load_four_vectors(words, high, stride)
            if is_mirrored:
                (a, h), (b, g), (c, f), (d, e) = sort_pair(a, h), sort_pair(b, g), sort_pair(c, f), sort_pair(d, e)
            else:
                (a, e), (b, f), (c, g), (d, h) = sort_pair(a, e), sort_pair(b, f), sort_pair(c, g), sort_pair(d, h)
            (a, c), (b, d), (e, g), (f, h) = sort_pair(a, c), sort_pair(b, d), sort_pair(e, g), sort_pair(f, h)
            (a, b), (c, d), (e, f), (g, h) = sort_pair(a, b), sort_pair(c, d), sort_pair(e, f), sort_pair(g, h)
            _store_four_vectors(words, low, stride, a, b, c, d)
            _store_four_vectors(words, high, stride, e, f, g, h)
        is_mirrored = False


@jit_function
def sort_bitonic(words: np.ndarray, result: np.ndarray) -> None:
    """Sort `words` into `result`, overwriting both. The length is a power of two, at least `MIN_BITONIC_LENGTH`."""
    disable_inlining()
    word_count, lane_count = len(words), simd.count_lanes(words)
    for i in range(0, word_count, 4 * lane_count):
        a, b, c, d = _load_four_vectors(words, i, lane_count)
        (a, b), (c, d) = sort_pair(a, b), sort_pair(c, d)
        (a, c), (b, d) = sort_pair(a, c), sort_pair(b, d)
        b, c = sort_pair(b, c)
        _store_four_vectors(words, i, lane_count, a, b, c, d)
    length = 8 * lane_count
    while length <= word_count:
        _merge_columns(words, length, True)
        length *= 2
    group_size = 2
    while group_size <= lane_count:
        for i in range(0, word_count // 2, lane_count):
            a, b = simd.merge_lanes(load_vector(words, i), load_vector(words, word_count - lane_count - i), group_size)
            store_vector(words, i, a)
            store_vector(words, word_count - lane_count - i, b)
        _merge_columns(words, word_count, False)
        group_size *= 2
    for row in range(0, word_count // lane_count, lane_count):
        simd.transpose_tile(words, row * lane_count, lane_count, result, row, word_count // lane_count)
