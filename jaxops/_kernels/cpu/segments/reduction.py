"""Segment reductions. A task reduces one chunk of the rows into its own table, for one range of the segments.

The chunks depend on the shapes alone, and the ranges change no result, so the core count changes none.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import (
    THREAD_COUNT,
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    inline_function,
    kernel,
    launch_kernel,
    select_branch,
)
from jaxops._kernels.cpu.key_encoding import select_where
from jaxops._primitives.segments.float_sum import hash_index
from jaxops._primitives.segments.scatter import COMBINERS, get_identity

_ADD, _MULTIPLY, _MAX, _MIN = range(len(COMBINERS))
_PADDING_LENGTH = 64  # elements between the tables of two tasks, against false sharing
_MIN_VECTORIZED_WIDTH = 8
_SPILL_INTERVAL = 16
_MIN_TASK_SIZE = 1 << 15
_MAX_CHUNK_COUNT = 32
# Each chunk's table is filled and merged. Beyond two chunks, these keep that a small fraction of the work.
_MIN_CHUNK_SIZE = 1 << 17
_MIN_ROWS_PER_SEGMENT = 32

inline_function(hash_index)


@inline_function
def _combine_values(total: Any, value: Any, reduction: int) -> Any:
    if reduction == _ADD:
        return total + value
    if reduction == _MULTIPLY:
        return total * value
    is_better = value > total if reduction == _MAX else value < total
    return select_where(is_better | (value != value), value, total)


@inline_function
def _combine_rows(total: Any, row: Any, reduction: int) -> None:
    """The last vector overlaps the one before. It is loaded first, so the overlapping lanes are combined once."""
    tail_offset = len(row) - simd.count_lanes(row)
    if tail_offset < 0:
        for j in range(len(row)):
            total[j] = _combine_values(total[j], row[j], reduction)
        return
    tail = _combine_values(simd.load_vector(total, tail_offset), simd.load_vector(row, tail_offset), reduction)
    for offset in range(0, tail_offset, simd.count_lanes(row)):
        simd.store_vector(
            total, offset, _combine_values(simd.load_vector(total, offset), simd.load_vector(row, offset), reduction)
        )
    simd.store_vector(total, tail_offset, tail)


@inline_function
def _combine_entry(table: Any, index: Any, entry: Any, reduction: int) -> None:
    """`table` holds scalars or rows."""
    if table.ndim == 1:
        table[index] = _combine_values(table[index], entry, reduction)
    else:
        _combine_rows(table[index], entry, reduction)


@inline_function
def _accumulate_rows(
    ids: Any, data: Any, start: int, stop: int, first_segment: int, table: Any, reduction: int
) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        segment = np.uint64(np.int64(ids[i]) - first_segment)
        if segment < np.uint64(len(table)):
            _combine_entry(table, segment, data[i], reduction)


@inline_function
def _move_entry(source: Any, source_index: int, target: Any, target_index: int) -> None:
    """Copy a scalar or a row, and leave zeros."""
    if source.ndim == 1:
        target[np.uint64(target_index)], source[np.uint64(source_index)] = source[np.uint64(source_index)], 0
    else:
        source_row, target_row = source[source_index], target[target_index]
        for j in range(len(source_row)):
            target_row[j], source_row[j] = source_row[j], 0


@inline_function
def _get_task_operands(task: int, task_count: int, ids: Any, data: Any, segment_count: int, chunk_count: int) -> Any:
    """The task's chunk index, its ids and rows, and its range of segments."""
    start, stop = get_task_range(task % chunk_count, chunk_count, len(ids))
    first_segment, end_segment = get_task_range(task // chunk_count, task_count // chunk_count, segment_count)
    return task % chunk_count, ids[start:stop], data[start:stop], first_segment, end_segment


@inline_function
def _fill_table(table: Any, value: Any) -> None:
    cells = table.flat
    for i in range(table.size):
        cells[i] = value


@kernel
def _reduce_rows(
    task: int, task_count: int, ids: Any, data: Any, reduction: int, identity: Any, segment_count: int, tables: Any
) -> None:
    """`data` holds scalars or rows, and so does each chunk's table."""
    chunk, chunk_ids, rows, first_segment, end_segment = _get_task_operands(
        task, task_count, ids, data, segment_count, len(tables)
    )
    table = tables[chunk, first_segment:end_segment]
    _fill_table(table, identity[0])
    # Passing the reduction as a constant specialises the inlined loops.
    if reduction == _ADD:
        _accumulate_rows(chunk_ids, rows, 0, len(chunk_ids), first_segment, table, _ADD)
    elif reduction == _MULTIPLY:
        _accumulate_rows(chunk_ids, rows, 0, len(chunk_ids), first_segment, table, _MULTIPLY)
    elif reduction == _MAX:
        _accumulate_rows(chunk_ids, rows, 0, len(chunk_ids), first_segment, table, _MAX)
    else:
        _accumulate_rows(chunk_ids, rows, 0, len(chunk_ids), first_segment, table, _MIN)


@kernel
def _sum_floats(
    task: int, task_count: int, ids: Any, data: Any, segment_count: int, spilled_ids: Any, spilled_sums: Any, sums: Any
) -> None:
    """A sum whose rounding error is that of a tree, in one table and without counting each segment's terms.

    After every block of rows, the running sum of one row's segment is spilled to a list and restarts at 0. The list
    is then summed in the same way. A hash selects the row, so that periodic ids do not evade it.
    """
    chunk, level_ids, level_rows, first_segment, end_segment = _get_task_operands(
        task, task_count, ids, data, segment_count, len(sums)
    )
    table, next_ids, next_rows = sums[chunk, first_segment:end_segment], spilled_ids[chunk], spilled_sums[chunk]
    _fill_table(table, 0)
    while len(level_ids):
        block_count = len(level_ids) // _SPILL_INTERVAL
        for block in range(block_count):
            start = block * _SPILL_INTERVAL
            _accumulate_rows(level_ids, level_rows, start, start + _SPILL_INTERVAL, first_segment, table, _ADD)
            # The tasks of a chunk write the same ids, so the next level does not depend on their ranges.
            next_ids[block] = level_ids[start + (np.int64(hash_index(np.uint32(block))) * _SPILL_INTERVAL >> 32)]
            segment = np.int64(next_ids[block]) - first_segment
            if np.uint64(segment) < np.uint64(len(table)):
                _move_entry(table, segment, next_rows, block)
        _accumulate_rows(
            level_ids, level_rows, block_count * _SPILL_INTERVAL, len(level_ids), first_segment, table, _ADD
        )
        level_ids, next_ids = next_ids[:block_count], next_ids[block_count:]
        level_rows, next_rows = next_rows[:block_count], next_rows[block_count:]


@kernel
def _count_ids(task: int, task_count: int, ids: Any, segment_count: int, counts: Any) -> None:
    start, stop = get_task_range(task, task_count, len(ids))
    table, chunk_ids = counts[task], ids[start:stop]
    for segment in range(segment_count):
        table[segment] = 0
    for i in range(len(chunk_ids)):
        table[min(np.uint64(np.int64(chunk_ids[i])), np.uint64(segment_count))] += 1  # dropped ids count in the padding


def _is_float_sum(data: Any, reduction: str) -> bool:
    return reduction == "add" and data.dtype.kind == "f"


def get_unsupported_reason(context: LoweringContext, ids: Any, data: Any = None, **params: Any) -> str | None:
    if context.batch_size > 1:
        return "there is a batch"
    return None if data is None or data.dtype.kind in "iuf" else f"the data is {data.dtype}"


def get_unprofitable_reason(context: LoweringContext, ids: Any, data: Any = None, **params: Any) -> str | None:
    if data is None or data.shape[-1] == 1 or _is_float_sum(data, params["reduction"]):
        return None
    is_narrow = data.shape[-1] < _MIN_VECTORIZED_WIDTH or data.dtype.itemsize < 4
    return "XLA's scatter is faster on narrow rows" if is_narrow else None


def _get_chunk_count(row_count: int, width: int, segment_count: int) -> int:
    """A power of two."""
    size, rows_per_segment = row_count * width, row_count // max(segment_count, 1)
    count = min(size // _MIN_CHUNK_SIZE, rows_per_segment // _MIN_ROWS_PER_SEGMENT, _MAX_CHUNK_COUNT)
    splits_in_two = size >= 2 * _MIN_TASK_SIZE and rows_per_segment >= (2 if width < _MIN_VECTORIZED_WIDTH else 16)
    return 1 << max(count, 1 + splits_in_two).bit_length() - 1


def _reduce_chunks(ids: Any, data: Any, segment_count: int, reduction: str, chunk_count: int) -> Any:
    width = data.shape[1] if data.ndim == 2 else 1
    max_task_count = get_task_count(data.size, _MIN_TASK_SIZE, THREAD_COUNT) if width >= _MIN_VECTORIZED_WIDTH else 1
    task_count = chunk_count * max(max_task_count // chunk_count, 1)
    padding_row_count = -(-_PADDING_LENGTH // width) if chunk_count > 1 else 0
    tables = allocate_output((chunk_count, segment_count + padding_row_count, *data.shape[1:]), data.dtype)
    if not _is_float_sum(data, reduction):
        operation = list(COMBINERS).index(reduction), get_identity(reduction, data.dtype)[None]
        return launch_kernel(_reduce_rows, task_count, ids, data, *operation, segment_count, tables)[0]
    spill_shape = chunk_count, len(ids) // chunk_count // (_SPILL_INTERVAL - 1) + _PADDING_LENGTH
    spill_lists = allocate_scratch(spill_shape, ids.dtype), allocate_scratch(spill_shape + data.shape[1:], data.dtype)
    return launch_kernel(_sum_floats, task_count, ids, data, segment_count, *spill_lists, tables)[0]


def _merge_tables(tables: Any, segment_count: int, reduction: str) -> Any:
    # XLA reduces over a short leading axis far more slowly than it combines a few slices.
    merged = [tables[i, :segment_count] for i in range(len(tables))]
    while len(merged) > 1:
        merged = [*map(COMBINERS[reduction], merged[::2], merged[1::2]), *merged[len(merged) & ~1 :]]
    return merged[0]


def compute_outputs(
    context: LoweringContext, ids: Any, data: Any = None, *, segment_count: int, reduction: str
) -> Outputs:
    ids = ids.ravel()
    if data is None:
        task_count = max(
            1, min(get_task_count(ids.size, _MIN_TASK_SIZE, THREAD_COUNT), ids.size // max(segment_count, 1))
        )
        tables = allocate_output((task_count, segment_count + _PADDING_LENGTH), np.int32)
        (counts,) = launch_kernel(_count_ids, task_count, ids, segment_count, tables)
        return {"counts": _merge_tables(counts, segment_count, reduction).reshape(*context.batch_shape, segment_count)}
    width = data.shape[-1]
    rows = data.reshape(ids.size, width) if width > 1 else data.ravel()

    def reduce_rows(chunk_count: int) -> Any:
        return _merge_tables(_reduce_chunks(ids, rows, segment_count, reduction, chunk_count), segment_count, reduction)

    chunk_count = _get_chunk_count(ids.size, width, segment_count)
    reduced = reduce_rows(chunk_count)
    if reduction == "multiply" and data.dtype.kind == "f" and chunk_count > 1:
        # One chunk's product can overflow where the running product has reached 0, or stays in range.
        reduced = select_branch(jnp.isfinite(reduced).all(), lambda: reduced, lambda: reduce_rows(1))
    return {"reduced": reduced.reshape(*context.batch_shape, segment_count, width)}
