"""A counting sort of one long row with few distinct values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxops._core.key_encoding import decode_key, encode_bits, get_key_dtype
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import (
    THREAD_COUNT,
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    kernel,
    launch_kernel,
    select_branch,
    view_as_flat,
    view_as_unsigned,
)
from jaxops._kernels.cpu.key_encoding import encode_array, read_encoding

_MAX_UNIQUE_COUNT = 64
_SAMPLE_COUNT = 1024
_CHUNK_LENGTH = 2048


@kernel
def _count_keys(
    task: int, task_count: int, x: Any, encoding_array: Any, scratch_keys: Any, unique_keys: Any, counts: Any
) -> None:
    """Count the distinct keys of a sample in this task's range. The counts are incomplete if any other key occurs."""
    encoding, unique_count = read_encoding(encoding_array), 0
    keys, histogram, chunk = unique_keys[task], counts[task], scratch_keys[task]
    for j in range(_MAX_UNIQUE_COUNT):
        histogram[j] = 0
    for i in range(_SAMPLE_COUNT):
        # The quadratic term keeps the sample from aliasing with periodic data.
        key, index = encode_bits(x[(len(x) * i // _SAMPLE_COUNT + i * i) % len(x)], encoding), 0
        for j in range(unique_count):
            index += keys[j] < key
        if index < unique_count and keys[index] == key:
            continue
        if unique_count == _MAX_UNIQUE_COUNT:
            return
        for j in scalar_range(unique_count, index, -1):
            keys[j] = keys[j - 1]
        keys[index], unique_count = key, unique_count + 1
    task_start, task_stop = get_task_range(task, task_count, len(x))
    for start in range(task_start, task_stop, _CHUNK_LENGTH):
        length = min(_CHUNK_LENGTH, task_stop - start)
        encode_array(x[start : start + length], chunk, encoding)
        aligned_length, match_count = length - length % simd.count_lanes(x), 0
        for j in range(unique_count):
            query_key, count = keys[j], 0
            for i in range(0, aligned_length, simd.count_lanes(x)):
                count += simd.count_set_lanes(simd.load_vector(chunk, i) == query_key)
            for i in scalar_range(aligned_length, length):
                count += chunk[i] == query_key
            histogram[j] += count
            match_count += count
        if match_count < length:
            return


@kernel
def _write_runs(task: int, task_count: int, encoding_array: Any, unique_keys: Any, counts: Any, values: Any) -> None:
    task_start, task_stop = get_task_range(task, task_count, len(values))
    stop = 0
    for j in scalar_range(_MAX_UNIQUE_COUNT):
        start = stop
        for counting_task in scalar_range(len(counts)):
            stop += counts[counting_task, j]
        value = decode_key(unique_keys[0, j], read_encoding(encoding_array))
        run = values[max(start, task_start) : min(stop, task_stop)]
        for i in range(len(run)):
            run[i] = value


def sort_by_counting(x: Any, encoding_array: np.ndarray, fallback: Callable[[], Any]) -> Any:
    """The sorted values of one row, from `fallback` unless a sample contains every distinct value."""
    task_count, key_dtype = get_task_count(x.size, 1 << 17, THREAD_COUNT), get_key_dtype(x.dtype)
    scratch_keys = allocate_scratch((task_count, _CHUNK_LENGTH), key_dtype)
    tables = [allocate_output((task_count, _MAX_UNIQUE_COUNT), dtype) for dtype in (key_dtype, np.int32)]
    unique_keys, counts = launch_kernel(
        _count_keys, task_count, view_as_flat(view_as_unsigned(x)), encoding_array, scratch_keys, *tables
    )
    values = view_as_flat(view_as_unsigned(allocate_output(x.shape, x.dtype)))
    return select_branch(
        counts.sum() == x.size,
        lambda: launch_kernel(_write_runs, task_count, encoding_array, unique_keys, counts, values)[0],
        fallback,
    )
