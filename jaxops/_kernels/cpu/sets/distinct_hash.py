"""Deduplication by hashing: each task collects the distinct keys of its chunk, and one sort merges those of all tasks.

A task aborts if its keys repeat too rarely or collide too often. The caller then falls back to a sort.
"""

from typing import Any

import numpy as np

from jaxops._core.key_encoding import decode_key, get_key_dtype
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
from jaxops._kernels.cpu.key_encoding import (
    encode_array,
    get_bit_length,
    is_ambiguous,
    read_encoding,
    to_encoding_array,
)
from jaxops._kernels.cpu.ordering.sort_span import get_scratch_length, sort_span

_TILE_LENGTH = 1024
_MIN_ELEMENTS_PER_KEY = 6
_SLOTS_PER_KEY = 4
_MAX_PROBE_COUNT = 64
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@inline_function
def _hash_key(key: Any, shift: Any) -> Any:
    """The first probe slot of `key`."""
    return (np.uint64(key) * _GOLDEN_RATIO) >> shift


@inline_function
def _probe_table(table: np.ndarray, shift: Any, keys: np.ndarray, key: Any) -> tuple[Any, bool]:
    """The slot with the id of `key` or else an empty slot (id 0), and whether the probe limit allowed finding it."""
    slot = _hash_key(key, shift)
    for _ in scalar_range(_MAX_PROBE_COUNT):
        key_id = table[slot]
        if keys[key_id] == key or key_id == 0:
            return slot, True
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot, False


@kernel
def _assign_ids(
    task: int, task_count: int, x: Any, encoding_array: Any, scratch_keys: Any, scratch_indices: Any, tables: Any,
    key_counts: Any, local_keys: Any, first_indices: Any, local_counts: Any, ids: Any,
) -> None:  # fmt: skip
    """Give the keys of a chunk ids from 1, by first occurrence. `key_counts` receives their number, or -1 on abort."""
    keys, counts, tile_keys = local_keys[task], local_counts[task], scratch_keys[task]
    tile_ids, miss_indices = scratch_indices[task, 0], scratch_indices[task, 1]
    table, shift = tables[task, :0], np.uint64(0)
    start, stop = get_task_range(task, task_count, len(x))
    key_counts[task], key_count, keys[0] = -1, 0, 0
    for tile_start in range(start, stop, _TILE_LENGTH):
        length, processed = min(_TILE_LENGTH, stop - tile_start), tile_start - start
        # A sample of `processed` elements from `len(keys)` keys has about processed² / (2 * len(keys)) duplicates.
        if key_count + length >= len(keys) or (
            processed < len(keys) and 2 * (processed - key_count + 16) * len(keys) < processed * processed
        ):
            return
        if _SLOTS_PER_KEY * (key_count + length) > len(table) < tables.shape[1]:
            table = tables[task, : min(2 << get_bit_length(_SLOTS_PER_KEY * (key_count + length)), tables.shape[1])]
            shift = np.uint64(65 - get_bit_length(len(table)))
            for i in range(len(table)):
                table[i] = 0
            for key_id in scalar_range(1, key_count + 1):
                slot, has_slot = _probe_table(table, shift, keys, keys[key_id])
                if not has_slot:
                    return
                table[slot] = key_id
        encode_array(x[tile_start : tile_start + length], tile_keys, read_encoding(encoding_array))
        # Most keys are in their first probe slot. Branchless lookups let their cache misses overlap.
        for i in range(length):
            tile_ids[i] = table[_hash_key(tile_keys[i], shift)]
        miss_count = np.uint64(0)
        for i in range(length):
            miss_indices[miss_count] = i
            miss_count += np.uint64((keys[tile_ids[i]] != tile_keys[i]) | (tile_ids[i] == 0))
        for miss in range(miss_count):
            index = miss_indices[miss]
            slot, has_slot = _probe_table(table, shift, keys, tile_keys[index])
            if not has_slot:
                return
            if table[slot] == 0:
                key_count += 1
                table[slot], keys[key_count] = key_count, tile_keys[index]
                first_indices[task, key_count], counts[key_count] = tile_start + index, 0
            tile_ids[index] = table[slot]
        for i in range(length):
            counts[tile_ids[i]] += 1
        if ids is not None:
            output_ids = ids[tile_start:stop]
            for i in range(length):
                output_ids[i] = tile_ids[i]
    key_counts[task] = key_count


