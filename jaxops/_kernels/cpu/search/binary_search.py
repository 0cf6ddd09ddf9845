"""The `search` kernel: a table on the keys' high bits bounds each query, then a tile of queries bisects in lockstep."""

import math
from typing import Any

import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._core.key_encoding import encode_bits, get_key_dtype
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    kernel,
    launch_kernel,
    view_as_unsigned,
)
from jaxops._kernels.cpu.key_encoding import (
    encode_array,
    get_bin_index,
    get_bit_length,
    read_encoding,
    to_encoding_array,
)

_TILE_LENGTH = 256
_MAX_ELEMENTS_PER_QUERY = 12


@kernel
def _build_index(task: int, task_count: int, row: Any, encoding_array: Any, keys: Any, bin_starts: Any) -> None:
    """Encode `row` into `keys`, and store the index of each bin's first key in `bin_starts`."""
    encoding, length = read_encoding(encoding_array), len(row)
    start, stop = get_task_range(task, task_count, length)
    encode_array(row[start:stop], keys[start:stop], encoding)
    min_key, max_key = encode_bits(row[0], encoding), encode_bits(row[length - 1], encoding)
    max_key = max(min_key, max_key)
    shift = max(get_bit_length(max_key - min_key) - get_bit_length(len(bin_starts) - 2), 0)
    # A task writes the bins after that of the previous task's last key, up to that of its own last key.
    start_bin, stop_bin = 0, len(bin_starts)
    if start:
        start_bin = np.int64(get_bin_index(encode_bits(row[start - 1], encoding), min_key, max_key, shift)) + 1
    if stop < length:
        stop_bin = np.int64(get_bin_index(keys[stop - 1], min_key, max_key, shift)) + 1
    for bin_index in range(start_bin, stop_bin):
        bin_starts[bin_index] = stop
    for i in range(stop - 1, start - 1, -1):
        bin_index = np.int64(get_bin_index(keys[i], min_key, max_key, shift))
        if bin_index >= start_bin:
            bin_starts[bin_index] = i
    next_start = stop
    for bin_index in range(stop_bin - 1, start_bin - 1, -1):
        next_start = min(next_start, np.int64(bin_starts[bin_index]))
        bin_starts[bin_index] = next_start


@kernel
def _search_queries(
    task: int, task_count: int, keys: Any, bin_starts: Any, queries: Any, encoding_array: Any, right: int,
    scratch_keys: Any, indices: Any,
) -> None:  # fmt: skip
    encoding, length, query_keys = read_encoding(encoding_array), len(keys), scratch_keys[task]
    min_key, max_key = keys[0], max(keys[0], keys[length - 1])
    shift = max(get_bit_length(max_key - min_key) - get_bit_length(len(bin_starts) - 2), 0)
    start, stop = get_task_range(task, task_count, len(queries))
    for tile_start in range(start, stop, _TILE_LENGTH):
        tile_indices = indices[tile_start : min(tile_start + _TILE_LENGTH, stop)]
        encode_array(queries[tile_start : tile_start + len(tile_indices)], query_keys, encoding)
        for j in range(len(tile_indices)):
            tile_indices[j] = get_bin_index(query_keys[j], min_key, max_key, shift)
        window_length = 0
        for j in range(len(tile_indices)):
            bin_index = np.uint64(tile_indices[j])
            tile_indices[j] = bin_starts[bin_index]
            bin_length = np.int64(bin_starts[bin_index + np.uint64(1)]) - np.int64(bin_starts[bin_index])
            window_length = max(window_length, bin_length)
        # Clamping keeps the window in bounds for an unsorted row, whose table is arbitrary.
        window_length = min(window_length, length)
        for j in range(len(tile_indices)):
            tile_indices[j] = min(np.int64(tile_indices[j]), length - window_length)
        candidate_count = window_length + 1
        while candidate_count > 1:
            stride = candidate_count // 2
            probes = keys[stride - 1 :]
            for j in range(len(tile_indices)):
                key = probes[tile_indices[j]]
                tile_indices[j] += stride * np.int64(key <= query_keys[j] if right else key < query_keys[j])
            candidate_count -= stride


def get_unsupported_reason(context: LoweringContext, row: Any, queries: Any, *, right: bool) -> str | None:
    if math.prod(row.shape[:-1]) > 1:
        return "the sorted row is batched"
    return "the values are complex" if row.dtype.kind == "c" else None


def get_unprofitable_reason(context: LoweringContext, row: Any, queries: Any, *, right: bool) -> str | None:
    return "too few queries to amortise the table" if _MAX_ELEMENTS_PER_QUERY * queries.size < row.size else None


def compute_outputs(context: LoweringContext, row: Any, queries: Any, *, right: bool) -> Outputs:
    encoding_array, key_dtype = to_encoding_array(row.dtype), get_key_dtype(row.dtype)
    bin_count = 1 << min(max(queries.size.bit_length() - 4, 4), max(row.size.bit_length() + 1, 16), 20)
    index_buffers = allocate_output(row.size, key_dtype), allocate_output(bin_count + 1, np.uint32)
    keys, bin_starts = launch_kernel(
        _build_index, get_task_count(row.size, 1 << 15), view_as_unsigned(row.ravel()), encoding_array, *index_buffers
    )
    task_count = get_task_count(queries.size, 1 << 13)
    inputs = keys, bin_starts, view_as_unsigned(queries.ravel()), encoding_array, int(right)
    scratch_keys = allocate_scratch((task_count, _TILE_LENGTH), key_dtype)
    output = view_as_unsigned(allocate_output(queries.size, np.int32))
    (indices,) = launch_kernel(_search_queries, task_count, *inputs, scratch_keys, output)
    return {"indices": indices.reshape(*context.batch_shape, queries.shape[-1])}
