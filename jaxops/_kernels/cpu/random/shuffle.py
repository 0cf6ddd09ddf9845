"""The Feistel network of a long permutation, with all of its rounds in registers."""

from typing import Any

import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu import wide_simd as wide
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    inline_function,
    kernel,
    launch_kernel,
)
from jaxops._primitives.random.shuffle import (
    MULTIPLIERS,
    generate_round_keys,
    get_ranked_reason,
    make_grid,
    rotate_index,
)

_MIN_ENTRIES_PER_KEY = 64
_ENTRIES_PER_TASK = 1 << 14
_CHUNK_SIZE = 1024

_rotate_index = inline_function(rotate_index)
_MULTIPLIER0, _MULTIPLIER1 = MULTIPLIERS


@kernel
def _permute_indices(
    task: int,
    task_count: int,
    row_keys: Any,
    column_keys: Any,
    column_bits: int,
    full_row_count: int,
    last_row_length: int,
    scratch: Any,
    indices: Any,
) -> None:
    key_count, size = indices.shape
    chunk_count, width, zero = (size + _CHUNK_SIZE - 1) // _CHUNK_SIZE, 1 << column_bits, wide.make_lane_indices() & 0
    first, last = get_task_range(task, task_count, key_count * chunk_count)
    for chunk in range(first, last):
        key, start = chunk // chunk_count, chunk % chunk_count * _CHUNK_SIZE
        count = min(_CHUNK_SIZE, size - start)
        for i in range(0, count, wide.LANE_COUNT):
            index = wide.make_lane_indices() + (start + i)
            row, column = index >> column_bits, index & (width - 1)
            for r in range(row_keys.shape[1]):
                length = simd.select_lanes(row < full_row_count, zero + width, last_row_length)
                column = _rotate_index(
                    column, row, length, row_keys[key, r], _MULTIPLIER0, _MULTIPLIER1, simd.select_lanes
                )
                length = simd.select_lanes(column < last_row_length, zero + 1, 0) + full_row_count
                row = _rotate_index(
                    row, column, length, column_keys[key, r], _MULTIPLIER0, _MULTIPLIER1, simd.select_lanes
                )
            wide.store_vector(scratch, task * _CHUNK_SIZE + i, (row << column_bits) | column)
        for j in range(np.uint64(count)):
            indices[key, np.uint64(start) + j] = scratch[task, j]


def get_unsupported_reason(context: LoweringContext, key: Any, *, n: int, count: int, dtype: Any) -> str | None:
    return get_ranked_reason(n) if count else "the output is empty"


def get_unprofitable_reason(context: LoweringContext, key: Any, *, n: int, count: int, dtype: Any) -> str | None:
    return f"there are fewer than {_MIN_ENTRIES_PER_KEY} entries per key" if count < _MIN_ENTRIES_PER_KEY else None


def compute_outputs(context: LoweringContext, key: Any, *, n: int, count: int, dtype: Any) -> Outputs:
    task_count = get_task_count(context.batch_size * count, _ENTRIES_PER_TASK)
    buffers = (
        allocate_scratch((task_count, _CHUNK_SIZE), np.uint32),
        allocate_output((context.batch_size, count), dtype),
    )
    (indices,) = launch_kernel(
        _permute_indices, task_count, *generate_round_keys(key.reshape(-1, 2), n), *make_grid(n), *buffers
    )
    return {"indices": indices.reshape(*context.batch_shape, count)}
