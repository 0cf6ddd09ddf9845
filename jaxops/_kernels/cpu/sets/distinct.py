"""The `distinct` kernel: a table if the key range is small, hashing if keys repeat often, and otherwise a sort.

Each algorithm returns `count`, then the arrays of the `buffers` that are not None, then `inverse` if it is requested.
"""

import dataclasses
from typing import Any

import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._core.key_encoding import encode_bits, get_key_dtype, get_key_encoding, is_float
from jaxops._kernels.cpu.compiler.loops import scalar_range
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    get_task_count,
    get_task_range,
    kernel,
    launch_kernel,
    select_branch,
    view_as_unsigned,
)
from jaxops._kernels.cpu.key_encoding import read_encoding, to_encoding_array
from jaxops._kernels.cpu.ordering import sort
from jaxops._kernels.cpu.sets.distinct_hash import try_hashing
from jaxops._kernels.cpu.sets.distinct_table import deduplicate_by_table
from jaxops._kernels.cpu.sets.key_range import find_key_range, is_within_capacity

_MIN_HASHED_LENGTH = 1 << 15
_TABLE_SLOTS_PER_ELEMENT = 2


@kernel
def _mark_runs(
    task: int, task_count: int, sorted_bits: Any, encoding_array: Any, equal_nan: int, is_run_start: Any,
    run_counts: Any,
) -> None:  # fmt: skip
    start, stop = get_task_range(task, task_count, len(sorted_bits))
    encoding, key_type, run_count = read_encoding(encoding_array), sorted_bits.dtype.type, np.uint32(start == 0)
    if start == 0:
        is_run_start[0], start = 1, 1
    previous, current, flags = sorted_bits[start - 1 :], sorted_bits[start:stop], is_run_start[start:]
    for i in range(len(current)):
        key = key_type(encode_bits(current[i], encoding))
        flag = (key_type(encode_bits(previous[i], encoding)) != key) | ((equal_nan == 0) & (key == encoding.max_key))
        flags[i], run_count = flag, np.uint32(run_count + flag)
    run_counts[task] = run_count


@kernel
def _emit_runs(
    task: int, task_count: int, sorted_bits: Any, order: Any, is_run_start: Any, run_counts: Any, values: Any,
    indices: Any, counts: Any, inverse: Any,
) -> None:  # fmt: skip
    """Write the runs that start in this task's range, iterating backwards from the end of the last one."""
    if run_counts[task] == 0:
        return
    first_rank, stop = 0, get_task_range(task, task_count, len(sorted_bits))[1]
    for previous_task in scalar_range(task):
        first_rank += run_counts[previous_task]
    while stop < len(sorted_bits) and not is_run_start[stop]:
        stop += 1
    rank, run_length, i = first_rank + run_counts[task] - 1, 0, stop
    while rank >= first_rank:
        i -= 1
        input_index, output_index = np.uint64(i), np.uint64(rank)
        run_length += 1
        if rank < len(values):
            values[output_index] = sorted_bits[input_index]
            if indices is not None:
                indices[output_index] = order[input_index]
            if counts is not None:
                counts[output_index] = run_length
        if inverse is not None:
            inverse[np.uint32(order[input_index])] = rank
        flag = np.int64(is_run_start[input_index])
        rank -= flag
        run_length &= flag - 1


def _deduplicate_by_sort(
    context: LoweringContext, x: Any, equal_nan: bool, buffers: dict[str, Any], needs_inverse: bool
) -> list[Any]:
    sort_names = ("values", "indices") if needs_inverse or buffers["indices"] else ("values",)
    sort_outputs = sort.compute_outputs(dataclasses.replace(context, output_names=sort_names), x, descending=False)
    sorted_bits, order = view_as_unsigned(sort_outputs["values"]), sort_outputs.get("indices")
    task_count = get_task_count(x.size, 1 << 15)
    inputs = sorted_bits, to_encoding_array(x.dtype), int(equal_nan or not is_float(x.dtype))
    run_buffers = allocate_output(x.size, np.uint8), allocate_output(task_count, np.int32)
    is_run_start, run_counts = launch_kernel(_mark_runs, task_count, *inputs, *run_buffers)
    output_buffers = *buffers.values(), allocate_output(x.size, np.int32) if needs_inverse else None
    outputs = launch_kernel(_emit_runs, task_count, sorted_bits, order, is_run_start, run_counts, *output_buffers)
    return [run_counts.sum(dtype=np.int32), *outputs]


def get_unsupported_reason(context: LoweringContext, x: Any, *, size: int, equal_nan: bool) -> str | None:
    if context.batch_size > 1:
        return "the operand is batched"
    return "the row has one element" if x.size == 1 else None


def compute_outputs(context: LoweringContext, x: Any, *, size: int, equal_nan: bool) -> Outputs:
    x, is_floating, needs_inverse = x.ravel(), is_float(x.dtype), "inverse" in context.output_names
    buffers: dict[str, Any] = {"values": view_as_unsigned(allocate_output(size, x.dtype))}
    for name in ("indices", "counts"):
        buffers[name] = allocate_output(size, np.int32) if name in context.output_names else None

    def run_sort() -> list[Any]:
        return _deduplicate_by_sort(context, x, equal_nan, buffers, needs_inverse)

    def run_hash_or_sort() -> list[Any]:
        if x.size < _MIN_HASHED_LENGTH:
            return run_sort()
        return select_branch(*try_hashing(x, buffers, needs_inverse), run_sort)

    def run_table(key_range: Any, capacity: int) -> list[Any]:
        return deduplicate_by_table(x, key_range, capacity, buffers, needs_inverse)

    key_count = 256**x.dtype.itemsize
    if key_count <= min(1 << 16, 8 * x.size) and (equal_nan or not is_floating):
        outputs = run_table(np.array([0, key_count - 1], get_key_dtype(x.dtype)), key_count)
    elif is_floating and equal_nan:
        outputs = run_hash_or_sort()
    elif is_floating:
        has_nan = find_key_range(x)[1] == get_key_encoding(x.dtype).max_key
        outputs = select_branch(has_nan, run_sort, run_hash_or_sort)
    else:
        key_range, capacity = find_key_range(x), _TABLE_SLOTS_PER_ELEMENT * x.size
        is_dense = is_within_capacity(key_range, capacity)
        outputs = select_branch(is_dense, lambda: run_table(key_range, capacity), run_hash_or_sort)
    names = ["count", *(name for name, buffer in buffers.items() if buffer), "inverse"]
    return {name: output.reshape(context.batch_shape + output.shape) for name, output in zip(names, outputs)}
