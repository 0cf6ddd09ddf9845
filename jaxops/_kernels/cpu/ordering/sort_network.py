"""Sorting many short rows: each vector lane runs its own rows through one sorting network."""

import functools
from typing import Any

import numpy as np

from jaxops._core.key_encoding import get_key_dtype
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    jit_function,
    kernel,
    launch_kernel,
    view_as_flat,
    view_as_unsigned,
)
from jaxops._kernels.cpu.key_encoding import decode_array, encode_array, read_encoding

# By key size in bytes. Longer rows are faster to sort individually.
_MAX_ROW_LENGTHS = {1: 512, 2: 1024, 4: 400, 8: 128}
_MAX_ARGSORT_ROW_LENGTH = 40
# A lane takes whole rows until it has this many elements, so that tiles are full and comparisons are independent.
_MIN_LANE_LENGTH = 64


def _count_rows_per_lane(row_length: int) -> int:
    return -(-_MIN_LANE_LENGTH // row_length)


def is_applicable(x: Any, output_names: tuple[str, ...]) -> bool:
    row_count, row_length = x.shape
    max_length = _MAX_ROW_LENGTHS[x.dtype.itemsize] if output_names == ("values",) else _MAX_ARGSORT_ROW_LENGTH
    return row_length <= max_length and row_count >= simd.get_lane_count(x.dtype) * _count_rows_per_lane(row_length)


@functools.cache
def _build_comparators(row_length: int) -> np.ndarray:
    """Batcher's merge exchange on each row of a lane, as pairs of indices."""
    index, rounds = np.arange(row_length), [np.zeros((0, 2), int)]
    max_stride = p = 1 << (row_length - 1).bit_length() >> 1
    while p:
        q, side, distance = max_stride, 0, p
        while distance:
            low = index[: row_length - distance][index[: row_length - distance] & p == side]
            rounds.append(np.stack([low, low + distance], axis=1))
            q, side, distance = q // 2, p, q - p
        p //= 2
    row_offsets = row_length * np.arange(_count_rows_per_lane(row_length))
    return (np.concatenate(rounds)[:, None] + row_offsets[:, None]).reshape(-1, 2)


@jit_function
def transpose_lanes(row_major: np.ndarray, tile: np.ndarray, is_inverse: bool) -> None:
    """Transpose `row_major`, where each lane's elements are contiguous, into the vectors of `tile`, or the inverse."""
    lane_count = simd.count_lanes(row_major)
    length = len(row_major) // lane_count
    for start in range(0, length, lane_count):
        column = min(start, length - lane_count)
        if is_inverse:
            simd.transpose_tile(tile, column * lane_count, lane_count, row_major, column, length)
        else:
            simd.transpose_tile(row_major, column, length, tile, column * lane_count, lane_count)


@kernel
def _sort_lanes(
    task: int, task_count: int, x: Any, encoding_array: Any, comparators: Any, initial_order: Any, scratch: Any,
    values: Any, indices: Any,
) -> None:  # fmt: skip
    encoding = read_encoding(encoding_array)
    group_length = len(initial_order)
    row_major, keys, order = scratch[task, 0, :group_length], scratch[task, 1], scratch[task, 2]
    first_group, stop_group = get_task_range(task, task_count, -(-len(x) // group_length))
    for group in range(first_group, stop_group):
        # The last group overlaps the previous one, and writes identical outputs there.
        start = min(group * group_length, len(x) - group_length)
        encode_array(x[start : start + group_length], row_major, encoding)
        transpose_lanes(row_major, keys, False)
        if indices is not None:
            for i in range(group_length):
                order[i] = initial_order[i]
        for c in scalar_range(len(comparators)):
            i, j = comparators[c, 0], comparators[c, 1]
            a, b = simd.load_vector(keys, i), simd.load_vector(keys, j)
            if indices is not None:
                index_a, index_b = simd.load_vector(order, i), simd.load_vector(order, j)
                should_swap = (a > b) | ((a == b) & (index_a > index_b))
                simd.store_vector(order, i, simd.select_lanes(should_swap, index_b, index_a))
                simd.store_vector(order, j, simd.select_lanes(should_swap, index_a, index_b))
            a, b = simd.sort_pair(a, b)
            simd.store_vector(keys, i, a)
            simd.store_vector(keys, j, b)
        if values is not None:
            transpose_lanes(row_major, keys, True)
            decode_array(row_major, values[start : start + group_length], encoding)
        if indices is not None:
            transpose_lanes(row_major, order, True)
            target = indices[start : start + group_length]
            for i in range(group_length):
                target[i] = row_major[i]


def sort_short_rows(x: Any, encoding_array: np.ndarray, output_names: tuple[str, ...]) -> dict[str, Any]:
    row_length, lane_count, key_dtype = x.shape[1], simd.get_lane_count(x.dtype), get_key_dtype(x.dtype)
    initial_order = np.repeat(
        np.tile(np.arange(row_length, dtype=key_dtype), _count_rows_per_lane(row_length)), lane_count
    )
    comparators = (_build_comparators(row_length) * lane_count).astype(np.uint16)
    task_count = get_task_count(x.size, 1 << 15)
    outputs = {
        "values": view_as_flat(view_as_unsigned(allocate_output(x.shape, x.dtype))),
        "indices": view_as_flat(allocate_output(x.shape, np.int32)),
    }
    outputs = {name: buffer for name, buffer in outputs.items() if name in output_names}
    scratch = allocate_scratch((task_count, 3, len(initial_order) + 5 * lane_count), key_dtype)
    arguments = (
        view_as_flat(view_as_unsigned(x)),
        encoding_array,
        comparators,
        initial_order,
        scratch,
        outputs.get("values"),
        outputs.get("indices"),
    )
    return dict(zip(outputs, launch_kernel(_sort_lanes, task_count, *arguments)))
