"""Deduplication for a small key range: each task scatters its chunk into a private table indexed by key.

The tables lie side by side in `tables`. Row 0 has each key's first index if `has_indices`, and the last row has its
count if `has_counts`.
"""

from typing import Any

import numpy as np

from jaxops._core.key_encoding import decode_key, get_key_dtype, is_float
from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import (
    THREAD_COUNT,
    alias_input,
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    inline_function,
    kernel,
    launch_kernel,
    view_as_unsigned,
)
from jaxops._kernels.cpu.key_encoding import encode_array, is_ambiguous, read_encoding, to_encoding_array

_TILE_LENGTH = 1024
_ABSENT_INDEX = np.iinfo(np.int32).max
_TABLE_PADDING = 32  # prevents false sharing between the tables of two tasks


@inline_function
def _get_layout(key_range: Any, tables: Any, task_count: int) -> tuple[int, int]:
    """The slot count of a table, and the table count: one for each task, or as many as fit."""
    slot_count = np.int64(key_range[1] - key_range[0]) + 1
    return slot_count, min(task_count, tables.shape[1] // (slot_count + _TABLE_PADDING))


@kernel
def _fill_tables(
    task: int, task_count: int, x: Any, encoding_array: Any, key_range: Any, has_indices: int, has_counts: int,
    scratch_keys: Any, tables: Any,
) -> None:  # fmt: skip
    slot_count, table_count = _get_layout(key_range, tables, task_count)
    if task >= table_count:
        return
    min_key, keys, offset = key_range[0], scratch_keys[task], task * (slot_count + _TABLE_PADDING)
    first_indices = tables[0, offset : offset + slot_count]
    counts = tables[len(tables) - 1, offset : offset + slot_count]
    for slot in range(slot_count * has_indices):
        first_indices[slot] = _ABSENT_INDEX
    for slot in range(slot_count * has_counts):
        counts[slot] = 0
    start, stop = get_task_range(task, table_count, len(x))
    for tile_stop in range(stop, start, -_TILE_LENGTH):  # backwards, so that the first index is written last
        tile_start = max(tile_stop - _TILE_LENGTH, start)
        encode_array(x[tile_start:tile_stop], keys, read_encoding(encoding_array))
        if has_indices:
            for i in range(tile_stop - tile_start - 1, -1, -1):
                first_indices[keys[np.uint64(i)] - min_key] = tile_start + i
        if has_counts:
            for i in range(tile_stop - tile_start):
                counts[keys[i] - min_key] += 1


@kernel
def _merge_tables(
    task: int, task_count: int, key_range: Any, fill_task_count: int, has_indices: int, has_counts: int, tables: Any,
    key_counts: Any,
) -> None:  # fmt: skip
    """Reduce all tables into the first, and count the keys that are present in this task's range of slots."""
    slot_count, table_count = _get_layout(key_range, tables, fill_task_count)
    start, stop = get_task_range(task, task_count, slot_count)
    first_indices, counts = tables[0, start:], tables[len(tables) - 1, start:]
    for table in range(1, table_count):
        offset = table * (slot_count + _TABLE_PADDING)
        other_indices, other_counts = first_indices[offset:], counts[offset:]
        for slot in range((stop - start) * has_indices):
            first_indices[slot] = min(first_indices[slot], other_indices[slot])
        for slot in range((stop - start) * has_counts):
            counts[slot] += other_counts[slot]
    absent_entry, key_count = _ABSENT_INDEX if has_indices else 0, 0
    for slot in range(stop - start):
        key_count += first_indices[slot] != absent_entry
    key_counts[task] = key_count


@kernel
def _emit_keys(
    task: int, task_count: int, x: Any, encoding_array: Any, key_range: Any, has_indices: int, key_counts: Any,
    tables: Any, values: Any, indices: Any, counts: Any,
) -> None:  # fmt: skip
    """Write the outputs for the keys that are present, and replace row 0 of the table by their ranks."""
    encoding, min_key = read_encoding(encoding_array), np.uint64(key_range[0])
    absent_entry, rank = _ABSENT_INDEX if has_indices else 0, 0
    for previous_task in scalar_range(task):
        rank += key_counts[previous_task]
    rank_limit = min(rank + key_counts[task], len(values))
    entries, slot_counts = tables[0], tables[len(tables) - 1]
    start, stop = get_task_range(task, task_count, np.int64(key_range[1] - key_range[0]) + 1)
    for slot in range(np.uint64(start), np.uint64(stop)):
        entry = entries[slot]
        if rank < rank_limit:  # an absent key is written and then overwritten, which avoids a branch misprediction
            output_index, value = np.uint64(rank), decode_key(min_key + slot, encoding)
            if has_indices and is_ambiguous(value, encoding) and entry != absent_entry:
                values[output_index] = x[entry]  # the bits of the first zero or NaN
            else:
                values[output_index] = value
            if indices is not None:
                indices[output_index] = entry
            if counts is not None:
                counts[output_index] = slot_counts[slot]
        entries[slot] = rank
        rank += entry != absent_entry


@kernel
def _look_up_ranks(
    task: int, task_count: int, x: Any, encoding_array: Any, key_range: Any, scratch_keys: Any, tables: Any,
    inverse: Any,
) -> None:  # fmt: skip
    min_key, keys, ranks = key_range[0], scratch_keys[task], tables[0]
    start, stop = get_task_range(task, task_count, len(x))
    for tile_start in range(start, stop, _TILE_LENGTH):
        output = inverse[tile_start : min(tile_start + _TILE_LENGTH, stop)]
        encode_array(x[tile_start : tile_start + len(output)], keys, read_encoding(encoding_array))
        for i in range(len(output)):
            output[i] = ranks[keys[i] - min_key]


def deduplicate_by_table(x: Any, key_range: Any, capacity: int, buffers: dict[str, Any], needs_inverse: bool) -> Any:
    """`key_range` bounds the keys of `x`, and contains at most `capacity` keys."""
    task_count, has_counts = get_task_count(x.size, 1 << 16, THREAD_COUNT), buffers["counts"] is not None
    # A float's key does not determine the sign of a zero or the payload of a NaN, so those are read by index.
    has_indices = is_float(x.dtype) or buffers["indices"] is not None or not has_counts
    flags = int(has_indices), int(has_counts)
    length = max(capacity, min(task_count * capacity, 2 * x.size)) + task_count * _TABLE_PADDING
    inputs = view_as_unsigned(x), to_encoding_array(x.dtype), key_range
    scratch_keys = allocate_scratch((task_count, _TILE_LENGTH), get_key_dtype(x.dtype))
    (tables,) = launch_kernel(
        _fill_tables, task_count, *inputs, *flags, scratch_keys, allocate_output((sum(flags), length), np.int32)
    )
    merge_buffers = alias_input(tables), allocate_output(task_count, np.int32)
    tables, key_counts = launch_kernel(_merge_tables, task_count, key_range, task_count, *flags, *merge_buffers)
    tables, *outputs = launch_kernel(
        _emit_keys, task_count, *inputs, int(has_indices), key_counts, alias_input(tables), *buffers.values()
    )
    if needs_inverse:
        inverse = allocate_output(x.size, np.int32)
        outputs += launch_kernel(_look_up_ranks, task_count, *inputs, scratch_keys, tables, inverse)
    return [key_counts.sum(dtype=np.int32), *outputs]
