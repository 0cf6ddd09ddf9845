"""The inverse CDF in uint64. A guide table on the fraction's top bits leaves few entries to bisect."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxops._core.implementation import LoweringContext, Outputs
from jaxops._kernels.cpu.ffi import (
    allocate_output,
    allocate_scratch,
    get_task_count,
    get_task_range,
    inline_function,
    kernel,
    launch_kernel,
    view_as_unsigned,
)
from jaxops._primitives.random.fixed_point import count_queries_per_row
from jaxops._primitives.random.inverse_cdf import (
    FRACTION_BITS,
    GROUP_BITS,
    compute_scale,
    has_few_samples,
)

_MAX_GUIDE_BITS = 18
_MIN_GUIDED_SAMPLE_COUNT = 256
_BATCH_SIZE = 256
_WEIGHTS_PER_TASK = 1 << 15
_SAMPLES_PER_TASK = 1 << 13
_WORD_BITS = np.uint64(32)


@inline_function
def _compute_target(total: Any, high: Any, low: Any) -> Any:
    total_high, total_low = total >> _WORD_BITS, total & np.uint64(0xFFFFFFFF)
    return total_high * high + ((total_high * low) >> _WORD_BITS) + ((total_low * high) >> _WORD_BITS)


@inline_function
def _accumulate_weights(weights: Any, scale: Any, sums: Any) -> None:
    """Separate loops, because the conversion is vectorised and the prefix sum is not."""
    for i in range(len(weights)):
        scaled = weights[i] * scale if scale > 0 else scale
        integer = np.int32(scaled)
        fraction = np.int32((scaled - weights.dtype.type(integer)) * weights.dtype.type(1 << FRACTION_BITS))
        sums[i] = (np.int64(integer) << 32) + (np.int64(fraction) << GROUP_BITS)
    total = np.uint64(0)
    for i in range(len(sums)):
        total += sums[i]
        sums[i] = total


@inline_function
def _compute_targets(total: Any, highs: Any, lows: Any, targets: Any) -> None:
    for j in range(len(highs)):
        targets[j] = _compute_target(total, np.uint64(highs[j]), np.uint64(lows[j]))


@inline_function
def _bisect_in_lockstep(sums: Any, targets: Any, length: int, indices: Any) -> None:
    """Advance each index past those of its next `length` sums that do not exceed its target. The loads overlap."""
    span = length + 1
    while span > 1:
        half = span >> 1
        probes = sums[half - 1 :]
        for j in range(len(indices)):
            indices[j] += half * np.int64(probes[indices[j]] <= targets[j])
        span -= half


@kernel
def _sample_rows(
    task: int, task_count: int, weights: Any, scales: Any, highs: Any, lows: Any, scratch: Any, indices: Any
) -> None:
    """Few samples for each row: its prefix sums stay in the cache, and need no guide."""
    n = weights.shape[1]
    sums, targets = scratch[task][:n], scratch[task][n:]
    first, last = get_task_range(task, task_count, len(weights))
    for row in range(first, last):
        _accumulate_weights(weights[row], scales[row], sums)
        _compute_targets(sums[-1], highs[row], lows[row], targets)
        for j in range(len(targets)):
            indices[row, j] = 0
        _bisect_in_lockstep(sums, targets, n, indices[row])


@kernel
def _build_tables(task: int, task_count: int, weights: Any, scales: Any, shift: int, sums: Any, guides: Any) -> None:
    n, bin_count = weights.shape[1], guides.shape[1] - 1
    first, last = get_task_range(task, task_count, len(weights))
    for row in range(first, last):
        _accumulate_weights(weights[row], scales[row], sums[row])
        index, total = 0, sums[row, -1]
        for bin_index in range(bin_count):
            target = _compute_target(total, np.uint64(bin_index << shift), np.uint64(0))
            while index < n and sums[row, np.uint64(index)] <= target:
                index += 1
            guides[row, bin_index] = index
        guides[row, bin_count] = n


@inline_function
def _search_batch(sums: Any, guide: Any, shift: int, highs: Any, lows: Any, targets: Any, indices: Any) -> None:
    _compute_targets(sums[-1], highs, lows, targets)
    max_width = 0
    for j in range(len(indices)):
        bin_index = np.uint64(highs[j]) >> np.uint64(shift)
        indices[j] = guide[bin_index]
        max_width = max(max_width, np.int64(guide[bin_index + np.uint64(1)]) - np.int64(guide[bin_index]))
    for j in range(len(indices)):
        indices[j] = min(np.int64(indices[j]), len(sums) - max_width)
    _bisect_in_lockstep(sums, targets, max_width, indices)


@kernel
def _search_tables(
    task: int, task_count: int, sums: Any, guides: Any, shift: int, highs: Any, lows: Any, scratch: Any, indices: Any
) -> None:
    batch_count = (indices.shape[1] + _BATCH_SIZE - 1) // _BATCH_SIZE
    first, last = get_task_range(task, task_count, len(indices) * batch_count)
    for batch in range(first, last):
        row, start = batch // batch_count, batch % batch_count * _BATCH_SIZE
        window = slice(start, start + _BATCH_SIZE)
        _search_batch(
            sums[row], guides[row], shift, highs[row][window], lows[row][window], scratch[task], indices[row][window]
        )


def get_unprofitable_reason(context: LoweringContext, weights: Any, high: Any, low: Any) -> str | None:
    return (
        "there are too few samples to amortise a prefix sum of all weights"
        if has_few_samples(context, weights)
        else None
    )


def _sample_with_guides(weights: Any, scales: Any, highs: Any, lows: Any) -> Any:
    (row_count, n), sample_count = weights.shape, highs.shape[1]
    guide_bits = min(sample_count.bit_length() - 3, n.bit_length() + 2, _MAX_GUIDE_BITS)
    shift, tables = (
        32 - guide_bits,
        (allocate_output((row_count, n), np.uint64), allocate_output((row_count, (1 << guide_bits) + 1), np.int32)),
    )
    task_count = min(get_task_count(weights.size, _WEIGHTS_PER_TASK), row_count)
    sums, guides = launch_kernel(_build_tables, task_count, weights, scales, shift, *tables)
    task_count = get_task_count(highs.size, _SAMPLES_PER_TASK)
    buffers = (
        allocate_scratch((task_count, _BATCH_SIZE), np.uint64),
        view_as_unsigned(allocate_output(highs.shape, np.int32)),
    )
    return launch_kernel(_search_tables, task_count, sums, guides, shift, highs, lows, *buffers)[0]


def _sample_without_guides(weights: Any, scales: Any, highs: Any, lows: Any) -> Any:
    task_count = min(get_task_count(weights.size + highs.size, _WEIGHTS_PER_TASK), len(weights))
    scratch = allocate_scratch((task_count, weights.shape[1] + highs.shape[1]), np.uint64)
    indices = view_as_unsigned(allocate_output(highs.shape, np.int32))
    return launch_kernel(_sample_rows, task_count, weights, scales, highs, lows, scratch, indices)[0]


def compute_outputs(context: LoweringContext, weights: Any, high: Any, low: Any) -> Outputs:
    row_count, sample_count = math.prod(weights.shape[:-1]), count_queries_per_row(context, weights)
    # The axes along which the weights are shared go last.
    axis_order = sorted(range(len(context.batch_shape)), key=lambda axis: weights.shape[axis] == 1)
    words = [
        jnp.broadcast_to(x, context.batch_shape).transpose(axis_order).reshape(row_count, sample_count)
        for x in (high, low)
    ]
    sample_rows = _sample_with_guides if sample_count >= _MIN_GUIDED_SAMPLE_COUNT else _sample_without_guides
    indices = sample_rows(weights.reshape(row_count, -1), compute_scale(weights).ravel(), *words)
    return {
        "indices": indices.reshape([context.batch_shape[axis] for axis in axis_order]).transpose(
            np.argsort(axis_order).tolist()
        )
    }
