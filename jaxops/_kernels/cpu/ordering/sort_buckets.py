"""Sorting long rows: all threads scatter the keys into buckets that fit in cache, and then sort the buckets.

The bins of a histogram over a sample's key range are merged into buckets of similar length, which balances skewed
data. Many keys in one bin make a large bucket, whose sort still takes linear time.
"""

from typing import Any

import numpy as np

from jaxops._core.key_encoding import encode_bits, get_key_dtype
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import (
    THREAD_COUNT,
    alias_input,
    allocate_output,
    allocate_scratch,
    disable_inlining,
    get_task_count,
    get_task_range,
    inline_function,
    jit_function,
    kernel,
    launch_kernel,
    view_as_unsigned,
)
from jaxops._kernels.cpu.key_encoding import decode_array, encode_array, get_bin_index, get_bit_length, read_encoding
from jaxops._kernels.cpu.ordering.sort_span import get_scratch_length, sort_span

_SAMPLE_COUNT = 512
_CHUNK_LENGTH = 1024  # keys are encoded and binned this many at a time, in vector registers
_MIN_BUCKET_LENGTH = 4096
_MAX_BUCKET_COUNT = 1024
_SKIPPED_LABEL = 0xFFFF


@jit_function
def _compute_bins(
    chunk: np.ndarray, keys: np.ndarray, bins: np.ndarray, key_range: np.ndarray, bin_bits: int, encoding: Any
) -> None:
    disable_inlining()
    encode_array(chunk, keys, encoding)
    min_key, max_key = key_range[0], key_range[1]
    shift = max(get_bit_length(max_key - min_key) - bin_bits, 0)
    for i in range(0, len(chunk), simd.count_lanes(keys)):
        simd.store_vector(bins, i, get_bin_index(simd.load_vector(keys, i), min_key, max_key, shift))


