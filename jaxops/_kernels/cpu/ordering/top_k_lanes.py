"""The top few of many short rows: each vector lane inserts its own row's keys into a sorted list."""

from typing import Any

import numpy as np

from jaxops._core.key_encoding import get_key_dtype
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    kernel,
    launch_kernel,
    view_as_flat,
    view_as_unsigned,
)
from jaxops._kernels.cpu.key_encoding import encode_array, read_encoding
from jaxops._kernels.cpu.ordering.sort_network import transpose_lanes

_MAX_ROW_LENGTH = 256  # an index fits in the narrowest key
_MAX_K = 16


def is_applicable(rows: Any, k: int) -> bool:
    row_count, row_length = rows.shape
    has_full_tiles = min(row_count, row_length) >= simd.get_lane_count(rows.dtype)
    return has_full_tiles and row_length <= _MAX_ROW_LENGTH and k <= min(_MAX_K, row_length // 2)


@kernel
def _insert_keys(
    task: int, task_count: int, x: Any, encoding_array: Any, row_length: int, scratch: Any, values: Any, indices: Any
) -> None:
    encoding, lane_count, (row_count, k) = read_encoding(encoding_array), simd.count_lanes(x), values.shape
    group_length = lane_count * row_length
    row_major, keys, order = scratch[task, 0, :group_length], scratch[task, 1], scratch[task, 2]
    first_group, stop_group = get_task_range(task, task_count, -(-row_count // lane_count))
    for group in range(first_group, stop_group):
        # The last group overlaps the previous one, and writes identical outputs there.
        first_row = min(group * lane_count, row_count - lane_count)
        rows = x[first_row * row_length : first_row * row_length + group_length]
        encode_array(rows, row_major, encoding)
        transpose_lanes(row_major, keys, False)
        # The list overwrites the first `k` vectors of `keys`, each after it has been read.
        for column in range(row_length):
            new_key = key = simd.load_vector(keys, column * lane_count)
            index = simd.broadcast_scalar(keys, column)
            for offset in range(0, min(column, k) * lane_count, lane_count):
                listed_key, listed_index = simd.load_vector(keys, offset), simd.load_vector(order, offset)
                is_before = new_key < listed_key
                min_key, key = simd.sort_pair(key, listed_key)
                simd.store_vector(keys, offset, min_key)
                simd.store_vector(order, offset, simd.select_lanes(is_before, index, listed_index))
                index = simd.select_lanes(is_before, listed_index, index)
            if column < k:
                simd.store_vector(keys, column * lane_count, key)
                simd.store_vector(order, column * lane_count, index)
        for lane in range(lane_count):
            for rank in range(k):
                column = np.int64(order[rank * lane_count + lane])
                values[first_row + lane, rank], indices[first_row + lane, rank] = (
                    rows[lane * row_length + column],
                    column,
                )


def select_from_short_rows(rows: Any, encoding_array: np.ndarray, k: int) -> list[Any]:
    """The values and the indices."""
    (row_count, row_length), task_count = rows.shape, get_task_count(rows.size, 1 << 15)
    # The padding keeps the three arrays out of the same cache sets.
    scratch_shape = task_count, 3, (row_length + 5) * simd.get_lane_count(rows.dtype)
    scratch = allocate_scratch(scratch_shape, get_key_dtype(rows.dtype))
    outputs = view_as_unsigned(allocate_output((row_count, k), rows.dtype)), allocate_output((row_count, k), np.int32)
    arguments = view_as_flat(view_as_unsigned(rows)), encoding_array, row_length
    return launch_kernel(_insert_keys, task_count, *arguments, scratch, *outputs)