@kernel
def _merge_keys(
    task: int, task_count: int, x: Any, encoding_array: Any, key_counts: Any, local_keys: Any, first_indices: Any,
    local_counts: Any, keys: Any, order: Any, sort_scratch: Any, ranks: Any, count: Any, values: Any, indices: Any,
    counts: Any,
) -> None:  # fmt: skip
    """Sort the keys of all chunks, write the outputs, and store the rank of each chunk's ids in `ranks`."""
    encoding, total, capacity = read_encoding(encoding_array), 0, local_keys.shape[1]
    for chunk in range(len(key_counts)):
        for key_id in scalar_range(1, key_counts[chunk] + 1):
            keys[0, total], order[0, total] = local_keys[chunk, key_id], chunk * capacity + key_id
            total += 1
    sort_span(keys[0, :total], keys[1], order[0, :total], order[1], sort_scratch)
    rank = -1
    for i in range(total):
        entry = order[0, i]
        is_new = i == 0 or keys[0, i] != keys[0, i - 1]
        rank += is_new
        ranks[entry] = rank
        if rank < len(values):
            if is_new:
                value = decode_key(keys[0, i], encoding)
                values[rank] = x[first_indices[entry]] if is_ambiguous(value, encoding) else value
                if indices is not None:
                    indices[rank] = first_indices[entry]
            if counts is not None:
                counts[rank] = local_counts[entry] + (0 if is_new else counts[rank])
    count[0] = rank + 1


@kernel
def _map_ids_to_ranks(task: int, task_count: int, ranks: Any, ids: Any) -> None:
    start, stop = get_task_range(task, task_count, len(ids))
    local_ranks, chunk = ranks[task], ids[start:stop]
    for i in range(len(chunk)):
        chunk[i] = local_ranks[np.uint32(chunk[i])]


def try_hashing(x: Any, buffers: dict[str, Any], needs_inverse: bool) -> tuple[Any, Any]:
    """Whether no task aborted, and a function that computes the outputs in that case."""
    task_count, key_dtype = get_task_count(x.size, 1 << 16, THREAD_COUNT), get_key_dtype(x.dtype)
    capacity = x.size // (task_count * _MIN_ELEMENTS_PER_KEY) + _TILE_LENGTH
    inputs = view_as_unsigned(x), to_encoding_array(x.dtype)
    key_counts, local_keys, first_indices, local_counts, *ids = launch_kernel(
        _assign_ids,
        task_count,
        *inputs,
        allocate_scratch((task_count, _TILE_LENGTH), key_dtype),
        allocate_scratch((task_count, 2, _TILE_LENGTH), np.uint32),
        allocate_scratch((task_count, 2 << capacity.bit_length()), np.uint32),
        allocate_output(task_count, np.int32),
        *(allocate_output((task_count, capacity), dtype) for dtype in (key_dtype, np.int32, np.int32)),
        allocate_output(x.size, np.int32) if needs_inverse else None,
    )

    def merge_chunks() -> list[Any]:
        total_capacity = task_count * capacity
        local_results = key_counts, local_keys, first_indices.ravel(), local_counts.ravel()
        scratch = (
            allocate_scratch((2, total_capacity), key_dtype),
            allocate_scratch((2, total_capacity), np.int32),
            allocate_scratch(get_scratch_length(total_capacity), np.uint32),
        )
        output_buffers = allocate_output(total_capacity, np.int32), allocate_output(1, np.int32), *buffers.values()
        ranks, count, *outputs = launch_kernel(_merge_keys, 1, *inputs, *local_results, *scratch, *output_buffers)
        if needs_inverse:
            ranks = ranks.reshape(task_count, capacity)
            outputs += launch_kernel(_map_ids_to_ranks, task_count, ranks, alias_input(ids[0]))
        return [count.reshape(()), *outputs]

    return key_counts.min() >= 0, merge_chunks
