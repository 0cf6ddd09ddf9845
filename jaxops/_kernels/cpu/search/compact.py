"""The `compact` kernel: eight mask bits index a table of the offsets of the set bits, which is stored as one vector."""

from typing import Any

import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import (
    THREAD_COUNT,
    allocate_output,
    get_task_count,
    get_task_range,
    kernel,
    launch_kernel,
    view_as_unsigned,
)

_BYTE_BITS = (np.arange(256)[:, None] >> np.arange(simd.get_lane_count(np.int32))) & 1
_SET_BIT_OFFSETS = np.argsort(-_BYTE_BITS, axis=1, kind="stable").astype(np.int32)
_POPULATION_COUNTS = _BYTE_BITS.sum(axis=1).astype(np.uint8)


@kernel
def _count_true_entries(task: int, task_count: int, mask: Any, chunk_counts: Any) -> None:
    chunks_per_row = chunk_counts.shape[1]
    start_item, stop_item = get_task_range(task, task_count, chunk_counts.size)
    for item in range(start_item, stop_item):
        row, chunk = item // chunks_per_row, item % chunks_per_row
        start, stop = get_task_range(chunk, chunks_per_row, mask.shape[1])
        flags, lane_count, count = mask[row, start:stop], simd.count_lanes(mask), 0
        aligned_length = len(flags) - len(flags) % lane_count
        for i in range(0, aligned_length, lane_count):
            count += simd.count_set_lanes(simd.load_vector(flags, i) != 0)
        for i in range(aligned_length, len(flags)):
            count += flags[i] != 0
        chunk_counts[row, chunk] = count


@kernel
def _emit_indices(task: int, task_count: int, mask: Any, chunk_counts: Any, indices: Any, row_counts: Any) -> None:
    chunks_per_row, mask_lanes, index_lanes = chunk_counts.shape[1], simd.count_lanes(mask), simd.count_lanes(indices)
    start_item, stop_item = get_task_range(task, task_count, chunk_counts.size)
    for item in range(start_item, stop_item):
        row, chunk = item // chunks_per_row, item % chunks_per_row
        flags, output, offset = mask[row], indices[row], 0
        for previous_chunk in range(chunk):
            offset += chunk_counts[row, previous_chunk]
        if chunk == chunks_per_row - 1:
            row_counts[row] = offset + chunk_counts[row, chunk]
        offset_limit = min(offset + chunk_counts[row, chunk], len(output))
        i, stop = get_task_range(chunk, chunks_per_row, len(flags))
        while i + mask_lanes <= stop and offset + mask_lanes + index_lanes <= offset_limit:
            bits = np.int64(simd.pack_mask(simd.load_vector(flags, i) != 0))
            if bits:
                for shift in range(0, mask_lanes, 8):
                    byte = (bits >> shift) & 255
                    bit_offsets = simd.load_vector(_SET_BIT_OFFSETS, byte * index_lanes)
                    simd.store_vector(output, offset, bit_offsets + (i + shift))
                    offset += _POPULATION_COUNTS[byte]
            i += mask_lanes
        # The tail uses scalar stores, because a vector store would overwrite the next chunk's output.
        while offset < offset_limit:
            if i + mask_lanes <= stop and not simd.pack_mask(simd.load_vector(flags, i) != 0):
                i += mask_lanes
                continue
            vector_stop = min(i + mask_lanes, stop)
            while i < vector_stop and offset < offset_limit:
                output[offset] = i
                offset += flags[i] != 0
                i += 1


def compute_outputs(context: LoweringContext, mask: Any, *, size: int) -> Outputs:
    row_count, task_count = context.batch_size, get_task_count(mask.size, 1 << 18)
    rows = view_as_unsigned(mask.reshape(row_count, -1))
    chunks_per_row = -(-task_count // row_count) if row_count < THREAD_COUNT else 1
    (chunk_counts,) = launch_kernel(
        _count_true_entries, task_count, rows, allocate_output((row_count, chunks_per_row), np.int32)
    )
    buffers = allocate_output((row_count, size), np.int32), allocate_output(row_count, np.int32)
    indices, count = launch_kernel(_emit_indices, task_count, rows, chunk_counts, *buffers)
    return {"indices": indices.reshape(*context.batch_shape, size), "count": count.reshape(context.batch_shape)}