@kernel
def _count_bins(
    task: int, task_count: int, x: Any, encoding_array: Any, keys: Any, bins: Any, key_ranges: Any, counts: Any
) -> None:
    encoding, tasks_per_row = read_encoding(encoding_array), task_count // len(x)
    row, key_range, histogram, chunk_bins = x[task // tasks_per_row], key_ranges[task], counts[task], bins[task]
    key_range[0] = key_range[1] = encode_bits(row[0], encoding)
    for i in scalar_range(1, _SAMPLE_COUNT + 1):
        key = encode_bits(row[(len(row) - 1) * i // _SAMPLE_COUNT], encoding)
        key_range[0], key_range[1] = min(key_range[0], key), max(key_range[1], key)
    for bin_index in range(len(histogram)):
        histogram[bin_index] = 0
    task_start, task_stop = get_task_range(task % tasks_per_row, tasks_per_row, len(row))
    for start in range(task_start, task_stop, _CHUNK_LENGTH):
        chunk = row[start : min(start + _CHUNK_LENGTH, task_stop)]
        _compute_bins(chunk, keys[task], chunk_bins, key_range, get_bit_length(len(histogram) - 1), encoding)
        for i in range(len(chunk)):
            histogram[chunk_bins[i]] += 1


@inline_function
def _contains_rank(ranks: Any, row: int, start: int, stop: int) -> bool:
    if ranks is None:
        return True
    contains_rank = False
    for i in scalar_range(ranks.shape[1]):
        contains_rank |= start <= ranks[row, i] < stop
    return contains_rank


@kernel
def _assign_buckets(
    row: int, row_count: int, counts: Any, ranks: Any, bucket_length: int, bin_labels: Any, offsets: Any, bounds: Any
) -> None:
    """Merge consecutive bins into buckets, and compute each task's first offset in each bucket."""
    tasks_per_row = len(counts) // row_count
    bin_count, bucket, element_count, first_bin = counts.shape[1], 0, 0, 0
    bounds[row, 0] = 0
    for bin_index in range(bin_count + 1):
        bin_size = 0
        for row_task in scalar_range(row * tasks_per_row, (row + 1) * tasks_per_row if bin_index < bin_count else 0):
            bin_size += counts[row_task, bin_index]
        if bin_index == bin_count or (bin_size and 0 < element_count - bounds[row, bucket] > bucket_length - bin_size):
            offset = np.int64(bounds[row, bucket])
            label = bucket if _contains_rank(ranks, row, offset, element_count) else _SKIPPED_LABEL
            for row_task in scalar_range(row * tasks_per_row, (row + 1) * tasks_per_row):
                offsets[row_task, bucket] = offset
                for member_bin in range(first_bin, bin_index):
                    bin_labels[row, member_bin] = label
                    offset += counts[row_task, member_bin]
            bucket, first_bin = bucket + 1, bin_index
            bounds[row, bucket] = element_count
        element_count += bin_size
    for empty_bucket in scalar_range(bucket, bounds.shape[1]):
        bounds[row, empty_bucket] = element_count


@kernel
def _scatter_into_buckets(
    task: int, task_count: int, x: Any, encoding_array: Any, keys: Any, bins: Any, scratch_labels: Any,
    key_ranges: Any, bin_labels: Any, offsets: Any, bucketed_keys: Any, order: Any,
) -> None:  # fmt: skip
    encoding, tasks_per_row = read_encoding(encoding_array), task_count // len(x)
    row, labels = task // tasks_per_row, scratch_labels[task]
    row_labels, next_offsets = bin_labels[row], offsets[task]
    chunk_keys, chunk_bins, row_keys = keys[task], bins[task], bucketed_keys[row]
    task_start, task_stop = get_task_range(task % tasks_per_row, tasks_per_row, x.shape[1])
    for start in range(task_start, task_stop, _CHUNK_LENGTH):
        chunk = x[row, start : min(start + _CHUNK_LENGTH, task_stop)]
        _compute_bins(chunk, chunk_keys, chunk_bins, key_ranges[task], get_bit_length(len(row_labels) - 1), encoding)
        for i in range(len(chunk)):
            labels[i] = row_labels[chunk_bins[i]]
        for i in range(len(chunk)):
            bucket = labels[i]
            if bucket == _SKIPPED_LABEL:
                continue
            offset = next_offsets[bucket]
            next_offsets[bucket] = offset + 1
            row_keys[offset] = chunk_keys[i]
            if order is not None:
                order[row, offset] = start + i


@kernel
def _sort_buckets(
    task: int, task_count: int, encoding_array: Any, bounds: Any, ranks: Any, capacity: int, scratch_keys: Any,
    scratch_order: Any, scratch_words: Any, keys: Any, order: Any,
) -> None:  # fmt: skip
    row_count, row_length = keys.shape
    bucket_count = bounds.shape[1] - 1
    task_start, task_stop = get_task_range(task, task_count, row_count * bucket_count)
    for item in range(task_start, task_stop):
        row = item // bucket_count
        start, stop = np.int64(bounds[row, item % bucket_count]), np.int64(bounds[row, item % bucket_count + 1])
        if not _contains_rank(ranks, row, start, stop):
            continue
        # A bucket within `capacity` reuses this task's cached scratch memory. A larger one has a separate region.
        scratch_start = (
            task * capacity if stop - start <= capacity else task_count * capacity + row * row_length + start
        )
        bucket = keys[row, start:stop]
        if order is None:
            sort_span(bucket, scratch_keys[scratch_start:], None, None, scratch_words[task])
        else:
            sort_span(
                bucket,
                scratch_keys[scratch_start:],
                order[row, start:stop],
                scratch_order[scratch_start:],
                scratch_words[task],
            )
        decode_array(bucket, bucket, read_encoding(encoding_array))


def sort_long_rows(x: Any, encoding_array: np.ndarray, output_names: tuple[str, ...], ranks: Any) -> dict[str, Any]:
    """With `ranks`, the outputs are valid only at those indices."""
    (row_count, row_length), key_dtype, has_indices = x.shape, get_key_dtype(x.dtype), "indices" in output_names
    task_count = row_count * get_task_count(row_length, 1 << 13, -(-THREAD_COUNT // row_count))
    bin_count = 1 << min(max(row_length.bit_length() - 6, 8), 16)
    # A power of two needs no padding in the bitonic sort.
    bucket_length = max(_MIN_BUCKET_LENGTH, 1 << (row_length // _MAX_BUCKET_COUNT).bit_length())
    bucket_count = 2 * row_length // bucket_length + 2
    chunk_scratch = [allocate_scratch((task_count, _CHUNK_LENGTH), key_dtype) for _ in range(2)]

    tables = allocate_output((task_count, 2), key_dtype), allocate_output((task_count, bin_count), np.uint32)
    key_ranges, counts = launch_kernel(
        _count_bins, task_count, view_as_unsigned(x), encoding_array, *chunk_scratch, *tables
    )
    # The padding prevents false sharing of the offsets between threads.
    plan = (
        allocate_output((row_count, bin_count), np.uint16),
        allocate_output((task_count, bucket_count + 32), np.uint32),
        allocate_output((row_count, bucket_count + 1), np.uint32),
    )
    bin_labels, offsets, bounds = launch_kernel(_assign_buckets, row_count, counts, ranks, bucket_length, *plan)
    labels = allocate_scratch((task_count, _CHUNK_LENGTH), np.uint16)
    outputs = (
        view_as_unsigned(allocate_output(x.shape, x.dtype)),
        allocate_output(x.shape, np.int32) if has_indices else None,
    )
    arguments = view_as_unsigned(x), encoding_array, *chunk_scratch, labels, key_ranges, bin_labels
    _, keys, *order = launch_kernel(_scatter_into_buckets, task_count, *arguments, alias_input(offsets), *outputs)

    task_count, capacity = get_task_count(row_count * bucket_count, 1), 4 * bucket_length
    scratch_length = task_count * capacity + x.size
    scratch = (
        allocate_scratch(scratch_length, key_dtype),
        allocate_scratch(scratch_length, np.int32) if has_indices else None,
        allocate_scratch((task_count, get_scratch_length(capacity)), np.uint32),
    )
    outputs = view_as_unsigned(alias_input(keys)), alias_input(order[0]) if has_indices else None
    results = launch_kernel(_sort_buckets, task_count, encoding_array, bounds, ranks, capacity, *scratch, *outputs)
    return dict(zip(("values", "indices"), results))
