"""Prefix sums. Floats carry their total in compensated float64, so the error does not grow with the length."""

from typing import Any

import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu import simd
from jaxops._kernels.cpu.ffi import (
    THREAD_COUNT,
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    kernel,
    launch_kernel,
    view_as_flat,
)
from jaxops._kernels.cpu.summation import add_compensated, add_with_error, zero_unless_finite
from jaxops._primitives.scans import reverse_rows_if
from jaxops._primitives.summation import MAX_SEQUENTIAL_TERM_COUNT

_VECTORS_PER_CARRY = 16
_MIN_ROW_LENGTH = 3
_MAX_SHORT_ROW_LENGTH = 256
_MAX_FLIPPED_ROW_LENGTH = 16
_MIN_MATRIX_SIDE = 8
_MAX_STRIP_WIDTH = 1 << 11


@kernel
def _sum_chunks(task: int, task_count: int, x: Any, totals: Any) -> None:
    chunk_count, lanes = totals.shape[1], simd.count_lanes(x)
    start, end = get_task_range(task % chunk_count, chunk_count, x.shape[1])
    chunk, total, group_length = x[task // chunk_count, start:end], totals.dtype.type(0), lanes * _VECTORS_PER_CARRY
    aligned_length, error = len(chunk) - len(chunk) % group_length, total
    for group_start in range(0, aligned_length, group_length):
        sums = simd.load_vector(chunk, group_start)
        for i in range(1, _VECTORS_PER_CARRY):
            sums += simd.load_vector(chunk, group_start + i * lanes)
        total, error = add_compensated(total, error, simd.extract_lane(simd.accumulate_lanes(sums), lanes - 1))
    for i in range(aligned_length, len(chunk)):
        total, error = add_compensated(total, error, chunk[i])
    totals[task // chunk_count, task % chunk_count] = total


@kernel
def _scan_long_rows(task: int, task_count: int, x: Any, totals: Any, sums: Any) -> None:
    chunk_count, lanes = totals.shape[1], simd.count_lanes(x)
    first, last = get_task_range(task, task_count, len(x) * chunk_count)
    for item in range(first, last):
        row, start, end, total = item, 0, x.shape[1], totals.dtype.type(0)
        if chunk_count > 1:
            row = item // chunk_count
            start, end = get_task_range(item % chunk_count, chunk_count, x.shape[1])
            for previous_chunk in range(item % chunk_count):
                total += totals[row, previous_chunk]
        source, target = x[row, start:end], sums[row, start:end]
        aligned_length, error = len(source) - len(source) % lanes, totals.dtype.type(0)
        for group_start in range(0, aligned_length, lanes * _VECTORS_PER_CARRY):
            base, local_total = simd.broadcast_scalar(x, total), simd.broadcast_scalar(x, 0)
            for i in range(group_start, min(group_start + lanes * _VECTORS_PER_CARRY, aligned_length), lanes):
                prefix_sums = simd.accumulate_lanes(simd.load_vector(source, i))
                simd.store_vector(target, i, prefix_sums + local_total + base)
                local_total += simd.extract_lane(prefix_sums, lanes - 1)
            total, error = add_compensated(total, error, simd.extract_lane(local_total, 0))
        for i in range(aligned_length, len(source)):
            total += source[i]
            target[i] = total


@kernel
def _scan_short_rows(task: int, task_count: int, x: Any, n: int, sums: Any) -> None:
    """A row's last vector overruns into the following rows, which are overwritten later."""
    lanes = simd.count_lanes(x)
    first, last = get_task_range(task, task_count, len(x) // n)
    vectorized_stop = max(first, last - (lanes + n - 2) // n)
    for start in range(first * n, vectorized_stop * n, n):
        carry = simd.broadcast_scalar(x, 0)
        for i in range(start, start + n, lanes):
            prefix_sums = simd.accumulate_lanes(simd.load_vector(x, i)) + carry
            simd.store_vector(sums, i, prefix_sums)
            carry = simd.broadcast_scalar(x, simd.extract_lane(prefix_sums, lanes - 1))
    for i in range(vectorized_stop * n, last * n):
        sums[i] = x[i] + sums[i - 1] if i % n else x[i]


@kernel
def _scan_columns(
    task: int, task_count: int, x: Any, strip_count: int, column_totals: Any, errors: Any, sums: Any
) -> None:
    first, last = get_task_range(task, task_count, len(x) * strip_count)
    for item in range(first, last):
        matrix = item // strip_count
        start, end = get_task_range(item % strip_count, strip_count, x.shape[2])
        total = column_totals[task, : end - start]
        for j in range(len(total)):
            total[j] = 0
            if errors is not None:
                errors[task, j] = 0
        for i in range(x.shape[1]):
            source, target = x[matrix, i, start:end], sums[matrix, i, start:end]
            for j in range(len(total)):
                if errors is None:
                    total[j] += source[j]
                    target[j] = total[j]
                else:
                    total[j], error = add_with_error(total[j], source[j])
                    errors[task, j] += error
                    target[j] = total[j] + zero_unless_finite(errors[task, j])


def get_unsupported_reason(context: LoweringContext, x: Any, *, reverse: bool) -> str | None:
    return None if x.dtype.kind in "iu" or x.dtype in (np.float32, np.float64) else f"the data is {x.dtype}"


def get_unprofitable_reason(context: LoweringContext, x: Any, *, reverse: bool) -> str | None:
    n, width = x.shape[-2:]
    if reverse and width == 1 and n <= _MAX_FLIPPED_ROW_LENGTH:
        return "reversing short rows takes longer than summing them"
    is_small = width < _MIN_MATRIX_SIDE and n < (_MIN_ROW_LENGTH if width == 1 else _MIN_MATRIX_SIDE)
    return f"the matrices are only {n} x {width}" if is_small else None


def compute_outputs(context: LoweringContext, x: Any, *, reverse: bool) -> Outputs:
    x, (n, width) = reverse_rows_if(reverse, x), x.shape[-2:]
    carry_dtype = np.dtype(f"{x.dtype.kind}8")
    task_count = get_task_count(x.size, 1 << 17)
    if width > 1:
        strip_count = max(
            -(-width // _MAX_STRIP_WIDTH), min(-(-min(task_count, THREAD_COUNT) // context.batch_size), width // 32)
        )
        matrices, scratch = x.reshape(-1, n, width), allocate_scratch((task_count, _MAX_STRIP_WIDTH + 16), carry_dtype)
        errors = scratch if x.dtype == np.float64 and n > MAX_SEQUENTIAL_TERM_COUNT else None
        (sums,) = launch_kernel(
            _scan_columns, task_count, matrices, strip_count, scratch, errors, allocate_output(matrices.shape, x.dtype)
        )
    elif n <= _MAX_SHORT_ROW_LENGTH:
        (sums,) = launch_kernel(
            _scan_short_rows, task_count, view_as_flat(x), n, view_as_flat(allocate_output(x.shape, x.dtype))
        )
    else:
        rows, chunk_count = x.reshape(-1, n), -(-min(task_count, THREAD_COUNT) // context.batch_size)
        totals = np.zeros((1, 1), carry_dtype)
        if chunk_count > 1:
            task_count = context.batch_size * chunk_count
            (totals,) = launch_kernel(
                _sum_chunks, task_count, rows, allocate_output((context.batch_size, chunk_count), carry_dtype)
            )
        (sums,) = launch_kernel(_scan_long_rows, task_count, rows, totals, allocate_output(rows.shape, x.dtype))
    return {"sums": reverse_rows_if(reverse, sums.reshape(x.shape))}
