"""Top k in two vector passes: one finds an upper bound for the `k` smallest keys, and one collects the candidates."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._core.key_encoding import encode_bits, get_key_dtype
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
    view_as_unsigned,
)
from jaxops._kernels.cpu.key_encoding import encode_array, read_encoding, to_encoding_array
from jaxops._kernels.cpu.ordering import top_k_lanes
from jaxops._kernels.cpu.ordering.sort_span import get_scratch_length, sort_span
from jaxops._primitives.ordering.sort import sort_p

_MAX_SORTED_ROW_LENGTH = 128


@kernel
def _select_first_k(
    task: int, task_count: int, x: Any, encoding_array: Any, group_count: int, keys: Any, order: Any,
    scratch_words: Any, values: Any, indices: Any,
) -> None:  # fmt: skip
    encoding, lane_count, k = read_encoding(encoding_array), simd.count_lanes(x), values.shape[1]
    candidate_keys, scratch_keys = keys[task, 0], keys[task, 1]
    candidate_indices, scratch_indices = order[task, 0], order[task, 1]
    first_row, stop_row = get_task_range(task, task_count, len(x))
    for row_index in range(first_row, stop_row):
        row = x[row_index]
        row_length = len(row)
        # Element i belongs to group `i % group_count`, so a trend along the row affects all groups equally.
        encode_array(row[:group_count], candidate_keys, encoding)
        for start in range(group_count, row_length - group_count + 1, group_count):
            for i in range(0, group_count, lane_count):
                key = encode_bits(simd.load_vector(row, start + i), encoding)
                min_key = simd.load_vector(candidate_keys, i)
                simd.store_vector(candidate_keys, i, simd.select_lanes(key < min_key, key, min_key))
        sort_span(
            candidate_keys[:group_count],
            scratch_keys,
            candidate_indices[:group_count],
            scratch_indices,
            scratch_words[task],
        )
        threshold = candidate_keys[k - 1]

        count, remaining_ties = 0, k  # only the first `k` ties can be selected
        for start in scalar_range(0, row_length, lane_count):
            load_start = min(start, row_length - lane_count)
            key = encode_bits(simd.load_vector(row, load_start), encoding)
            match_mask = simd.pack_mask(key <= threshold) if remaining_ties > 0 else simd.pack_mask(key < threshold)
            match_mask >>= np.uint64(start - load_start)
            while match_mask:
                i = start + np.int64(trailing_zeros(match_mask))
                match_mask &= match_mask - np.uint64(1)
                candidate_keys[count], candidate_indices[count] = simd.extract_lane(key, i - load_start), i
                remaining_ties -= candidate_keys[count] == threshold
                count += 1
        sort_span(candidate_keys[:count], scratch_keys, candidate_indices[:count], scratch_indices, scratch_words[task])
        for j in scalar_range(k):
            values[row_index, j], indices[row_index, j] = row[candidate_indices[j]], candidate_indices[j]


def get_unsupported_reason(context: LoweringContext, x: Any, *, k: int, descending: bool) -> str | None:
    return "`k` is 0" if k == 0 else None


def compute_outputs(context: LoweringContext, x: Any, *, k: int, descending: bool) -> Outputs:
    row_length, lane_count = x.shape[-1], simd.get_lane_count(x.dtype)
    rows, encoding_array = x.reshape(-1, row_length), to_encoding_array(x.dtype, descending)
    shape = *context.batch_shape, k
    if top_k_lanes.is_applicable(rows, k):
        values, indices = top_k_lanes.select_from_short_rows(rows, encoding_array, k)
        return {"values": values.reshape(shape), "indices": indices.reshape(shape)}
    group_count = -(-max(2 * k, 16) // lane_count) * lane_count
    if row_length <= _MAX_SORTED_ROW_LENGTH or 4 * group_count > row_length:
        sorted_outputs = sort_p.compute_outputs(x, output_names=context.output_names, descending=descending)
        return {name: output[..., :k] for name, output in sorted_outputs.items()}
    task_count = min(context.batch_size, get_task_count(x.size, 1 << 16, THREAD_COUNT))
    scratch = [allocate_scratch((task_count, 2, row_length), dtype) for dtype in (get_key_dtype(x.dtype), np.int32)]
    outputs = (
        view_as_unsigned(allocate_output((context.batch_size, k), x.dtype)),
        allocate_output((context.batch_size, k), np.int32),
    )
    arguments = view_as_unsigned(rows), encoding_array, group_count
    scratch_words = allocate_scratch((task_count, get_scratch_length(row_length)), np.uint32)
    values, indices = launch_kernel(_select_first_k, task_count, *arguments, *scratch, scratch_words, *outputs)
    return {"values": values.reshape(shape), "indices": indices.reshape(shape)}
